"""The layout of the tests themselves."""

import ast

from harness import TESTS


def imported_names(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and node.module:
            yield from node.module.split(".")
        if isinstance(node, ast.Import | ast.ImportFrom):
            yield from (part for alias in node.names for part in alias.name.split("."))


def test_no_file_imports_a_test_file():
    """What two of them share belongs in support/."""
    test_files = {path.stem for path in TESTS.rglob("test_*.py")}
    assert "test_layout" in test_files
    imports = [(path, name) for path in TESTS.rglob("*.py") for name in imported_names(path)]
    assert [(path, name) for path, name in imports if name in test_files] == []
