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


class Names:
    """Short names. Those that functions of the profile share have a hint each."""

    def __init__(self, functions: Sequence[Function]) -> None:
        self._functions = functions
        self._namesakes = defaultdict[str, dict[str, Function]](dict)
        for function in functions:
            self._namesakes[short_name(function)].setdefault(function.signature, function)
        self._hints: dict[tuple[str, str], str] = {}

    def of(self, function: Function) -> str:
        name = short_name(function)
        namesakes = self._namesakes[name]
        if len(namesakes) > 1 and (name, function.signature) not in self._hints:
            signatures = sorted(namesakes)
            found = hints([full_name(namesakes[signature]) for signature in signatures])
            self._hints |= {(name, s): hint for s, hint in zip(signatures, found, strict=True)}
        return name + self._hints.get((name, function.signature), "")

    def exact(self, number: int) -> str:
        """For JSON keys that have always had the whole signature where a name is shared."""
        function = self._functions[number]
        name = short_name(function)
        return name if len(self._namesakes[name]) == 1 else function.signature

    def __getitem__(self, number: int) -> str:
        return self.of(self._functions[number])


def distinct_names(functions: Sequence[Function], shown: Iterable[int]) -> dict[int, str]:
    names = Names(functions)
    return {number: names[number] for number in shown}
