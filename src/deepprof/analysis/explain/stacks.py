"""The names in a sampled stack, as `explain` writes those of its paths."""

from deepprof.analysis.naming import short_name
from deepprof.model.profile import Function
from deepprof.model.texts import frames_of


def frame_name(name: str) -> str:
    return short_name(Function(name, name))


def frame_names(stack: str) -> list[str]:
    return [frame_name(name) for name in frames_of(stack)]
