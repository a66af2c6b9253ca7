"""Expressions and literals, whatever is typed."""

import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from deepprof.binary.values.expression import parse_expression
from deepprof.binary.values.reading import Reading, Word
from deepprof.errors import DeepprofError
from deepprof.instrument.parser import parse
from deepprof.instrument.statements import Source

NAMES = st.from_regex(r"[a-q][a-z_0-9]{0,5}", fullmatch=True)


@given(NAMES, st.lists(NAMES | st.integers(0, 999)), st.sampled_from(["->", ".", " -> "]))
def test_an_expression_reads_the_same_alone_and_in_a_condition(name, steps, arrow):
    text = name + "".join(f"[{one}]" if isinstance(one, int) else arrow + one for one in steps)
    [add] = parse(Source(f"ADD 'f' RETURN -1 ERRNO enospc WHERE {text}>=-3 EVERY 2"))
    assert add.where.expression == parse_expression(text) == (text, name, tuple(steps), "")
    assert (add.where.orders, add.where.literal, add.every, add.error) == (">=", "-3", 2, 28)


@given(st.text("ab1_->.[]:* '=<"))
def test_any_other_text_is_refused_or_has_a_name(text):
    with contextlib.suppress(DeepprofError):
        assert parse_expression(text).name.isidentifier()
    with contextlib.suppress(DeepprofError):
        assert parse(Source(f"ADD 'f' PROFILE WHERE {text}"))[0].where


@given(st.integers(1, 63), st.booleans(), st.integers(-(2**64), 2**64))
def test_a_literal_is_shown_as_it_was_written_if_it_fits(bits, signed, number):
    reading = Reading(Word(0, bits=bits, is_signed=signed))
    if -(2 ** (bits - 1)) * signed <= number < 2 ** (bits - signed):
        assert reading.show(reading.number_of(str(number))) == str(number)
    else:
        with pytest.raises(DeepprofError, match="does not fit"):
            reading.number_of(str(number))
