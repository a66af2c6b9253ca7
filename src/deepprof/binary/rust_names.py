"""Rust's symbols, in both of its schemes, as the paths that its source uses."""

import re

import pycxxfilt

_LEGACY = re.compile(r"_ZN(\d.*)17h[0-9a-f]{16}E(?:\.[\w.]*)?")
_LENGTH = re.compile(r"\d{1,6}")
_ESCAPES = {"SP": "@", "BP": "*", "RF": "&", "LT": "<", "GT": ">", "LP": "(", "RP": ")", "C": ","}
_ESCAPE = re.compile(rf"\$(?:u([0-9a-f]{{2,4}})|({'|'.join(_ESCAPES)}))\$")
_BRACKET = re.compile(r"->|[<>]")
_DEEPEST = 32


def _legacy_path(mangled: str) -> str | None:
    parts, at = [], 0
    while length := _LENGTH.match(mangled, at):
        at = length.end() + int(length[0])
        parts.append(re.sub(r"^_\$", "$", mangled[length.end() : at]).replace("..", "::"))
    path = _ESCAPE.sub(lambda m: chr(int(m[1], 16)) if m[1] else _ESCAPES[m[2]], "::".join(parts))
    fits = at == len(mangled) and path.isprintable()
    return path.replace(" .> ", " -> ").replace("{{", "{").replace("}}", "}") if fits else None


def _groups(path: str) -> list[tuple[int, int]]:
    """Where the outermost pairs of angle brackets begin and end."""
    groups, depth, start = [], 0, 0
    for found in _BRACKET.finditer(path):
        if found[0] == "<":
            start, depth = start if depth else found.start(), depth + 1
        elif found[0] == ">" and depth:
            depth -= 1
            groups += [(start, found.end())] * (not depth)
    return groups


def without_arguments(path: str) -> str:
    for start, end in reversed(_groups(path)):
        path = path[:start] + path[end:]
    return path


def _split_at(text: str, word: str) -> tuple[str, str]:
    """At the first one outside brackets."""
    groups = _groups(text)
    for found in re.finditer(word, text):
        if not any(start < found.start() < end for start, end in groups):
            return text[: found.start()], text[found.end() :]
    return text, ""


def by_type(path: str, depth: int = 0) -> str:
    """`<a::Cache<K> as Trait>::get::<V>` becomes `a::Cache<K>::get<V>`."""
    for start, end in reversed(_groups(path) if depth < _DEEPEST else []):
        inside = path[start + 1 : end - 1]
        if inside.startswith("impl "):
            trait, owner = _split_at(inside.removeprefix("impl "), " for ")
            return by_type((owner or trait) + path[end:], depth + 1)
        if not start:
            return by_type(_split_at(inside, " as ")[0] + path[end:], depth + 1)
    return path.replace("::<", "<")


def rust_signature(symbol: str) -> str | None:
    """None if it is not Rust's. Only a trait's method keeps the form with brackets first."""
    path = None
    if legacy := _LEGACY.fullmatch(symbol):
        path = _legacy_path(legacy[1])
    elif symbol.startswith("_R"):
        try:
            path = pycxxfilt.demangle(re.split(r"[.@]", symbol)[0])
        except ValueError:
            return None
    if path and path.startswith("<") and (groups := _groups(path)):
        owner, trait = _split_at(path[1 : groups[0][1] - 1], " as ")
        return path if trait else owner + path[groups[0][1] :]
    return path
