"""The two kinds of protocol buffer field that pprof uses.

A protobuf library builds a whole message in memory; these can be written as they come.
"""

_ONE_BYTE = [bytes([value]) for value in range(128)]


def varint(value: int) -> bytes:
    if 0 <= value < 128:
        return _ONE_BYTE[value]
    value %= 2**64
    data = bytearray()
    while value >= 128:
        data.append(value & 127 | 128)
        value >>= 7
    data.append(value)
    return bytes(data)


def field(number: int, value: int | bytes) -> bytes:
    """Bytes are a string, a message, or varints packed end to end."""
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    return varint(number << 3 | 2) + varint(len(value)) + value


def message(*values: int | bytes) -> bytes:
    """Of the fields 1, 2, 3 and so on."""
    return b"".join([field(number, value) for number, value in enumerate(values, 1)])
