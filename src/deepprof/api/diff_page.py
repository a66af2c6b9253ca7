"""Writing the page of a comparison, in the words that the terminal uses."""

from deepprof.analysis.diff.comparison import Comparison
from deepprof.errors import DeepprofError
from deepprof.export.html.diff import Sentences, write
from deepprof.model import atomic
from deepprof.report.diff import headline, notes_of


def write_diff_page(
    comparison: Comparison, path: str, fail_above: float | None, fail_calls_above: float | None
) -> None:
    diff = comparison.diff
    failures = diff.failures(fail_above) if fail_above else []
    doubts = diff.doubts(fail_above) if fail_above else []
    if fail_calls_above is not None:
        failures += diff.call_failures(fail_calls_above)
    sentences = Sentences([headline(root) for root in diff.roots], failures, doubts, notes_of(diff))
    try:
        with atomic.replacing(path) as stream:
            write(comparison, sentences, stream)
    except DeepprofError as error:
        # Its next step names -o, which diff does not have.
        cause = str(error).rsplit("\n", 1)[0]
        raise DeepprofError(cause, "give --html a file in a folder that you can write") from error
