"""From a symbol to the names that people use for its function."""

import re
from typing import NamedTuple

import pycxxfilt

from deepprof.binary.rust_names import by_type, rust_signature, without_arguments

ANONYMOUS = "(anonymous namespace)"

# Suffixes that mark a mere copy of a function. Others (.resume, .cold) make one of their own.
_COPY = re.compile(
    r"""\.(?: llvm | __uniq | isra | part | constprop | specialized | lto_priv | localalias | \d+
          # The versions of target_clones, each for one kind of processor.
          | default | _M\w+ | (?: arch[_=] | avx | amx | s?sse | bmi | fma | x86[-_]64 ) [\w-]*
          | (?: popcnt | aes | v?pclmul(?:qdq)? | mmx | xop | gfni | cmov | f16c | lzcnt | movbe
              | sha | adx | vaes ) (?:_\w+)?
        )(?=\.|$)""",
    re.VERBOSE,
)
# A module's procedure, as gfortran and flang write it.
_FORTRAN = re.compile(
    r"__([a-z][a-z\d_]*)(?:\.[a-z\d_]+)?_MOD_([a-z_]\w*)(\..*)?"
    r"|_QM([a-z\d_]+)(?:[SF][a-z\d_]+)*P([a-z\d_]+)(\..*)?"
)
# A function that the toolchain names after another, whose name may be mangled.
NAMING_PREFIX = r"(?:_GLOBAL__(?:sub_)?[ID]_(?:\d+_)*|__wrap_|__GI_)"
_NAMED_AFTER = re.compile(rf"({NAMING_PREFIX})(_Z.*)")
_VECTOR_VARIANT = re.compile(r"_ZGV[a-z][MN](?:\d+|x)[a-zA-Z\d]*_(.+)")
_TRANSACTION_CLONE = re.compile(r"_ZGT[tn](.+)")
_ROLE = re.compile(r" \[(?:thunk|initialization|wrapper|simd|transaction)\]$")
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
_DEEPEST, _MOST_TRIES = 4, 64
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


def _demangled(symbol: str) -> str | None:
    try:
        signature: str | None = pycxxfilt.demangle(symbol)
    except ValueError:
        return None
    return signature


def _conversion(symbol: str) -> str | None:
    """The demangler fails on some conversions to a template, but reads that type as a parameter."""
    parts = re.fullmatch(r"(_ZN.*?)cv(.+?)(?:B5cxx11)?Ev", symbol)
    stand_in = _demangled(f"{parts[1]}2cvE{parts[2]}") if parts else None
    found = re.fullmatch(r"(.*?)::cv\((.*)\)([^()]*)", stand_in or "")
    return f"{found[1]}::operator {found[2]}(){found[3]}" if found else None


def _generic_lambda(symbol: str) -> str | None:
    """It also fails on the parameters of these, so it is given the name with `...` for them."""
    call = symbol.rfind("clI") if symbol.startswith("_ZZ") else -1
    ends = [found.end() for found in re.finditer("(?<=E)E", symbol) if found.start() > call >= 0]
    return next(
        filter(None, (_demangled(f"{symbol[:end]}Daz") for end in ends[:_MOST_TRIES])), None
    )


def _in_role(name: Name, role: str) -> Name:
    return Name(name.short + role, name.qualified + role, name.parameters, name.signature + role)


def read_name(text: str) -> Name:
    """A signature, or a name as deepprof shows it: `Box::put [thunk]`."""
    role = _ROLE.search(text)
    return (
        _in_role(split_signature(text[: role.start()]), role[0]) if role else split_signature(text)
    )


def _derived(symbol: str, depth: int) -> Name | None:
    if fortran := _FORTRAN.fullmatch(symbol):
        module, procedure, suffix = fortran.groups("")[:3] if fortran[1] else fortran.groups("")[3:]
        name = f"{module}::{procedure}{_COPY.sub('', suffix)}"
        return Name(name, name, "", f"{module}::{procedure}{suffix}")
    if after := _NAMED_AFTER.fullmatch(symbol):
        other = demangle(after[2], depth + 1)
        short, qualified = after[1] + other.short, after[1] + other.qualified
        return Name(short, qualified, other.parameters, qualified + other.parameters)
    if variant := _VECTOR_VARIANT.fullmatch(symbol):
        return _in_role(demangle(variant[1], depth + 1), " [simd]")
    if clone := _TRANSACTION_CLONE.fullmatch(symbol):
        return _in_role(demangle(f"_Z{clone[1]}", depth + 1), " [transaction]")
    return None


def demangle(symbol: str, depth: int = 0) -> Name:
    symbol = symbol.partition("@")[0] or symbol  # its version
    if depth < _DEEPEST and (derived := _derived(symbol, depth)):
        return derived
    if path := rust_signature(symbol):
        return Name(without_arguments(by_type(path)) or path, by_type(path), "", path)
    # Anything else is a C name, even if it reads as a mangled type: `f` is not `float`.
    mangled = symbol.startswith("_Z")
    stem, dot, suffix = [*_SUFFIX.split(symbol, 1), "", ""][:3]
    ending = _COPY.sub("", dot + suffix)
    signature = (
        (_demangled(stem) or _conversion(stem) or _generic_lambda(stem)) if mangled else None
    )
    if signature is None:
        name = symbol if stem.startswith("_GLOBAL_") or not stem else stem + ending
        return Name(name, name, "", symbol)
    if special := _SPECIAL.match(signature):
        ending += f" [{special[1] or special[2]}]"
    short, qualified, parameters, _ = split_signature(signature[special.end() if special else 0 :])
    whole = f"{signature} ({dot}{suffix})" if dot else signature
    return Name(short + ending, qualified + ending, parameters, whole)
