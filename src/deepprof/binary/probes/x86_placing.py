"""Deciding where on x86-64 a function's first five bytes can safely become a jump."""

import itertools
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from deepprof.binary.elf import Records
from deepprof.binary.image import Image
from deepprof.binary.probes import x86_stubs
from deepprof.binary.probes.entries import Entry
from deepprof.binary.probes.placement import LOOPS, Placement, Wanted
from deepprof.binary.probes.x86_arrivals import Arrivals
from deepprof.binary.probes.x86_decoding import JUMP_BYTES, Decoder, Kind, Run
from deepprof.binary.sites import Form

_ENDBR = b"\xf3\x0f\x1e\xfa"
_SLED_HEAD, _NOP = b"\xeb\x09", b"\x90"
_LINE = 64
_BRANCHED_INTO = "a branch leads into its first five bytes"


class _Opening(NamedTuple):
    entry: Entry
    end: int
    site: int
    run: Run


def _opening(entry: Entry, image: Image, decoder: Decoder) -> _Opening | str:
    site = entry.address + len(_ENDBR) * (image.code_at(entry.address, 4) == _ENDBR)
    if site % _LINE == _LINE - 1:  # no one store could change it
        first = decoder.covering(site, 1)
        if not first or first[0].kind not in (Kind.PLAIN, Kind.PADDING):
            return "its first instruction lies across two cache lines"
        site += len(first[0].code)
    limit = decoder.start_after(entry.address)
    end = entry.address + entry.size if entry.size else limit
    run = decoder.under_jump(site)
    is_own = entry.size and site + JUMP_BYTES <= end
    if site + JUMP_BYTES > limit or (run and not is_own and not run.is_padded):
        return "it is shorter than a jump, with no padding after it"
    return _Opening(entry, end, site, run) if run else "its first bytes are no instructions"


def _returns_under(run: Run) -> bool:
    return bool(run.rest) and run.live[-1].kind == Kind.INDIRECT_CALL


def _immovable(run: Run) -> str:
    for one in run.live:
        if one.kind == Kind.FIXED or one.mnemonic == "int3":
            return f"{one.mnemonic} among its first instructions cannot be moved"
    if _returns_under(run):
        return "a call returns into its first five bytes"
    return "" if run.is_padded else _BRANCHED_INTO


def _place(
    opening: _Opening, image: Image, arrivals: Arrivals, decoder: Decoder, wanted: Wanted
) -> Placement:
    (start, _, _), end, site, run = opening
    under = range(site + 1, site + JUMP_BYTES)

    def is_reached(addresses: range, from_inside: bool) -> bool:
        return not arrivals.reached.isdisjoint(addresses) and (
            any(
                (start < source <= end) == from_inside and decoder.may_branch(source, address)
                for address in addresses
                for source in arrivals.branches.get(address, ())
            )
            or (
                from_inside
                and any(address in arrivals.in_tables for address in addresses)
                and decoder.may_jump_indirectly(start, end)
            )
        )

    if is_reached(under, from_inside=False):
        return Placement(reason="other code branches into its first five bytes")
    # Its own branches run only after its entry, which takes out a probe that does not count.
    hazard = ""
    if wanted.counts or wanted.running:
        reached = _returns_under(run) or is_reached(under, from_inside=True)
        hazard = (_immovable(run) or _BRANCHED_INTO) if reached else ""
    if hazard and wanted.running:
        return Placement(reason=f"{hazard}, and it may be running")
    if not wanted.counts:
        return Placement(site, "", run.original, run.pauses)
    reason = hazard or _immovable(run)
    first = range(start, site + 1)
    if not reason and (
        is_reached(first, from_inside=True)
        or any(
            image.may_be_part_of(range(start, end), source - 1)
            and decoder.may_branch(source, address)
            for address in first
            for source in arrivals.branches.get(address, ())
        )
    ):
        reason = LOOPS
    moved = None if reason else partial(x86_stubs.moved, run.live, site)
    return Placement(site, reason, run.original, run.pauses, moved)


def _on_sleds(image: Image, sleds: Records, wanted: Wanted) -> dict[int, Placement]:
    """Those that are one instruction, whose bytes an earlier recording may have changed. The
    others are probed as any code is."""
    placements = {}
    columns = sleds[["function", "address", "form", "lead", "length"]].tolist()
    for function, address, form, lead, length in columns:
        site, is_xray = address - lead, form == Form.XRAY
        if is_xray or (
            length == JUMP_BYTES and image.code_at(site, 1) != _NOP and site % _LINE < _LINE - 1
        ):
            moved = partial(x86_stubs.moved, [], address + length) if wanted.counts else None
            placements[function] = Placement(site, original=_SLED_HEAD * is_xray, moved=moved)
    return placements


def place(
    image: Image, entries: Sequence[Entry], sleds: Records, wanted: Wanted
) -> list[Placement]:
    placements = _on_sleds(image, sleds, wanted)
    decoder, openings = Decoder(image), []
    for entry in entries:
        if entry.address not in placements:
            opening = _opening(entry, image, decoder)
            if isinstance(opening, str):
                placements[entry.address] = Placement(reason=opening)
            else:
                openings.append(opening)
    if openings:
        spans = [range(one.entry.address, one.site + JUMP_BYTES) for one in openings]
        arrivals = Arrivals(image, np.fromiter(itertools.chain.from_iterable(spans), np.int64))
        for one in openings:
            placements[one.entry.address] = _place(one, image, arrivals, decoder, wanted)
    return [placements[entry.address] for entry in entries]
