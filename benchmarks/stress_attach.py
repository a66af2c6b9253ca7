"""Attaching at bad moments. deepprof may refuse, but not harm a program or leave it patched."""

import mmap
import os
import random
import re
import signal
import subprocess
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import numpy as np

from benchmarks.workshop import PROGRAMS, clang, compile_program, require, run
from deepprof.binary.module import Module
from deepprof.errors import DeepprofError
from deepprof.record.attach import attach
from deepprof.record.process.images import images
from deepprof.record.process.target import Target
from deepprof.record.shared.options import Options

_HABITS = ("exec", "fork", "plugins", "signals", "end", "stopped")
_ROUNDS, _ORDER = range(2)
_SETTLE, _QUIT = 1, 2
_RETURN, _SLED_BYTES = 0xC3, 11
_LOADERS_HOOK, _JUMP_BYTES = "_dl_debug_state", 5
_PATIENCE_SECONDS = 30


def _comes_true(condition: Callable[[], object]) -> bool:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.002)
    return True


def _excuse(differs: np.ndarray, code: np.ndarray, module: Module, start: int, pads: bool) -> None:
    for sled in (module.sleds["address"] - start).tolist():
        differs[sled + (1 if code[sled] == _RETURN else 2) : sled + _SLED_BYTES] = False
    if pads and not module.symbols.stripped:
        in_function = np.zeros_like(differs)
        for at, size in zip(module.symbols.addresses - start, module.symbols.sizes, strict=True):
            in_function[at : at + size] = True
        differs &= in_function


def _patched(pid: int, was_stopped: bool) -> list[str]:
    """Where its code differs from the files. The body of a sled stays, behind a head that skips it,
    and so does the jump in the loader's empty function. The plugin comes and goes. Pads, between
    functions, can be taken out only after the probes, which a stopped process still has."""
    found = []
    with closing(Target(pid)) as target, open(target.view / "mem", "rb", buffering=0) as memory:
        mappings = [m for m in target.mappings() if not re.search(r"restless\.so|memfd:", m.path)]
        for image in images(memory.fileno(), mappings, [_LOADERS_HOOK]):
            for code in image.code:
                [home] = [m for m in mappings if m.start <= code.start < m.end]
                at = home.offset + code.start - home.start
                before = np.fromfile(home.path, np.uint8, len(code), offset=at)
                after = np.frombuffer(os.pread(memory.fileno(), len(code), code.start), np.uint8)
                differs = before != after
                if hook := image.functions.get(_LOADERS_HOOK):
                    differs[hook.start - code.start :][:_JUMP_BYTES] = 0
                if differs.any():
                    start = code.start - image.bias
                    _excuse(differs, before, Module(home.path), start, was_stopped)
                places = np.flatnonzero(differs) + code.start - image.bias
                found += [f"{image.name}+{place:#x}" for place in places[:3].tolist()]
    return found


def _attach(pid: int, duration_ns: int) -> str:
    """In this process: a new one would take so long to start that few moments were bad."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, ())
    try:
        attach(pid, Options(["root"], os.devnull), duration_ns, lambda _: None)
    except DeepprofError as error:
        return "refused: " + re.sub(r"\d+", "N", str(error).partition("\n")[0])
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    return "recorded"


def _harm(program: subprocess.Popen[bytes], shared: memoryview, habit: str) -> str:
    shared[_ORDER] = _SETTLE
    rounds = shared[_ROUNDS]
    if not _comes_true(lambda: shared[_ROUNDS] > rounds + 2 or program.poll() is not None):
        return "it hangs"
    if program.poll() is None:
        # One that was stopped switches off by itself, once it goes on.
        if not _comes_true(lambda: not _patched(program.pid, habit == "stopped")):
            return f"left patched at {_patched(program.pid, habit == 'stopped')}"
        shared[_ORDER] = _QUIT
    elif habit != "end":
        return f"it ended with status {program.returncode}"
    if not _comes_true(lambda: program.poll() is not None):
        return "it does not end"
    return f"it ended with status {program.returncode}" if program.returncode else ""


def _turn(folder: Path, habit: str, chance: random.Random) -> tuple[str, str]:
    """Gives what came of the attach, and the harm, if any."""
    name, threads = chance.choice(["restless", "stock"]), chance.choice([1, 1, 3])
    moment, duration_ns = 0.01 * 200 ** chance.random(), chance.randrange(10**6, 10**8)
    command = [f"./{name}", habit, str(int(moment * 1000)), str(threads)]
    (folder / "shared").write_bytes(bytes(16))
    with open(folder / "shared", "r+b") as file:
        shared = memoryview(mmap.mmap(file.fileno(), 0)).cast("q")
    with subprocess.Popen(command, cwd=folder) as program:
        try:
            _comes_true(lambda: shared[_ROUNDS] or program.poll() is not None)
            stop = threading.Timer(moment, os.kill, [program.pid, signal.SIGSTOP])
            if habit == "stopped":
                stop.start()
            outcome = _attach(program.pid, duration_ns)
            if habit == "stopped":
                stop.join()
                program.send_signal(signal.SIGCONT)
            harm = _harm(program, shared, habit)
        finally:
            program.kill()
    return outcome, harm and f"{' '.join(command)} ({outcome}): {harm}"


def attach_to_restless(folder: Path, count: int, seed: int) -> None:
    compile_program("restless.c", "-shared", "-fPIC", folder=folder).rename(folder / "restless.so")
    compile_program("restless.c", folder=folder)
    run(clang(), "-O2", "-pthread", "-x", "c", PROGRAMS / "restless.c", "-o", folder / "stock")
    chance, outcomes, harmed = random.Random(seed), Counter[str](), 0
    habits = [_HABITS[turn % len(_HABITS)] for turn in range(count)]
    for habit in chance.sample(habits, count):
        outcome, harm = _turn(folder, habit, chance)
        outcomes[f"{habit}: {outcome}"] += 1
        if harm:
            harmed += 1
            print(f"        {harm}", flush=True)
    for outcome, times in sorted(outcomes.items()):
        print(f"  {times:5} {outcome}")
    require(not harmed, f"{count} attaches with seed {seed}: {harmed} harmed or left patched")
    require(any(text.endswith("recorded") for text in outcomes), "some were recorded")
