"""What an expression says, such as `c->argv[0]->ptr:str`."""

import re
from typing import NamedTuple

from deepprof.errors import DeepprofError

RETURN = "return"
FORMATS = ("str", "hex", "int")
_NAME = r"[^\W\d]\w*"
_STEP = re.compile(r"\s*(?:(?:->|\.)\s*(\w+)|\[\s*(\d{1,6})\s*\])")
SYNTAX = re.compile(rf"(\*?)\s*({_NAME})((?:{_STEP.pattern})*)(?:\s*:\s*(?P<format>{_NAME}))?")


class Expression(NamedTuple):
    text: str
    name: str
    steps: tuple[str | int, ...]
    """Fields and indices."""
    format: str

    @property
    def at_exit(self) -> bool:
        return self.name == RETURN


def parse_expression(text: str) -> Expression:
    if not (found := SYNTAX.fullmatch(text := text.strip())):
        raise DeepprofError(
            f"'{text}' is not an expression",
            "write a parameter with any fields, as c->cmd->name; or arg0, arg1:str or return",
        )
    if (format := (found["format"] or "").lower()) not in ("", *FORMATS):
        raise DeepprofError(f"'{text}' has no format that is known", "write :str, :hex or :int")
    steps = [field or int(index) for field, index in _STEP.findall(found[3])]
    name = RETURN if found[2].lower() == RETURN else found[2]
    return Expression(text, name, (*steps, *[0] * len(found[1])), format)
