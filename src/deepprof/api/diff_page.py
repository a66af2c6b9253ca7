"""Writing the page of a comparison, in the words that the terminal uses."""

from deepprof.analysis.diff.comparison import Comparison
from deepprof.export.html.diff import Sentences, write
from deepprof.model import atomic
from deepprof.report.diff import headline, notes_of


def write_diff_page(
    comparison: Comparison, path: str, fail_above: float | None, fail_calls_above: float | None
) -> None:
    diff = comparison.diff
    failures, doubts = diff.gate(fail_above, fail_calls_above)
    sentences = Sentences([headline(root) for root in diff.roots], failures, doubts, notes_of(diff))
    with atomic.replacing(path, option="--html") as stream:
        write(comparison, sentences, stream)
