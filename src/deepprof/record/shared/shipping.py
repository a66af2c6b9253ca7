"""The native files that are installed with the package."""

from importlib import resources

from deepprof.errors import DeepprofError


def shipped(name: str) -> str:
    file = resources.files("deepprof.record") / name
    if not file.is_file():
        raise DeepprofError(
            f"this copy of deepprof lacks its {name}",
            "install it with pip, which builds the runtime",
        )
    return str(file)
