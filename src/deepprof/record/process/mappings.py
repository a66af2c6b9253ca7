"""What /proc/PID/maps says."""

import os
import re
from typing import NamedTuple

_LINE = re.compile(r"(?m)^(\w+)-(\w+) (\S+) (\w+) (\w+):(\w+) (\d+) *(.*)$")
_ANONYMOUS = re.compile(r"|\[anon:.*|/anon_hugepage.*|.*/libhugetlbfs\.tmp\..*")


class Mapping(NamedTuple):
    start: int
    end: int
    access: str
    offset: int
    device: int
    inode: int
    path: str
    link: str
    """The file's name in /proc/PID/map_files."""

    @property
    def file(self) -> tuple[int, int]:
        return self.device, self.inode

    @property
    def is_code_of_a_file(self) -> bool:
        return "x" in self.access and bool(self.inode)


def _mapping(words: tuple[str, ...]) -> Mapping:
    start, end, offset, major, minor = (int(words[i], 16) for i in (0, 1, 3, 4, 5))
    device, link = os.makedev(major, minor), f"{start:x}-{end:x}"
    return Mapping(start, end, words[2], offset, device, int(words[6]), words[7], link)


def _is_a_copy(mapping: Mapping, following: Mapping | None) -> bool:
    """Of the code of the file whose later part comes right after it."""
    is_next_to_another = (
        following and following.start == mapping.end and following.path != mapping.path
    )
    return bool(is_next_to_another and mapping.path.startswith("/memfd:") and "x" in mapping.access)


def parse_mappings(text: str) -> list[Mapping]:
    """Some programs move their code to anonymous memory, for huge pages. It is given as its file's
    all the same, which is known by the later part that is mapped next."""
    mappings, following = list(map(_mapping, _LINE.findall(text))), None
    for index, mapping in reversed(list(enumerate(mappings))):
        if not (_ANONYMOUS.fullmatch(mapping.path) or _is_a_copy(mapping, following)):
            following = mapping if mapping.offset and "p" in mapping.access else None
        elif following and "x" in mapping.access:
            offset = max(0, following.offset - (following.start - mapping.start))
            mappings[index] = following._replace(
                start=mapping.start, end=mapping.end, access=mapping.access, offset=offset
            )
    return mappings
