"""From a symbol to the names that people use for its function."""

import re
from typing import NamedTuple

import pycxxfilt

from deepprof.binary.rust_names import by_type, rust_signature, without_arguments

ANONYMOUS = "(anonymous namespace)"

# Suffixes that mark a mere copy of a function. Others (.resume, .cold) make one of their own.
_COPY = re.compile(r"\.(?:llvm|__uniq|isra|part|constprop|specialized|lto_priv|\d+)(?=\.|$)")
# gcc's parts of a coroutine take a parameter whose type has a dot in its name.
_SUFFIX = re.compile(r"(\.)(?![Ff]rame)")
_SPECIAL = re.compile(
    r"(?:(?:non-virtual|virtual|covariant return) (thunk) to"
    r"|thread-local (initialization|wrapper) routine for) "
)
_OPERATOR = r"""(?<![\w$])operator(?![\w$])
    (?: \ ?(?:new|delete|co_await)\b(?:\[\])? | ""\ ?\w+ | \(\) | \[\]
      | <=> | <<= | <<(?=[(<\[]|$) | <= | >>=? | ->\*? | \+\+ | -- | && | \|\|
      | [-+*/%^&|!=>]=? | [~,<] )?"""
_TOKEN = re.compile(
    rf"""{re.escape(ANONYMOUS)} | {_OPERATOR} | \[abi:\w+\] | \ (?:<<?=?|>>?=?)\  | ->
        | [\w$:~']+?(?=operator\b) | [\w$:~']+ | .""",
    re.VERBOSE | re.DOTALL,
)
_QUALIFIERS = re.compile(r"(?: ?(?:const|volatile|restrict|&&?))*")
_CLOSER = {"(": ")", "<": ">", "[": "]", "{": "}"}


class Name(NamedTuple):
    short: str
    """`Box::put`: no return type, template arguments or parameters."""
    qualified: str
    """`Box<int>::put`."""
    parameters: str
    """`(int) const`, or nothing for a C function."""
    signature: str
    """All of it, as the demangler writes it."""


def _skip_group(tokens: list[str], start: int) -> int:
    """The index after the bracket that closes the one at `start`."""
    open_brackets = [tokens[start]]
    for index in range(start + 1, len(tokens)):
        token = tokens[index]
        if token == _CLOSER[open_brackets[-1]]:
            open_brackets.pop()
            if not open_brackets:
                return index + 1
        # Inside round brackets, < may be a comparison.
        elif token in _CLOSER and (token != "<" or open_brackets[-1] == "<"):
            open_brackets.append(token)
    return len(tokens)


def split_signature(signature: str) -> Name:
    tokens = _TOKEN.findall(signature)
    short = qualified = parameters = ""
    converts = False  # inside `operator unsigned long`, where a space does not end a return type
    index = 0
    while index < len(tokens):
        token = tokens[index]
        end = _skip_group(tokens, index) if token in _CLOSER else index + 1
        text = "".join(tokens[index:end])
        if (
            token == "("
            and not converts
            and (not short or short[-1] in "*&")
            and "operator" not in short
        ):
            short, qualified, end = "", "", index + 1  # void (*name(int))(char)
        elif token == "(" and short != "decltype":
            rest = "".join(tokens[end:])
            qualifiers = _QUALIFIERS.match(rest)
            assert qualifiers
            if not rest.startswith("::", qualifiers.end()):
                parameters = text + qualifiers[0]
                break
            # What follows is local to this function.
            tokens[end:] = _TOKEN.findall(rest[qualifiers.end() :])
            converts = False
        elif token in (" ", "*", "&") and not converts:
            short = qualified = ""
        elif not token.startswith("[abi:"):
            converts = converts or token == "operator"
            qualified += text
            short += "" if token == "<" else text
        index = end
    return Name(short or signature, qualified or signature, parameters, signature)


def demangle(symbol: str) -> Name:
    if path := rust_signature(symbol):
        return Name(without_arguments(by_type(path)) or path, by_type(path), "", path)
    # Anything else is a C name, even if it reads as a mangled type: `f` is not `float`.
    mangled = symbol.startswith("_Z")
    stem, dot, suffix = [*_SUFFIX.split(symbol.partition("@")[0], 1), "", ""][:3]
    ending = _COPY.sub("", dot + suffix)
    try:
        signature = pycxxfilt.demangle(stem) if mangled else None
    except ValueError:
        signature = None
    if signature is None:
        name = symbol if stem.startswith("_GLOBAL_") or not stem else stem + ending
        return Name(name, name, "", symbol)
    if special := _SPECIAL.match(signature):
        ending += f" [{special[1] or special[2]}]"
    short, qualified, parameters, _ = split_signature(signature[special.end() if special else 0 :])
    whole = f"{signature} ({dot}{suffix})" if dot else signature
    return Name(short + ending, qualified + ending, parameters, whole)
