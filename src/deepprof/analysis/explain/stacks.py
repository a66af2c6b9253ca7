"""The names in a sampled stack, as `explain` writes those of its paths."""

import itertools
import re

from deepprof.analysis.naming import short_name
from deepprof.model.profile import Function
from deepprof.model.texts import frames_of

# What the C and C++ libraries start a thread with, and code that has only an address for a name.
_START_UP = re.compile(
    r"_*(start|clone3?|start_thread|libc_start_\w+|execute_native_thread_routine)|.*\+0x[0-9a-f]+"
)


def frame_name(name: str) -> str:
    return short_name(Function(name, name))


def frame_names(stack: str) -> list[str]:
    return [frame_name(name) for name in frames_of(stack)]


def thread_frames(stack: str) -> tuple[str, ...]:
    """A whole thread's stack, from the first function that tells it from other threads."""
    names = frame_names(stack)
    return tuple(itertools.dropwhile(_START_UP.fullmatch, names)) or tuple(names[-1:])
