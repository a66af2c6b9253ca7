"""What a module's code refers to. Nothing is decoded, so there may be too much."""

from typing import NamedTuple

from deepprof.binary.image import Addresses


class References(NamedTuple):
    branches: Addresses
    """Where there may be a direct call or jump."""
    targets: Addresses
    """Of each of those."""
    taken: Addresses
    """Addresses that the code may compute, and so may call through a pointer."""
    switches: Addresses
    """Where it may move to another stack."""
