"""Opening profiles, and asking them questions."""

import importlib
import io
import os
from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Any, BinaryIO

from deepprof.analysis.coverage.summary import FunctionCoverage, functions_of
from deepprof.analysis.explain.causes import explain
from deepprof.analysis.explain.findings import Explanation
from deepprof.analysis.requests import with_key
from deepprof.api import formats, views
from deepprof.errors import DeepprofError
from deepprof.model import atomic, correction, file
from deepprof.model import profile as model

if TYPE_CHECKING:
    from deepprof.analysis.coverage.diff import CoverageDiff
    from deepprof.analysis.diff.comparison import Diff

Path = str | os.PathLike[str]


class Profile:
    """Every method raises DeepprofError for bad input."""

    def __init__(self, data: model.Profile, path: str = "") -> None:
        self.data = data
        """The file's own tables, which model/profile.py describes."""
        self.path = path
        self._forest = views.Forest(data)

    def __repr__(self) -> str:
        return f"Profile({self.path!r}, roots={[root.name for root in self.roots]})"

    @property
    def warnings(self) -> list[str]:
        return self.data.warnings

    @cached_property
    def roots(self) -> list[views.Root]:
        """The one that took most time first."""
        return views.roots(self._forest)

    @property
    def tree(self) -> views.Node:
        """That of the root that took most time."""
        if not self.roots or self.roots[0].tree is None:
            raise DeepprofError("the profile holds no calls", "its warnings say why")
        return self.roots[0].tree

    @cached_property
    def timelines(self) -> list[views.Timeline]:
        """The slowest first."""
        return views.timelines(self._forest)

    @cached_property
    def coverage(self) -> list[FunctionCoverage]:
        """Each function of a coverage profile."""
        return functions_of(self.data)

    @property
    def main_table(self) -> str:
        """The one that a Parquet stream holds unless another is named."""
        return "coverage" if self.data.coverage else "nodes"

    def raw(self) -> "Profile":
        """The same, with the hooks' own cost left in its times."""
        return Profile(correction.uncorrected(self.data), self.path)

    def key(self, key: str | None) -> "Profile":
        """Only the invocations that had this value of --by; all of them for None."""
        return self if key is None else Profile(with_key(self.data, str(key)), self.path)

    def explain(self, slow: str = "p99") -> Explanation:
        """`slow` is a percentile, or a duration such as "5ms"."""
        if self.data.coverage:
            raise DeepprofError("coverage has no times to explain", "record with deepprof run")
        return explain(self.data, str(slow))

    def diff(self, new: "Profile | Path") -> "Diff":
        """What changed from this profile to `new`."""
        return diff([self], [new])

    def diff_coverage(self, new: "Profile | Path") -> "CoverageDiff":
        """Which functions ran in `new` and not here, and the other way round."""
        from deepprof.analysis.coverage.diff import diff_coverage

        return diff_coverage(self.data, (new if isinstance(new, Profile) else load(new)).data)

    def save(self, path: Path) -> None:
        file.save(self.data, os.fspath(path))

    def export(
        self, format: str, output: Path | BinaryIO, *, value: str = "time", table: str | None = None
    ) -> None:
        """`value` is for the folded format. Parquet makes a folder, unless `table` names one."""
        if format not in formats.SUFFIXES:
            raise DeepprofError(f"no format is called '{format}'", ", ".join(formats.SUFFIXES))
        if value not in formats.VALUES or (value != "time" and format != "folded"):
            raise DeepprofError(
                f"{format} cannot count by '{value}'", "folded counts time or calls"
            )
        if table is not None and format != "parquet":
            raise DeepprofError(f"{format} has no tables", "only parquet takes a table")
        if self.data.coverage and format not in formats.FOR_COVERAGE:
            raise DeepprofError(
                f"{format} is for call trees, and the profile holds coverage",
                f"export it as one of: {', '.join(formats.FOR_COVERAGE)}",
            )
        module = importlib.import_module(f"deepprof.export.{format}")
        options = {"folded": [value], "parquet": [table or self.main_table]}.get(format, [])
        if isinstance(output, io.TextIOBase):
            raise DeepprofError("an export is bytes", "give a path, or a stream opened with 'wb'")
        if not isinstance(output, str | os.PathLike):
            module.write(self.data, output, *options)
            return
        path = os.fspath(output)
        if os.path.exists(path) and os.path.exists(self.path) and os.path.samefile(path, self.path):
            raise DeepprofError(f"{path} is the profile itself", "give -o another name")
        if format == "parquet" and table is None:
            module.write_folder(self.data, path)
            return
        with atomic.replacing(path) as stream:
            module.write(self.data, stream, *options)


def _text_of(path: object) -> str:
    if not isinstance(path, str | os.PathLike):
        raise DeepprofError(f"a {type(path).__name__} is not a path", "give a profile's file name")
    return os.fsdecode(path)


def load(path: Path) -> Profile:
    return Profile(file.load(_text_of(path)), _text_of(path))


def merge(paths: Iterable[Path]) -> Profile:
    """The files are read one at a time, and their order does not matter."""
    from deepprof.analysis.merge.profiles import merge_files

    several = [paths] if isinstance(paths, str | os.PathLike) else paths
    return Profile(merge_files([_text_of(path) for path in several]))


def sql(query: str, *profiles: Profile | Path) -> list[dict[str, Any]]:
    """The rows of a query over the tables of all these profiles."""
    from deepprof.analysis.sql.query import run_query

    opened = (item if isinstance(item, Profile) else load(item) for item in profiles)
    return run_query(query, ((profile.path, profile.data) for profile in opened)).records()


def diff(
    old: Iterable[Profile | Path],
    new: Iterable[Profile | Path],
    *,
    html: Path | None = None,
    fail_above: float | None = None,
    fail_calls_above: float | None = None,
) -> "Diff":
    """What changed from some runs to others. With several a side, noise is measured.

    The page `html` also shows what fails the two limits, which are shares: 0.1 is 10%.
    """
    from deepprof.analysis.diff.comparison import compare

    sides = [
        [(item if isinstance(item, Profile) else load(item)).data for item in items]
        for side in (old, new)
        for items in ([side] if isinstance(side, Profile | str | os.PathLike) else side,)
    ]
    if any(profile.coverage for side in sides for profile in side):
        raise DeepprofError("coverage has no times to compare", "use diff_coverage")
    comparison = compare(*sides)
    if html is not None:
        from deepprof.api.diff_page import write_diff_page

        write_diff_page(comparison, _text_of(html), fail_above, fail_calls_above)
    return comparison.diff
