"""Async functions, whose own code only makes a future: finding the functions that poll it."""

import enum
import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from deepprof.binary.elf import RELOCATION
from deepprof.binary.finding.subject import Subject
from deepprof.binary.graph import call_graph
from deepprof.binary.matching import Match, find
from deepprof.binary.module import Module
from deepprof.binary.patterns import Pattern
from deepprof.binary.sites import SITE
from deepprof.binary.values.convention import MACHINES
from deepprof.binary.values.reading import Word

_CLOSURE = re.compile(r"::\{closure(#0)?\}$")
_MISUSE, _OLD_MISUSE = "panic_const_async_fn_resumed", b"`async fn` resumed after completion"
_SMALL_MAKER = 256


class Polling(enum.IntEnum):
    """Each is described in format.h, as DP_POLLING_ and its name."""

    NONE = 0
    RUST = enum.auto()
    ACTOR = enum.auto()
    RESUME = enum.auto()
    RAMP = enum.auto()


class Poller(NamedTuple):
    function: Match
    shown_as: Match
    polling: Polling
    """NONE if its calls cannot be joined."""
    future: Word = Word(0)
    resume: int = 0
    holds_more: bool = False
    """Whether the body has been inlined into it, beside other code."""


def _containing(module: Module, word: str) -> Iterator[tuple[Match, str]]:
    for index in module.symbols.containing(word):
        yield Match(module, index), module.symbols.names[index]


def _callers_of(function: Match, subject: Subject) -> list[Match]:
    graph = call_graph(subject, np.zeros(0, SITE))
    starts = (
        graph.starts[graph.callers[graph.starts[graph.callees] == function.address]]
        if graph
        else []
    )
    symbols = function.module.symbols_at(np.unique(np.array(starts, np.int64))).tolist()
    return [Match(function.module, symbol) for symbol in symbols if symbol >= 0]


def _of_coroutine(ramp: Match, subject: Subject) -> list[Poller]:
    """gcc's ramp leaves the first poll to the actor, unless it has inlined that."""
    module, machine = ramp.module, MACHINES[ramp.module.machine]
    symbol, frame = module.symbols.names[ramp.symbol], Word(machine.arguments[0])
    own = re.escape(symbol)
    for match, name in _containing(module, symbol):
        is_actor = re.fullmatch(rf".*{own}\.[Ff]rame\.actor(\.lto_priv\.\d+)?", name)
        if is_actor and ramp.address in (caller.address for caller in _callers_of(match, subject)):
            return [Poller(match, ramp, Polling.ACTOR, frame, match.address)]
        if is_actor or re.fullmatch(rf"{own}\.resume(\.llvm\.\d+)?", name):
            return [
                Poller(ramp, ramp, Polling.RAMP, Word(machine.results[0]), match.address),
                Poller(match, ramp, Polling.RESUME, frame, match.address),
            ]
    return []


class _RustCode:
    """It goes by the code, since a release build has no debug information."""

    def __init__(self, module: Module, subject: Subject) -> None:
        self._module, self._subject, self._image = module, subject, subject.image

    def _instructions(self, function: Match) -> Iterator[Any]:
        from iced_x86 import Decoder  # it is installed only on x86-64

        size = int(self._module.symbols.sizes[function.symbol])
        return iter(Decoder(64, self._image.code_at(function.address, size), ip=function.address))

    @cached_property
    def _misuses(self) -> set[int]:
        """What an async body refers to, for a poll after its last."""
        elf = self._subject.elf
        found = {match.address for match, _ in _containing(self._module, _MISUSE)}
        if section := elf.section(".rela.dyn"):
            table = elf.table(section, RELOCATION)
            found |= set(table["address"][np.isin(table["addend"], list(found))].tolist())
        for start, data, _ in self._image.pieces:
            found |= {start + text.start() for text in re.finditer(re.escape(_OLD_MISUSE), data)}
        return found

    def is_body(self, function: Match) -> bool:
        return any(
            (one.near_branch_target or one.ip_rel_memory_address) in self._misuses
            for one in self._instructions(function)
        )

    def is_maker(self, function: Match) -> bool:
        """It only copies its arguments to the future, and sets the state to 0."""
        from iced_x86 import Code, FlowControl

        if self._module.symbols.sizes[function.symbol] > _SMALL_MAKER:
            return False
        run = list(self._instructions(function))
        return not any(one.flow_control == FlowControl.CONDITIONAL_BRANCH for one in run) and any(
            one.code == Code.MOV_RM8_IMM8 and one.memory_base and not one.immediate8 for one in run
        )

    def state_of(self, body: Match) -> Word | None:
        """A poll begins by loading that byte, and branching on it."""
        from iced_x86 import Code, FlowControl, Register

        held: dict[object, int] = {Register.RDI: 7, Register.RSI: 6}
        for one in self._instructions(body):
            slot = (one.memory_base, one.memory_displacement)
            if one.code == Code.MOVZX_R32_RM8 and one.memory_base in held:
                return Word(held[one.memory_base], (one.memory_displacement % 2**31,))
            if one.flow_control in (FlowControl.INDIRECT_BRANCH, FlowControl.RETURN):
                break
            copies = one.code in (Code.MOV_R64_RM64, Code.MOV_RM64_R64)
            source = held.get(one.op1_register or slot) if copies else None
            held.pop(one.op0_register or slot, None)
            held |= {one.op0_register or slot: source} if source is not None else {}
        return None

    def poller(self, body: Match, shown_as: Match, holds_more: bool = False) -> Poller:
        state = self.state_of(body) if self.is_body(body) else None
        polling = Polling.RUST if state else Polling.NONE
        return Poller(body, shown_as, polling, state or Word(0), holds_more=holds_more)

    def pollers(self, function: Match) -> list[Poller]:
        name = function.name.short
        if "{closure" in name.rpartition("::")[2]:
            return [self.poller(function, function)] * self.is_body(function)
        word = Pattern(name).identifier
        inner = [
            m
            for m, _ in _containing(self._module, word)
            if _CLOSURE.sub("\0", m.name.short) == f"{name}\0"
        ]
        if bodies := [match for match in inner if self.is_body(match)]:
            return [self.poller(body, function) for body in bodies]
        hosts = _callers_of(function, self._subject) if self.is_maker(function) else []
        return [self.poller(host, host, holds_more=True) for host in hosts if self.is_body(host)]


def bodies_named(pattern: Pattern, modules: list[Module]) -> list[Match]:
    """For an async function of Rust's whose own code has been inlined."""
    rust = [module for module in modules if module.is_rust]
    names = [f"{pattern.text}::{{closure{number}}}" for number in ("#0", "")] * bool(rust)
    found = [match for name in names for match in find(Pattern(name), rust)[1]]
    return [match for match in found if pollers_of([match])]


def pollers_of(functions: list[Match]) -> dict[Match, list[Poller]]:
    """Of those that are async."""
    found = dict[Match, list[Poller]]()
    for module in {function.module for function in functions}:
        own = [
            function for function in functions if function.module is module and function.symbol >= 0
        ]
        has_coroutines = any(
            next(module.symbols.containing(part), -1) >= 0 for part in (".resume", ".actor")
        )
        if not (has_coroutines or module.is_rust):
            continue
        with module.open() as elf:
            subject = Subject(elf)
            subject.symbols = module.symbols
            rust = (
                _RustCode(module, subject)
                if module.is_rust and module.machine == "x86_64"
                else None
            )
            for function in own:
                found[function] = _of_coroutine(function, subject) if has_coroutines else []
                found[function] += rust.pollers(function) if rust else []
    return {function: pollers for function, pollers in found.items() if pollers}
