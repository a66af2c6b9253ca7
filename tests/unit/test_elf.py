"""Reading the sled map."""

import struct

from hypothesis import given
from hypothesis import strategies as st

from deepprof.binary.sleds import parse_map

sleds = st.tuples(st.integers(1, 2**40), st.integers(0, 999), st.integers(0, 5), st.integers(0, 2))


@given(st.lists(sleds, unique_by=lambda s: s[0] + s[1]), st.integers(0, 2**40), st.randoms())
def test_a_map_may_be_unsorted_unaligned_and_repeat_itself(rows, address, chance):
    listed = rows + rows[:3]
    chance.shuffle(listed)
    data = b""
    for function, offset, kind, version in listed:
        here = address + len(data)
        sled, start = function + offset, function
        if version == 2:
            sled, start = sled - here, start - here - 8
        data += struct.pack("<qqBBB13x", sled, start, kind, 0, version)
    found = parse_map(data + b"\0" * 5, address)[["address", "function", "kind"]].tolist()
    assert found == sorted(
        (function + offset, function, kind) for function, offset, kind, _ in rows
    )
