"""Reading statements, and searching signatures for their names."""

import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from deepprof.errors import DeepprofError
from deepprof.instrument.catalogue import occurs_outside_angles
from deepprof.instrument.parser import parse, parse_arguments
from deepprof.instrument.scripts import Script
from deepprof.instrument.statements import Add, Flush, Remove, Select, Source
from deepprof.record.shared.point_specs import Handler

LOG, SLEEP, PROFILE = Handler.LOG, Handler.SLEEP, Handler.PROFILE
IDS = "SELECT id FROM system.instrumentation WHERE (handler = ')')"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("SYSTEM INSTRUMENT ADD 'f' LOG ENTRY 'a;b'", Add("f", LOG, False, ("a;b",))),
        (r"add 'f' Log exit 'it''s \'\d';", Add("f", LOG, True, (r"it's '\d",))),
        ("instrument add `f` sleep entry 0", Add("f", SLEEP, False, ("0",))),
        ("ADD 'f' SLEEP EXIT 1e-3 .5", Add("f", SLEEP, True, ("1e-3", ".5"), (10**6, 5 * 10**8))),
        ("ADD 'f' PROFILE -- why", Add("f", PROFILE)),
        ("ADD 'f' profile descendants", Add("f", Handler.DESCENDANTS, False, ("DESCENDANTS",))),
        ("ADD 'f' PROFILE FOR QUERY 'q' UNDER 'r'", Add("f", PROFILE, under="r", query_id="q")),
        ("ADD 'f' UNDER 'r' PROFILE", Add("f", PROFILE, under="r")),
        ("REMOVE 0", Remove(0)),
        ("system instrument remove '0'", Remove("0")),
        ("remove all", Remove(None)),
        (f"REMOVE ({IDS})", Remove(Select(IDS))),
        ("SYSTEM FLUSH LOGS system.trace_log", Flush()),
        ("system flush logs trace_log,\n system.text_log", Flush()),
        (r"select '\', ';' ; # why", Select(r"select '\', ';'")),
    ],
)
def test_each_form(text, expected):
    assert parse(Source(text)) == [expected]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("ADD 'f' SLEEP ENTRY ^-1", "cannot be negative"),
        ("ADD 'f' SLEEP ENTRY 0 ^-0.5", "cannot be negative"),
        ("ADD 'f' SLEEP ENTRY 2 ^1", "below the minimum"),
        ("ADD 'f' SLEEP ENTRY 1 2 ^3", "too many arguments"),
        ("ADD 'f' SLEEP ENTRY ^1e999", "at most 86,400"),
        ("ADD 'f' SLEEP ENTRY ^nan", "number of seconds"),
        ("ADD 'f' SLEEP ENTRY ^10ms", "number of seconds"),
        ("ADD 'f' SLEEP ENTRY ^'1'", "number of seconds"),
        ("ADD 'f' SLEEP ENTRY^", "number of seconds"),
        ("ADD 'f' LOG ^'a'", "ENTRY or EXIT"),
        ("ADD 'f' LOG EXIT ^1", "the text to log"),
        ("ADD 'f' LOG EXIT 'a' ^'b'", "too many arguments"),
        ("ADD 'f' LOG EXIT ^'a", "never closed"),
        ("ADD 'f' PROFILE ^ENTRY", "too many arguments"),
        ("ADD 'f' PROFILE ^REMOVE ALL", "end of the statement"),
        ("ADD 'f' PROFILE UNDER 'a' ^UNDER 'b'", "given twice"),
        (f"ADD 'f' PROFILE FOR QUERY ^'{'é' * 32}'", "at most 63 bytes"),
        ("ADD 'f' ^TRACE", "LOG, SLEEP, PROFILE or RETURN"),
        ("ADD ^f PROFILE", "in single quotes"),
        ("ADD ^' ' PROFILE", "is empty"),
        ("REMOVE ^-1", "a point's id"),
        ("REMOVE (SELECT 1^", "expected )"),
        ("SYSTEM ^RELOAD", "INSTRUMENT or FLUSH"),
        ("^DROP TABLE nodes", "ADD, REMOVE or SELECT"),
    ],
)
def test_a_refusal_marks_the_place(text, cause):
    with pytest.raises(DeepprofError) as refusal:
        parse_arguments(["REMOVE ALL", text.replace("^", "")])
    said, shown, mark, *_ = str(refusal.value).split("\n  ")
    assert said.startswith(f"statement 2, column {text.index('^') + 1}: ")
    assert cause in said
    assert (shown, mark) == (text.replace("^", ""), " " * text.index("^") + "^")


def test_a_file_needs_no_semicolons_and_may_come_from_windows(tmp_path):
    lines = [
        "\ufeff# set up",
        "ADD 'f'",
        "  PROFILE /* it's",
        "  hot */ ;; REMOVE 0",
        "",
        "WITH a AS (SELECT 1)",
        "SELECT * FROM",
        "system.symbols UNION ALL # both",
        "SELECT 2",
        "SELECT 3",
        "SYSTEM INSTRUMENT REMOVE ALL",
    ]
    path = tmp_path / "points.sql"
    path.write_bytes("\r\n".join(lines).encode())
    add, remove, first, second, last = Script.open(str(path)).arrived(0)
    assert [add, remove, last] == [Add("f", PROFILE), Remove(0), Remove(None)]
    assert [" ".join(select.query.split()) for select in (first, second)] == [
        "WITH a AS (SELECT 1) SELECT * FROM system.symbols UNION ALL SELECT 2",
        "SELECT 3",
    ]
    path.write_bytes("\r\n".join([*lines, "REMOVE x"]).encode())
    with pytest.raises(DeepprofError, match=r"points\.sql, line 12, column 8"):
        Script.open(str(path)).arrived(0)
    path.write_bytes("REMOVE ALL".encode("utf-16"))
    with pytest.raises(DeepprofError, match="UTF-8"):
        Script.open(str(path)).arrived(0)


def test_a_pipe_gives_each_statement_once_it_is_whole():
    reading, writing = os.pipe()
    script = Script(reading, "stdin")
    for data, expected in [
        (b"REMOVE 1\nREMOVE 2", [Remove(1)]),
        (b"3;", [Remove(23)]),
        (b"ADD 'f' LOG\n", []),
        (b"EXIT '\xc3", []),
        (b"\xa9'\n", [Add("f", LOG, True, ("é",))]),
    ]:
        os.write(writing, data)
        assert script.arrived(0) == expected
    os.close(writing)
    assert (script.arrived(0), script.has_ended) == ([], True)
    os.close(reading)


@given(st.text(min_size=1).filter(str.strip), st.text())
def test_any_text_can_be_quoted(name, text):
    first, second = (part.replace("\\", "\\\\").replace("'", "''") for part in (name, text))
    assert parse(Source(f"ADD '{first}' LOG ENTRY '{second}'")) == [Add(name, LOG, False, (text,))]


WORDS = "SYSTEM INSTRUMENT ADD REMOVE ALL LOG SLEEP PROFILE ENTRY UNDER FOR QUERY SELECT WITH"
PIECES = [*WORDS.split(), *"'f' ' ( ) ; 1 -1 1e9 -- /* \\".split(), "\n", "ADD 'f'"]  # noqa: SIM905


@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=2)))
def test_anything_is_read_or_refused_with_its_place(pieces):
    try:
        statements = parse(Source(" ".join(pieces)))
    except DeepprofError as error:
        assert "column" in str(error)
    else:
        assert len(statements) <= len(pieces)


@pytest.mark.parametrize(
    ("text", "signature", "expected"),
    [
        ("Log::start", "DB::Log::start(std::vector<int> const&)", True),
        ("Log::start", "void call<DB::Log::start(int)::$_0>(void*)", False),
        ("Log::start", "a<Log::start>::b<c<d> >::Log::start()", True),
        ("Box<int>::put", "Box<int>::put(int)", True),
        ("Key", "operator<(Key, Key)", True),
        ("Key", "operator<<(std::ostream&, Key)", True),
        ("Key", "bool operator<<Key>(int)", False),
        ("Key", "f<&Ptr::operator->, Key>()", False),
        ("put", "Box<Box<int> >::put()", True),
    ],
)
def test_template_arguments_are_not_searched(text, signature, expected):
    assert occurs_outside_angles(text, signature) == expected
