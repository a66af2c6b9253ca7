"""The names and stacks that samples found. A table holds each as a hash of the text,
so tables of different runs can be added up as they are."""

import hashlib
from collections.abc import Sequence

_BETWEEN_FRAMES = "\n"


def text_id(text: str) -> int:
    digest = hashlib.blake2b(text.encode(errors="replace"), digest_size=8).digest()
    return int.from_bytes(digest, "little") >> 1


def stack_text(names: Sequence[str]) -> str:
    """Outermost first. The names are printable."""
    return _BETWEEN_FRAMES.join(names)


def frames_of(text: str) -> list[str]:
    return text.split(_BETWEEN_FRAMES) if text else []
