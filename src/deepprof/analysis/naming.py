"""What to call the functions of a profile, so that they can be told apart."""

from collections import Counter
from collections.abc import Iterable, Sequence

from deepprof.binary.names import ANONYMOUS
from deepprof.model.profile import Function


def short_name(function: Function) -> str:
    return function.name.replace(f"{ANONYMOUS}::", "")


def distinct_names(functions: Sequence[Function], shown: Iterable[int]) -> dict[int, str]:
    """Short names, or whole signatures for those that would otherwise look the same."""
    names = {index: short_name(functions[index]) for index in shown}
    uses = Counter(name for name, _ in {(names[i], functions[i].signature) for i in names})
    return {i: name if uses[name] == 1 else functions[i].signature for i, name in names.items()}
