"""Which functions the names given to --root and --exclude stand for, as modules turn up."""

import contextlib
from collections.abc import Sequence

from deepprof.binary import diagnosis
from deepprof.binary.async_functions import Poller, bodies_named, pollers_of
from deepprof.binary.families import Ability, Family
from deepprof.binary.hints import in_brief
from deepprof.binary.matching import Match, find
from deepprof.binary.module import Module
from deepprof.binary.patterns import Fit, Pattern
from deepprof.errors import DeepprofError
from deepprof.record.plan.probing import Probing, is_of_system
from deepprof.record.plan.subjects import Subjects
from deepprof.record.shared.options import Options
from deepprof.text import counted, listing


class Choice:
    """One name, and the functions with sleds that it has been found to stand for."""

    def __init__(self, text: str, is_root: bool = False) -> None:
        self.pattern, self._is_root = Pattern(text), is_root
        self.pollers: dict[Match, Poller] = {}
        """For those of the matches that stand for an async function."""
        self.matches: list[Match] = []
        self.without_sleds: list[Match] = []
        self.refusal: DeepprofError | None = None
        self._fit = Fit.NONE

    def found_in(self, modules: Sequence[Module]) -> tuple[Fit, list[Match]]:
        fit, found = find(self.pattern, modules)
        if not found and self._is_root and self.pattern.bare_name:
            found = bodies_named(self.pattern, list(modules))
        return fit or (Fit.SUFFIX if found else Fit.NONE), found

    def _as_polled(self, found: list[Match]) -> list[Match]:
        polled = pollers_of(found) if self._is_root else {}
        self.pollers |= {one.function: one for own in polled.values() for one in own}
        own = [one.function for match in found for one in polled.get(match, ())]
        return list(dict.fromkeys([*(match for match in found if match not in polled), *own]))

    def extend(self, modules: Sequence[Module]) -> list[Match]:
        """Gives the new matches. A later module gives a suffix no second meaning."""
        fit, found = self.found_in(modules)
        if self.refusal or (fit == Fit.SUFFIX and self._fit == Fit.WHOLE):
            return []
        try:
            known = [self.shown_as(match) for match in self.matches]
            self.pattern.refuse_if_ambiguous(fit, (m.name for m in known + found))
        except DeepprofError as error:
            self.refusal = error
            return []
        found = self._as_polled(found)
        new = [
            match for match in found if match.allows(Ability.TREES) and match not in self.matches
        ]
        self._fit = max(self._fit, fit if new else Fit.NONE)
        self.matches += new
        if fit > Fit.WILDCARD:
            self.without_sleds += [match for match in found if not match.allows(Ability.TREES)]
        return new

    @property
    def is_left_out(self) -> bool:
        """Whether none of its probes could be put into the running process after all."""
        refused = (
            m.address in m.module.design.refusals and m.family == Family.PROBE for m in self.matches
        )
        return bool(self.matches) and all(refused)

    def shown_as(self, match: Match) -> Match:
        return self.pollers[match].shown_as if match in self.pollers else match

    def describe(self, role: str, matches: Sequence[Match]) -> str:
        matches = list(dict.fromkeys(map(self.shown_as, matches)))
        brief = zip(in_brief([match.shown_name for match in matches]), matches, strict=True)
        names = [f"{name} in {match.module.file_name}" for name, match in brief]
        if len(names) == 1:
            return f"{role} {names[0]}"
        heading = f"{role} '{self.pattern.text}' is {counted(len(names), 'function')}"
        return "\n".join([heading, *listing("", names, 6)])


class Selection:
    def __init__(
        self,
        roots: Sequence[str],
        excludes: Sequence[str],
        probing: Probing | None = None,
        subjects: Subjects | None = None,
    ) -> None:
        self.roots = [Choice(text, is_root=True) for text in dict.fromkeys(roots)]
        self.excludes = [Choice(text) for text in dict.fromkeys(excludes)]
        self.modules: list[Module] = []
        self.probing = probing or Probing()
        self.subjects = subjects or Subjects()

    @classmethod
    def of(cls, options: Options) -> "Selection":
        probing = Probing(options.modules, options.library_calls, options.follow_threads)
        return cls(options.roots, options.excludes, probing, Subjects(options.by, options.captures))

    def _want_probes(self, choice: Choice, modules: Sequence[Module], may_turn_up: bool) -> None:
        """For a root that no sled stands for. A wrapper's `main` is not the one that is meant."""
        pattern = choice.pattern
        with_sleds = [module for module in modules if len(module.sleds)]
        if choice.matches or any(m.allows(Ability.ENDS) for m in choice.found_in(with_sleds)[1]):
            return
        if may_turn_up and pattern.text == "main":
            modules = [module for module in modules if not is_of_system(module)]
        if not pattern.bare_name:  # a wildcard fits something in most libraries
            modules = [module for module in modules if self.probing.is_own(module)]
        hosts = self.probing.hosts(modules, lambda m: bool(choice.found_in([m])[1]), may_turn_up)
        self.probing.want(hosts)

    def add(self, modules: Sequence[Module], may_turn_up: bool = False) -> list[str]:
        """Looks for every name in these modules, and says what it has found. `may_turn_up` says
        that the program can load or run other code."""
        self.modules += modules
        for choice in self.roots:
            self._want_probes(choice, modules, may_turn_up)
        return self.look_in(modules)

    def look_in(self, modules: Sequence[Module]) -> list[str]:
        """And in any that get probes now."""
        changed = self.probing.apply(self.modules, [choice.pattern for choice in self.roots])
        with_sleds = [module for module in dict.fromkeys([*modules, *changed]) if len(module.sleds)]
        messages = []
        for role, choices in (("root", self.roots), ("excluding", self.excludes)):
            for choice in choices if with_sleds else ():
                new = choice.extend(with_sleds)
                messages += [choice.describe(role, new)] if new else []
                for match in new if choices is self.roots else ():
                    self.subjects.add(match, choice.pollers.get(match))
        if refusal := self.subjects.refusal:
            first = next(choice for choice in self.roots if choice.matches)
            first.refusal = first.refusal or refusal
        return messages

    @staticmethod
    def _in(module: Module, choices: Sequence[Choice]) -> list[Match]:
        return [match for choice in choices for match in choice.matches if match.module is module]

    def roots_in(self, module: Module) -> list[Match]:
        return self._in(module, self.roots)

    def excluded_in(self, module: Module) -> list[Match]:
        return self._in(module, self.excludes)

    def readable(self) -> list[Module]:
        """Files without sleds are read only for a message, by when some may be gone."""
        modules = []
        for module in self.modules:
            with contextlib.suppress(DeepprofError):
                modules += [module] if module.symbols else []
        return modules

    def why_missing(self, choice: Choice) -> DeepprofError:
        return choice.refusal or diagnosis.not_found(choice.pattern, self.readable())
