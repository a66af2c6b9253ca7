"""What to call the functions of a profile, so that they can be told apart."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from deepprof.binary.hints import hints
from deepprof.binary.names import ANONYMOUS, Name, demangle, split_signature
from deepprof.model.profile import Function


def short_name(function: Function) -> str:
    return function.name.replace(f"{ANONYMOUS}::", "")


def full_name(function: Function) -> Name:
    if function.symbol:
        return demangle(function.symbol)
    return split_signature(function.signature)._replace(short=function.name)


def _order(function: Function) -> tuple[str, str, str, int, int]:
    """It does not depend on which function a run happened to call first."""
    return function.signature, function.symbol, function.file, function.address, function.module


class Names:
    """Short names. Those that functions of the profile share have a hint each."""

    def __init__(self, functions: Sequence[Function]) -> None:
        self._functions = functions
        self._namesakes = defaultdict[str, list[Function]](list)
        for function in functions:
            self._namesakes[short_name(function)].append(function)
        self._hints: dict[str, dict[Function, str]] = {}

    def of(self, function: Function) -> str:
        name = short_name(function)
        if len(self._namesakes[name]) == 1:
            return name
        if name not in self._hints:
            # A mere name, as from a stack, may stand for any of them.
            namesakes = sorted({*self._namesakes[name]} - {Function(name, name)}, key=_order)
            found = hints([full_name(namesake) for namesake in namesakes])
            self._hints[name] = dict(zip(namesakes, found, strict=True))
        return name + self._hints[name].get(function, "")

    def exact(self, number: int) -> str:
        """For JSON keys that have always had the whole signature where a name is shared."""
        function = self._functions[number]
        name = short_name(function)
        alike = all(other.signature == function.signature for other in self._namesakes[name])
        return name if alike else function.signature

    def __getitem__(self, number: int) -> str:
        return self.of(self._functions[number])


def distinct_names(functions: Sequence[Function], shown: Iterable[int]) -> dict[int, str]:
    names = Names(functions)
    return {number: names[number] for number in shown}
