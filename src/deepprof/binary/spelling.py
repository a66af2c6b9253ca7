"""Comparing names and parameters as people write them with what the demangler writes."""

import re

_ALIASES = {
    "string": "basic_string<char>",
    "string_view": "basic_string_view<char>",
    "size_t": "unsigned long",
    "ssize_t": "long",
    "uint8_t": "unsigned char",
    "uint16_t": "unsigned short",
    "uint32_t": "unsigned",
    "uint64_t": "unsigned long",
    "int16_t": "short",
    "int32_t": "int",
    "int64_t": "long",
}
_DEFAULT_ARGUMENT = re.compile(
    r",\s*std::(?:\w+::)?(?:allocator|char_traits|less|hash|equal_to|default_delete)<"
)
_TYPE_WORDS = {"const", "volatile", "unsigned", "char", "short", "int", "long", "double"}


def split_outside_brackets(text: str, separator: str) -> list[str]:
    parts, depth, start = [], 0, 0
    for found in re.finditer(rf"operator\W+$|->|[<(\[>)\]]|{separator}", text):
        if found[0] == separator and not depth:
            parts.append(text[start : found.start()])
            start = found.end()
        depth += (found[0] in "<([") - (found[0] in ">)]")
    return [*parts, text[start:]]


def without_defaults(text: str) -> str:
    while found := _DEFAULT_ARGUMENT.search(text):
        end, depth = found.end(), 1
        while depth and end < len(text):
            depth += (text[end] == "<") - (text[end] == ">")
            end += 1
        text = text[: found.start()] + text[end:]
    return text


def type_words(text: str) -> list[str]:
    """The same however a type is qualified or abbreviated, and wherever its `const` stands."""
    text = re.sub(r"(\(anonymous namespace\)|\w*)::", "", without_defaults(text))
    text = re.sub(r"\w+", lambda word: _ALIASES.get(word[0], word[0]), text)
    text = re.sub(r"\b(unsigned|long|short)\s+int\b", r"\1", text)
    words = re.findall(r"\w+|\S", re.sub(r"\b(struct|class|enum)\b", "", text))
    return sorted(words, key=lambda word: word != "const")


def _same_parameter(written: str, real: str) -> bool:
    words, wanted = type_words(written), type_words(real)
    named = bool(words) and words[-1].isidentifier() and words[-1] not in _TYPE_WORDS
    return words == wanted or (named and words[:-1] == wanted)


def _parts(parameters: str) -> tuple[list[str], str]:
    inside, _, qualifiers = parameters.removeprefix("(").rpartition(")")
    listed = [] if inside.strip() in ("", "void") else split_outside_brackets(inside, ",")
    return listed, "".join(qualifiers.split())


def same_parameters(written: str, real: str) -> bool:
    """Qualifiers such as `const` count only if they were written."""
    (ours, our_qualifiers), (theirs, their_qualifiers) = _parts(written), _parts(real)
    return (
        our_qualifiers in ("", their_qualifiers)
        and len(ours) == len(theirs)
        and all(map(_same_parameter, ours, theirs))
    )


def same_qualifiers(written: str, real: str) -> bool:
    return _parts(written)[1] == _parts(real)[1]


def same_scope(written: str, real: str) -> bool:
    """One part of a qualified name. Template arguments count only if they were written."""
    if written.startswith("operator"):
        return type_words(written) == type_words(real)
    name, bracket, arguments = written.partition("<")
    own_name, _, own_arguments = real.partition("<")
    return name.strip() == own_name and (
        not bracket or type_words(arguments) == type_words(own_arguments)
    )
