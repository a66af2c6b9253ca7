"""XRay's custom events, typed events and logged arguments, from real programs."""

import sys

import pytest
from event_programs import SAID, START, TALKER, said, timelines
from harness import DEEPPROF, VERSIONS

SOUND = VERSIONS[1:]
ARGUMENTS = [("root;twice", "argument", value, b"", 0) for value in (21, 2**64 - 3)]


# clang 14 crashes on this program when it optimises.
@pytest.mark.parametrize(("version", "level"), [(14, "-O0"), (19, "-O2"), (22, "-O0"), (22, "-O2")])
def test_they_are_on_the_timelines_unless_their_sleds_are_unsound(bench, version, level):
    report = bench.profile(bench.build(TALKER, level, version=version), options=["--timing", "all"])
    assert report.paths == {"root": 2, "root;say": 8, "root;typed": 2, "root;twice": 4}
    assert report.warns("2 event sleds of program stayed off") == (version not in SOUND)
    assert [said(t) for t in timelines(bench)] == [SAID * (version in SOUND) + ARGUMENTS] * 2
    for timeline in timelines(bench):
        calls = [call for call in timeline.calls if call.node.parent][-len(timeline.events) :]
        for event, call in zip(timeline.events, calls, strict=True):
            assert call.start_ns <= event.start_ns <= call.start_ns + call.duration_ns


def test_a_flood_is_capped_and_counted_for_each_invocation(bench):
    source = f"""{START}
    FN void root(int count) {{ for (int i = 0; i < count; i++) say((char *)&i, 4); GO_ON; }}
    int main() {{ root(100000), root(128), root(0), root(1); }}
    """
    bench.profile(bench.build(source))
    found = [([e.payload for e in t.events], t.events_dropped) for t in timelines(bench)]
    first = [number.to_bytes(4, sys.byteorder) for number in range(128)]
    assert found == [(first, 100_000 - 128), (first, 0), ([], 0), (first[:1], 0)]


def test_each_kept_timeline_has_its_own_on_any_thread(bench):
    source = f"""{START}
    #include <deepprof.h>
    #include <string>
    #include <thread>
    FN void root(const std::string &id) {{ say(id.data(), id.size()); GO_ON; }}
    NO_SLEDS void serve(int first) {{
      for (int i = first; i < first + 3000; i++) {{
        deepprof_scope scope(std::to_string(i).c_str());
        root(std::to_string(i));
      }}
    }}
    int main() {{ std::thread other(serve, 3000); serve(0); other.join(); }}
    """
    bench.profile(bench.build(source), options=["--keep-last", "5"])
    kept = timelines(bench)
    assert len(kept) >= 20
    assert [[event.text for event in t.events] for t in kept] == [[t.tag] for t in kept]


@pytest.mark.parametrize(
    ("option", "expected"),
    [(("--exclude", "say"), [b"own", b"seven"]), (("--depth", "0"), [])],
)
def test_those_of_calls_that_are_left_out_are_left_out(bench, option, expected):
    source = f"""{START}
    FN void root() {{ __xray_customevent("own", 3), say("x", 1), typed(7, "seven", 5); GO_ON; }}
    int main() {{ root(); }}
    """
    bench.profile(bench.build(source), options=option)
    assert [[event.payload for event in t.events] for t in timelines(bench)] == [expected]


def test_attaching_sees_them_each_time(bench):
    source = f"""{START}
    #include <sys/prctl.h>
    FN void root() {{ say("hello", 5); GO_ON; }}
    int main() {{
      prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
      puts("ready"), fflush(stdout);
      for (;;) root(), usleep(100);
    }}
    """
    process = bench.start(bench.build(source))
    assert process.stdout.readline() == "ready\n"
    for _ in range(2):
        done = bench.run(DEEPPROF, "attach", "-p", process.pid, "--root", "root", "--count", 3)
        assert done.returncode == 0, done.stderr
        assert [said(timeline) for timeline in timelines(bench)] == [SAID[:1]] * 3
