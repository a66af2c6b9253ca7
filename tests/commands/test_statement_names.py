"""Matching and completing a statement's names among the functions of a real program."""

import contextlib

import pytest
from prompt_toolkit.completion import CompleteEvent
from prompt_toolkit.document import Document

from deepprof.binary.module import Module
from deepprof.instrument.catalogue import Catalogue, named
from deepprof.instrument.completion import StatementCompleter


@pytest.fixture(scope="module")
def catalogue(shared_bench):
    program = shared_bench.build("""
        struct Job { KEEP Job(); KEEP void run(int) { GO_ON; } KEEP void run(long) { GO_ON; } };
        Job::Job() { GO_ON; }
        template <class T> KEEP void pass() { GO_ON; }
        LEAF(step) LEAF(step_twice)
        NO_SLEDS void step_unseen() { GO_ON; }
        int main() { Job job; job.run(1), job.run(1L), pass<Job>(); }
    """)
    found = Catalogue()
    found.add(Module(str(shared_bench.folder / program)))
    return found


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("step", {"step"}),
        ("ste", {"step", "step_twice"}),
        ("Job::run(int)", {"Job::run(int)"}),
        ("_ZN3Job3runEl", {"Job::run(long)"}),
        ("Job", {"Job::Job()", "Job::run(int)", "Job::run(long)"}),
        ("job", set()),
    ],
)
def test_an_exact_signature_wins_and_each_function_is_named_once(catalogue, text, expected):
    found = [function.symbol.symbol_demangled for function in named(text, catalogue.functions)]
    assert sorted(found) == sorted(expected)


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("sy", ["SYSTEM INSTRUMENT"]),
        ("system instrument ", ["ADD", "REMOVE"]),
        ("add 'run", ["Job::run(int)'", "Job::run(long)'"]),
        ("add 'select' ", ["LOG", "SLEEP", "PROFILE", "RETURN"]),
        ("add 'f' sleep e", ["ENTRY", "EXIT"]),
        ("add 'f' log exit 'st", []),
        ("add 'f' log exit 'a' under 'twi", ["step_twice'"]),
        ("remove all; add 'f' profile d", ["DESCENDANTS"]),
        ("remove (select id from system.i", ["system.instrumentation"]),
    ],
)
def test_completion_follows_the_grammar(catalogue, typed, expected):
    offered = StatementCompleter(catalogue, list).get_completions(Document(typed), CompleteEvent())
    with contextlib.closing(offered):
        assert [completion.text for completion in offered] == expected
