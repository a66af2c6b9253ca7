"""What RETURN, WHERE, EVERY and the expressions in a LOG come to, for one function."""

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import replace

from deepprof.binary.diagnosis import inlined_hosts
from deepprof.binary.matching import Match
from deepprof.binary.patterns import Pattern
from deepprof.binary.returning import may_return
from deepprof.binary.values import dwarf
from deepprof.binary.values.compiling import compiled
from deepprof.binary.values.expression import RETURN, SYNTAX, Expression, parse_expression
from deepprof.binary.values.reading import LONGEST_TEXT, NULLS, Reading, Style
from deepprof.binary.values.signature import signature_of
from deepprof.errors import DeepprofError
from deepprof.instrument.statements import Add, Condition
from deepprof.record.shared.layout import runtime
from deepprof.record.shared.point_specs import Handler, Rule
from deepprof.text import listing, printable

_IN_BRACES = re.compile(rf"\{{(?:{SYNTAX.pattern})\}}")
_RESULT = Expression(RETURN, RETURN, (), "")


def _with_condition(rule: Rule, add: Add, where: Condition, function: Match) -> Rule:
    expression = where.expression
    if expression.at_exit and not add.at_exit:
        raise DeepprofError(
            "the result is known only at the exit", "use it with LOG EXIT or SLEEP EXIT"
        )
    is_null = where.literal.lower() in NULLS and not where.is_quoted
    reading = compiled(expression._replace(format="hex") if is_null else expression, function)
    if reading.is_text != where.is_quoted and not (reading.names and where.is_quoted):
        kind, how = (
            ("text", "in single quotes") if reading.is_text else ("a number", "without quotes")
        )
        raise DeepprofError(
            f"'{expression.text}' is {kind}", f"write what it is compared with {how}"
        )
    literal = os.fsencode(where.literal) if reading.is_text else reading.number_of(where.literal)
    if isinstance(literal, bytes) and len(literal) > LONGEST_TEXT:
        raise DeepprofError(f"a text to compare with has at most {LONGEST_TEXT} bytes")
    return replace(rule, condition=reading, orders=where.orders, literal=literal)


def _result(add: Add, function: Match) -> tuple[Style, int] | None:
    expression, signature = _RESULT, signature_of(function)
    if (signature and signature.never_returns) or not may_return(function):
        raise DeepprofError(
            "it never returns, so its callers have no code to go on with",
            "take a function that decides whether to call it",
        )
    if signature:
        kind = signature.result.kind
        if signature.returns_in_memory:
            raise DeepprofError("it returns its result in memory", "take a function that it calls")
        if (kind is None) == bool(add.result):
            step = "leave the value out" if add.result else "give RETURN a value"
            raise DeepprofError(f"it returns {dwarf.name_of(kind) or 'a value'}", step)
        if kind and kind.tag in (*dwarf.AGGREGATES, *dwarf.POINTERS[1:]):
            raise DeepprofError(
                f"it returns {dwarf.name_of(kind) or 'a reference'}",
                "RETURN can give an integer, an enum, a float or a pointer",
            )
        if kind and kind.tag in dwarf.POINTERS:
            expression = _RESULT._replace(format="hex")
    if not add.result:
        return None
    reading = compiled(expression, function)
    return reading.style, reading.number_of(add.result)


def _caveats(function: Match) -> Iterator[str]:
    name = function.name.short
    if not signature_of(function):
        yield f"{name} has no debug information, so nothing checks that RETURN fits its type"
    if hosts := inlined_hosts(Pattern(function.name.signature), [function.module]):
        first = f"{name} is also inlined, and RETURN cannot skip those copies"
        yield "\n  ".join([first, *listing("inlined into", hosts, 5)])


def _with_message(rule: Rule, add: Add, function: Match, say: Callable[[str], None]) -> Rule:
    """Braces that hold nothing of the function's stay as they are."""
    text, pieces, shown, start = add.arguments[0], list[str](), list[Reading](), 0
    for found in _IN_BRACES.finditer(text):
        try:
            expression = parse_expression(found[0][1:-1])
            if expression.at_exit != add.at_exit:
                raise DeepprofError("arguments are known at the ENTRY, and the result at the EXIT")
            shown.append(compiled(expression, function))
        except DeepprofError as error:
            say(f"{found[0]} is logged as it is written: {error}")
            continue
        pieces.append(printable(text[start : found.start()]))
        start = found.end()
    if len(shown) > runtime.DP_MAX_SHOWN:
        raise DeepprofError(
            f"a text may hold {runtime.DP_MAX_SHOWN} expressions", "add a second LOG"
        )
    return replace(rule, message=[*pieces, printable(text[start:])], shown=shown) if shown else rule


def rule_for(add: Add, function: Match, say: Callable[[str], None] | None) -> Rule | None:
    """None if it needs none. Raises DeepprofError. Without `say` it only checks."""
    rule = Rule(every=add.every)
    try:
        if add.where:
            rule = _with_condition(rule, add, add.where, function)
        if add.handler == Handler.LOG:
            rule = _with_message(rule, add, function, say or (lambda _: None))
        if add.handler == Handler.RETURN:
            rule = replace(rule, result=_result(add, function), error=add.error)
            if say and (caveats := "\n  ".join(_caveats(function))):
                say(caveats)
            return rule
    except DeepprofError as error:
        raise DeepprofError(f"{add.handler.name} on {function.name.short}: {error}") from None
    return None if rule == Rule() else rule
