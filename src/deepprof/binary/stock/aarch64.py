"""Probes on AArch64: a branch over one instruction, at each entry and each jump that leaves.

A trampoline has the body of a sled, which arch/aarch64/sleds.c fills in; then the instruction, and
a branch back.
"""

import struct
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from deepprof.binary.finding import aarch64_plt
from deepprof.binary.finding.aarch64_plt import BRANCH, CONDITIONAL, jump_targets
from deepprof.binary.finding.aarch64_xray import SLED_BYTES
from deepprof.binary.finding.subject import Subject
from deepprof.binary.image import Addresses, Image
from deepprof.binary.library_calls import ASKS_FOR_CALLER
from deepprof.binary.sites import Leaving, SiteKind
from deepprof.binary.stock.assembly import Assembly, Entry, Way, tail_closure
from deepprof.binary.stock.design import Design, Scope
from deepprof.binary.stock.parts import Frameless, Parts, in_plt

_WORD = struct.Struct("<I")
_LANDING_PAD, _ANY_PAD = 0xD503241F, 0xC0
_AUTHENTICATING = {0xD503233F: 0xD50323BF, 0xD503237F: 0xD50323FF}  # by the ones that sign
_BRANCH_TO_REGISTER, _REGISTER = 0xD61F0000, 0x3E0
_CALL = 0x94000000
_RETURN = 0xD65F0000  # also the forms that authenticate
_ADR, _ADRP, _ADD = 0x10000000, 0x90000000, 0x91000000


def _signed(value: int, bits: int) -> int:
    return (value + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1)


def _is_movable(word: int) -> bool:
    """Not a load of a literal, a call, or what traps."""
    return not (
        word & 0x3B000000 == 0x18000000
        or word & 0xFC000000 == _CALL
        or word & 0xFE200000 == 0xD6200000
        or word >> 24 in (0, 0xD4)
    )


class _Assembler(Assembly):
    def __init__(self, image: Image, ways: Mapping[int, Way]) -> None:
        super().__init__(image)
        self._ways = ways

    def _put(self, word: int, into_module: bool = False) -> None:
        self.fixups += [len(self.code)] * into_module
        self.code += _WORD.pack(word)

    def _branch(self, target: int, into_module: bool = True) -> None:
        self._put(BRANCH | (target - len(self.code)) // 4 % 2**26, into_module)

    def _take_address(self, at: int, word: int) -> None:
        distance, register = _signed(word >> 3 & ~3 | word >> 29 & 3, 21), word & 31
        target = (at & ~0xFFF) + (distance << 12) if word >> 31 else at + distance
        pages = (target >> 12) - (len(self.code) >> 12)
        self._put(_ADRP | (pages & 3) << 29 | (pages >> 2 & 0x7FFFF) << 5 | register, True)
        if target & 0xFFF:
            self._put(_ADD | (target & 0xFFF) << 10 | register << 5 | register)

    def _move(self, at: int, word: int, start: int) -> None:
        way = self._ways.get(at)
        target = at + 4 * _signed(word, 26) if word & 0xFC000000 == BRANCH else 0
        for code, mask, bits in CONDITIONAL:
            if word & mask == code:
                target = at + 4 * _signed(word >> 5, bits)
                self._put(word & ~((1 << bits) - 1 << 5) | 2 << 5)
                self._branch(at + 4)
        if way:
            self.add_way(at, way, start, len(self.code))
            self.code += bytes(SLED_BYTES * (way.kind != SiteKind.DETOUR))
        if way and way.kind == SiteKind.DETOUR:
            self._branch(self.entered[way.function][1], into_module=False)
        elif target:
            self._branch(target)
        else:
            self._take_address(at, word) if word & 0x1F000000 == _ADR else self._put(word)
            self._branch(at + 4)

    def add(self, at: int, entry: Entry | None = None) -> None:
        start, row, site = len(self.code), self.rows, at
        [word] = _WORD.unpack(self.image.code_at(at, 4))
        # An instruction that signs the return address is a landing pad too, and so stays.
        if is_signed := word in _AUTHENTICATING:
            self._put(_AUTHENTICATING[word])
            site += 4
        if entry:
            self.code += bytes(SLED_BYTES)
            self.add_entry(entry, start, len(self.code) - SLED_BYTES)
        moved = len(self.code)
        if is_signed:
            self._put(word)
            [word] = _WORD.unpack(self.image.code_at(site, 4))
        self._move(site, word, start)
        self.give_site(row, site, b"\0", 4)
        self.finish(start, site, at, moved, site - at + 4 * (site not in self._ways))


def _instructions(image: Image) -> Addresses:
    return np.concatenate([np.arange(a, a + len(data) - 3, 4) for a, data, _ in image.code])


def _called(image: Image) -> Addresses:
    words = image.words_at(at := _instructions(image)) % 2**32
    return np.asarray(aarch64_plt.branch_targets(at, words)[words & 0xFC000000 == _CALL])


def _jumping_to_askers(subject: Subject, parts: Parts) -> set[int]:
    askers = [at for at, name in aarch64_plt.entries(subject).items() if name in ASKS_FOR_CALLER]
    words = subject.image.words_at(at := _instructions(subject.image)) % 2**32
    holders = parts.holding(at[np.isin(jump_targets(at, words), askers)])
    return set(parts.starts[holders[holders >= 0]].tolist())


def _ways(
    subject: Subject,
    parts: Parts,
    entries: Mapping[int, Entry],
    sledded: Addresses,
    frameless: Frameless,
) -> dict[int, Way]:
    image, ways = subject.image, dict[int, Way]()
    at = _instructions(image)
    at = at[parts.holding(at) >= 0]
    words, holders = image.words_at(at) % 2**32, parts.holding(at)
    targets = jump_targets(at, words)
    parts, owners = parts.with_cold_parts(at[targets != 0], targets[targets != 0], _called(image))
    functions = parts.starts[owners[holders]]
    # Its calls of these are patched already.
    watched = np.isin(at, aarch64_plt.watched(subject)["address"])
    leaves = np.isin(targets, parts.starts[parts.is_function]) | in_plt(subject, targets)
    indirect = words & ~_REGISTER == _BRANCH_TO_REGISTER
    is_switch = np.roll(words, 1) & 0xFF00001F == 0x8B000000 | words >> 5 & 31
    chosen = ((leaves | (targets == functions + 4)) & ~watched) | (indirect & ~is_switch)
    in_trees = {*entries, *sledded.tolist()}
    for address, function, target in np.stack([at, functions, targets], axis=1)[chosen].tolist():
        if not (entry := entries.get(function)):
            continue
        makes_frame = frameless(function + 4) is False
        if target == entry.address and not (makes_frame and target == function):
            ways[address] = Way(SiteKind.DETOUR, function)
        elif target in in_trees:
            ways[address] = Way(SiteKind.TAIL_SLEDDED, function, target)
        elif target != function + 4 and frameless(address) is not False:
            ways[address] = Way(SiteKind.TAIL, function)
    return ways


def _returns(image: Image, entry: Entry) -> list[int]:
    at = np.arange(entry.address, entry.address + entry.extent, 4)
    return list(at[image.words_at(at) & 0xFFFFF000 == _RETURN].tolist())


def design(
    subject: Subject,
    parts: Parts,
    scope: Scope,
    sledded: Addresses,
    frameless: Frameless,
    excepted: Mapping[int, str],
) -> Design:
    image, entries, refusals = subject.image, dict[int, Entry](), dict[int, str]()
    names = {at: name for at, name in aarch64_plt.entries(subject).items() if scope.counts(name)}
    chosen = parts.is_function & ~np.isin(parts.starts, sledded) & scope.functions
    starts = np.append(parts.starts[chosen], list(names)).astype(np.int64)
    ends = np.append(parts.ends[chosen], [at + 8 for at in names]).astype(np.int64)
    firsts = starts + 4 * (image.words_at(starts) % 2**32 & ~_ANY_PAD == _LANDING_PAD)
    sites = firsts + 4 * np.isin(image.words_at(firsts) % 2**32, list(_AUTHENTICATING))
    is_watched = np.isin(sites, aarch64_plt.watched(subject)["address"])
    words = image.words_at(sites) % 2**32 * ~is_watched * (sites < ends)
    for start, first, end, word in np.stack([starts, firsts, ends, words], axis=1).tolist():
        if start in excepted or not _is_movable(word):
            refusals[start] = excepted.get(start, "its first instruction cannot be moved")
        else:
            leaving = Leaving.LIBRARY if start in names else Leaving.RETURN
            entries[start] = Entry(start, first, end - first, leaving)

    ways = _ways(subject, parts, entries, sledded, frameless)
    for root in scope.roots:
        functions = [entries.get(function) for function in tail_closure(root, ways.values())]
        if all(one and one.leaving != Leaving.LIBRARY for one in functions):
            for entry in filter(None, functions):
                ways |= dict.fromkeys(_returns(image, entry), Way(SiteKind.EXIT, entry.function))
            entries[root] = entries[root]._replace(leaving=Leaving.SEEN_RETURN)
    assembler = _Assembler(image, ways)
    for entry in entries.values():
        assembler.add(entry.address, entry)
    for at in sorted(ways.keys() - set(sites.tolist())):
        assembler.add(at)
    return replace(
        assembler.design(),
        refusals=refusals,
        asking=_jumping_to_askers(subject, parts),
        library_calls=names,
        cold=parts.cold_range,
    )
