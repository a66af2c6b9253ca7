"""A coverage profile as one row a function, and totals over groups of them."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from deepprof.analysis.builds import with_programs_joined
from deepprof.analysis.naming import Names
from deepprof.binary.spelling import split_outside_brackets
from deepprof.errors import DeepprofError
from deepprof.model.coverage import NOT_COUNTED, NOT_PROBED
from deepprof.model.profile import Function, Profile
from deepprof.text import counted

Grouping = Literal["module", "file", "namespace"]
GROUPINGS: tuple[Grouping, ...] = ("module", "file", "namespace")


@dataclass(frozen=True, slots=True)
class FunctionCoverage:
    name: str
    hit: bool | None
    """None if it was not probed."""
    calls: int | None
    """None if they were not counted."""
    state: str
    reason: str
    signature: str
    symbol: str
    namespace: str
    module: str
    build_id: str
    address: int
    file: str
    line: int


@dataclass(frozen=True, slots=True)
class Totals:
    name: str
    hit: int
    never_run: int
    not_probed: int
    calls: int | None
    """Of the functions that were counted."""
    share: float | None
    """Hit, of those that were probed."""


def _namespace(name: str) -> str:
    """The outermost scope, which may be a class."""
    head = name.partition("operator")[0]
    if "::" not in head:
        return ""
    first = head.partition("::")[0]
    return first if first.isidentifier() else split_outside_brackets(head, "::")[0]


def names_of(rows: Iterable[FunctionCoverage]) -> Names:
    return Names(
        [Function(r.name, r.signature, r.symbol, address=r.address, file=r.module) for r in rows]
    )


def functions_of(profile: Profile) -> list[FunctionCoverage]:
    profile = with_programs_joined(profile)
    if not profile.coverage:
        raise DeepprofError("the profile holds no coverage", "record one with deepprof coverage")
    rows = []
    for function, covered in zip(profile.functions, profile.coverage.functions, strict=True):
        module = profile.modules[function.module] if function.module >= 0 else None
        rows.append(
            FunctionCoverage(
                name=function.name,
                hit=None if covered.state == NOT_PROBED else covered.hit,
                calls=None if covered.calls == NOT_COUNTED else covered.calls,
                state=covered.state,
                reason=covered.reason,
                signature=function.signature,
                symbol=function.symbol,
                namespace=_namespace(function.name),
                module=module.path if module else "",
                build_id=module.build_id if module else "",
                address=function.address,
                file=function.file,
                line=function.line,
            )
        )
    return rows


def totals(rows: Iterable[FunctionCoverage], name: str = "") -> Totals:
    rows = list(rows)
    states, calls = [row.hit for row in rows], [r.calls for r in rows if r.calls is not None]
    hit, never_run = states.count(True), states.count(False)
    share = hit / (hit + never_run) if hit + never_run else None
    return Totals(name, hit, never_run, states.count(None), sum(calls) if calls else None, share)


def grouped(rows: Iterable[FunctionCoverage], by: Grouping) -> list[Totals]:
    """The largest first. Functions without a file or a namespace are in a group without a name."""
    groups = defaultdict(list)
    for row in rows:
        groups[getattr(row, by)].append(row)
    return [totals(groups[n], n) for n in sorted(groups, key=lambda n: (-len(groups[n]), n))]


def percent(share: float | None) -> str:
    """Rounded down, so that 100% means all."""
    return "-" if share is None else f"{math.floor(share * 1000 + 1e-9) / 10:.1f}%"


def in_words(whole: Totals) -> str:
    probed = counted(whole.hit + whole.never_run, "probed function")
    others = f"; {whole.not_probed:,} not probed" * bool(whole.not_probed)
    return f"{whole.hit:,} of {probed} ran ({percent(whole.share)}){others}"


def shortfall(profile: Profile, least: float) -> str | None:
    """Why the gate fails, if it does."""
    whole = totals(functions_of(profile))
    if (whole.share or 0) >= least - 1e-12:
        return None
    return f"coverage is under {least * 100:g}%: {in_words(whole)}"
