"""The coverage of many runs as one."""

from collections import Counter
from collections.abc import Iterator, Sequence

from deepprof.analysis.builds import Build, builds_of, holding, summed
from deepprof.analysis.merge import run_records
from deepprof.analysis.merge.warnings import Warnings
from deepprof.errors import DeepprofError
from deepprof.model import file
from deepprof.model.profile import Profile, Run, Tables


def merge_coverage(paths: Sequence[str]) -> Profile:
    warnings, runs, with_counts = Warnings(), list[Run](), list[bool]()

    def read() -> Iterator[Build]:
        for path in paths:
            profile = file.load(path)
            if not profile.coverage:
                raise DeepprofError(
                    f"{path} holds call trees, and others coverage", "merge each kind apart"
                )
            runs.extend(run_records.runs_of(profile))
            warnings.add(profile.warnings, len(run_records.runs_of(profile)))
            with_counts.append(profile.coverage.counts)
            yield from builds_of(profile)

    builds = summed(read())
    runs.sort(key=run_records.identity)
    repeated = sum(n > 1 for n in Counter(map(run_records.identity, runs)).values())
    merged = Profile(
        run=run_records.combined(runs, []),
        modules=[],
        functions=[],
        roots=[],
        processes=[],
        warnings=warnings.merged(repeated, 0),
        tables=Tables(),
        parts=runs,
    )
    return holding(merged, builds, all(with_counts))
