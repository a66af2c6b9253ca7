"""What to record, and the limits that recording keeps to."""

from dataclasses import dataclass, field

from deepprof.model.profile import Keep


@dataclass(frozen=True)
class Limits:
    """docs/limits.md says what happens past each."""

    depth: int = 250_000
    paths: int = 4_000_000
    """On one thread."""
    memory: int = 4 << 30
    """Bytes shared with the program."""
    timeline_calls: int = 65_536
    timeline_memory: int = 256 << 20


@dataclass(frozen=True)
class Options:
    roots: list[str]
    output: str
    excludes: list[str] = field(default_factory=list)
    depth: int | None = None
    linger_ns: int = 100_000_000
    adaptive: bool = True
    sample: float = 1.0
    """The share of invocations to record."""
    max_overhead: float | None = None
    """A share of the wall time."""
    keep: Keep = field(default_factory=Keep)
    follow_children: bool = True
    limits: Limits = field(default_factory=Limits)
    count: int | None = None
    """No invocation after this many is counted."""
    tag: str | None = None
    """A glob. Invocations that begin with no tag, or another, are not counted."""
    coverage: bool = False
    patch_all: bool = False
    """Otherwise only the sleds that the roots can reach are switched on."""
    modules: list[str] = field(default_factory=list)
    """Globs. These get probes, whether a root needs any or not."""
    library_calls: bool = False
    by: str | None = None
    captures: list[str] = field(default_factory=list)
    """Expressions, as is `by`."""
    follow_threads: bool = False

    @property
    def times_roots_alone(self) -> bool:
        """Whether any invocation may run with only the root's sleds on."""
        return self.depth == 0 or self.sample < 1 or self.max_overhead is not None
