"""The quick ways to search a file's code give what the plain ones do."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from deepprof.binary.image import _FITS_CACHE, Piece, among

numbers = st.lists(st.integers(0, 20)).map(lambda values: np.array(values, np.int64))


@given(numbers, numbers)
def test_among(addresses, known):
    assert among(addresses, known).tolist() == np.isin(addresses, known).tolist()


@given(st.sampled_from([0, _FITS_CACHE - 4]), st.lists(st.booleans()), st.integers(0, 6))
def test_places_at_the_ends_of_chunks_and_of_the_piece(before, marks, room):
    found = Piece(0, bytes(before) + bytes(marks), 0).places(lambda byte: byte == 1, room)
    wanted = [before + at for at, mark in enumerate(marks) if mark and at + room < len(marks)]
    assert found.tolist() == wanted
