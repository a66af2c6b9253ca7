"""What `explain` makes of the samples' tables, which are made up here."""

import io
from dataclasses import replace

import numpy as np
import orjson
import pytest
from planted_profiles import made_of

from deepprof.analysis.explain.causes import explain
from deepprof.analysis.explain.findings import Kind, Meanwhile, Verdict
from deepprof.analysis.inside import Inside
from deepprof.model import histogram
from deepprof.model.profile import (
    ALL_BANDS,
    BUCKET,
    LAYOUTS,
    Costs,
    InsideKind,
    Pruning,
    table,
)
from deepprof.model.texts import stack_text, text_id
from deepprof.report.explain import show_explanation
from deepprof.report.screen import Screen

US, MS, S = 10**3, 10**6, 10**9
LIBRARY, INLINED = InsideKind.LIBRARY, InsideKind.INLINED
R, A, B = range(3)
USUAL = {"r": (1, 10 * US), "r;a": (1, 40 * US), "r;b": (1, 50 * US)}


def band(ns):
    return histogram.bucket_of(ns) // histogram.BAND_BUCKETS


TYPICAL, SLOW = band(100 * US), band(10_100 * US)


def having(profile, **added):
    """Adds rows to the tables. A string stands for its text, with `;` between frames."""
    texts, tables = set(profile.texts), {}

    def number(value):
        if not isinstance(value, str):
            return value
        texts.add(text := stack_text(value.split(";")))
        return text_id(text)

    for name, rows in added.items():
        new = np.array([tuple(map(number, row)) for row in rows], LAYOUTS[name])
        tables[name] = np.concatenate([getattr(profile.tables, name), new])
    run = replace(profile.run, duration_ns=10 * S, cpu_ns=0, waits_seen=1.0, costs=Costs())
    return replace(profile, run=run, texts=sorted(texts), tables=replace(profile.tables, **tables))


def shown(profile):
    stream = io.TextIOWrapper(io.BytesIO(), "utf-8")
    show_explanation(Screen(stream), explain(profile))
    stream.seek(0)
    return stream.read()


def slow_in_b():
    """A hundred invocations take 10 ms more there: a second in all, of a run of ten."""
    return made_of((9900, USUAL), (100, USUAL | {"r;b": (1, 10_050 * US)}))


def test_a_wait_is_named_by_its_library_function():
    inside = [(B, where, LIBRARY, "fdatasync", 0, S) for where in (SLOW, ALL_BANDS)]
    [cause] = explain(having(slow_in_b(), inside=inside, waits=[(B, SLOW, S, 0)])).causes
    assert cause.inside == [Inside("fdatasync", "library", 10 * MS)]
    assert cause.detail.endswith("; 100% of it blocked in fdatasync")


def test_only_the_excess_is_divided():
    inside = [
        (B, TYPICAL, INLINED, "hash", 9900 * 50 * US, 0),
        (B, SLOW, INLINED, "hash", 100 * 2050 * US, 0),
        (B, SLOW, LIBRARY, "memcpy", 100 * 7 * MS, 0),
        (A, SLOW, LIBRARY, "memcpy", 100 * 40 * US, 0),
    ]
    [cause] = explain(having(slow_in_b(), inside=inside)).causes
    assert cause.inside == [Inside("memcpy", "library", 7 * MS), Inside("hash", "inlined", 2 * MS)]
    assert cause.detail.endswith("; 70% of it in memcpy; 20% of it in hash")


def test_short_bands_share_the_whole_runs_row_by_their_self_time():
    profile = made_of((9900, USUAL), (100, USUAL | {"r;b": (1, 250 * US)}))
    half = (9900 * 50 + 100 * 250) * US // 2
    [cause] = explain(having(profile, inside=[(B, ALL_BANDS, LIBRARY, "memcpy", half, 0)])).causes
    assert cause.inside == [Inside("memcpy", "library", 100 * US)]


def test_a_long_band_without_rows_was_in_its_own_code():
    inside = [(B, ALL_BANDS, LIBRARY, "memcpy", 9900 * 50 * US, 0)]
    [cause] = explain(having(slow_in_b(), inside=inside)).causes
    assert cause.inside == []


def test_a_caller_and_its_callee_each_keep_their_own():
    profile = made_of((9900, USUAL), (100, USUAL | {"r": (1, 6010 * US), "r;b": (1, 4050 * US)}))
    inside = [(R, SLOW, LIBRARY, "memset", 600 * MS, 0), (B, SLOW, LIBRARY, "memcpy", 400 * MS, 0)]
    found = explain(having(profile, inside=inside)).causes
    assert [[one.name for one in cause.inside] for cause in found] == [["memset"], ["memcpy"]]


def waiting(*stacks, node=B, profile=None):
    """Each is a thread, its stack, and how long it ran during the waits and in the whole run."""
    rows = [(node, SLOW, stack, thread, ns) for thread, stack, ns, _ in stacks]
    rows += [(R, ALL_BANDS, stack, thread, ns) for thread, stack, _, ns in stacks]
    return having(profile or slow_in_b(), waits=[(B, SLOW, S, 0)], meanwhile=rows)


def meanwhile(profile):
    return explain(profile).causes[0].meanwhile


def test_what_ran_only_during_the_waits_is_named():
    profile = waiting(
        ("pool", "work;shard;scan", 50 * MS, 9 * S),
        ("pool", "work;shard;rehash;move", 500 * MS, 500 * MS),
        ("pool", "work;shard;rehash;hash", 400 * MS, 400 * MS),
        ("busy", "spin", S, 10 * S),
    )
    assert meanwhile(profile) == [Meanwhile("work;shard;rehash", "pool", 0.9)]
    text = shown(profile)
    assert "for 90% of the wait, thread 'pool' ran work > shard > rehash" in text
    assert "a coincidence in time, not proof" in text


def test_a_path_begins_where_the_threads_own_code_does():
    stack = "libc.so.6+0x109001;start_thread;libstdc++.so.6+0xd4490;work;rehash"
    assert meanwhile(waiting(("pool", stack, S, S))) == [Meanwhile("work;rehash", "pool", 1.0)]


def test_a_thread_that_was_mostly_preempted_is_named():
    profile = waiting(("pool", "work;rehash", 80 * MS, 80 * MS))
    assert meanwhile(profile) == [Meanwhile("work;rehash", "pool", 0.08)]


def test_the_same_wait_in_invocations_that_are_not_quite_slow_is_not_otherwise():
    kinds = [(n, USUAL | {"r;b": (1, ns)}) for n, ns in ((100, 10_050 * US), (1000, 5 * MS))]
    profile = waiting(("pool", "rehash", S, 6 * S), profile=made_of((8900, USUAL), *kinds))
    less = band(5050 * US)
    rows = {"waits": [(B, less, 5 * S, 0)], "meanwhile": [(B, less, "rehash", "pool", 5 * S)]}
    assert meanwhile(having(profile, **rows)) == [Meanwhile("rehash", "pool", 1.0)]


def test_work_that_moves_between_threads_is_one_stack():
    turns = [(f"pool-{n}", "work;rehash", n * 10 * MS, n * 10 * MS) for n in range(6, 15)]
    assert meanwhile(waiting(*turns)) == [Meanwhile("work;rehash", "pool-14", 0.9)]


def test_a_thread_that_is_often_busy_is_named_only_if_cpus_were_free():
    """Else it may always be busy, and get the whole of a CPU only while the root waits."""
    longer = made_of((39_600, USUAL), (100, USUAL | {"r;b": (1, 10_050 * US)}))
    profile = waiting(("background", "compact", S, 6 * S), profile=longer)
    assert meanwhile(profile) == [Meanwhile("compact", "background", 1.0)]
    assert meanwhile(having(profile, waits=[(A, TYPICAL, 0, S)])) == []


def test_a_busy_thread_is_not_named_for_the_time_without_samples():
    profile = waiting(("busy", "spin", S, 3 * S))
    assert meanwhile(replace(profile, run=replace(profile.run, cpu_ns=10 * S))) == []


def test_a_thread_that_is_always_busy_is_not_named():
    profile = waiting(("busy", "main;spin", S, 10 * S))
    assert meanwhile(profile) == []
    assert "meanwhile" not in shown(profile)


def test_waits_that_overlap_can_outlast_the_run():
    profile = waiting(("holder", "hold", S, 100 * MS), ("busy", "spin", S, 400 * MS))
    profile = replace(profile, run=replace(profile.run, duration_ns=400 * MS))
    assert meanwhile(profile) == [Meanwhile("hold", "holder", 1.0)]


def test_a_callers_rows_count_only_for_a_call_that_was_not_always_timed():
    profile = waiting(("holder", "hold", S, S), node=R)
    assert meanwhile(profile) == []
    profile.tables.nodes["untimed"][B] = 5000
    assert meanwhile(profile) == [Meanwhile("hold", "holder", 1.0)]


def test_a_cause_that_mostly_runs_has_nothing_meanwhile():
    profile = waiting(("holder", "hold", 300 * MS, 300 * MS))
    profile.tables.waits["blocked_ns"] = 300 * MS
    assert meanwhile(profile) == []


def test_names_stay_text():
    profile = waiting(("\x1b[2J", "(anonymous namespace)::hold\x1b[1m", S, S))
    assert "\x1b" not in shown(profile)
    [other] = orjson.loads(orjson.dumps(explain(profile)))["causes"][0]["meanwhile"]
    assert other == {"path": "hold\x1b[1m", "thread_name": "\x1b[2J", "share": 1}


def root_alone(*stacks, slow_ns=10_100 * US, **rows):
    """As with --depth 0. The stacks are those of the slow invocations."""
    profile = made_of((9900, {"r": (1, 100 * US)}), (100, {"r": (1, slow_ns)}))
    untraced = [(R, TYPICAL, "a", 990 * MS, 0), (R, band(slow_ns), "a", 10 * MS, 0)]
    untraced += [(R, band(slow_ns), *stack) for stack in stacks]
    profile = having(profile, untraced=untraced, **rows)
    return replace(profile, run=replace(profile.run, pruning=Pruning(0, [], [], ["r"])))


def test_samples_find_a_cause_under_a_root_alone():
    profile = root_alone(("b;load;read", 600 * MS, 0), ("b;load;sort", 400 * MS, 0))
    [root] = explain(profile).roots
    [cause] = root.causes
    assert (cause.path, cause.node, cause.kind) == ("r;b;load", R, Kind.LONGER)
    assert (cause.excess_ns, cause.slow_calls, cause.typical_calls) == (10 * MS, None, None)
    assert "60% of it under read; 40% of it under sort" in cause.detail
    assert root.untraced == 10_000
    assert "no counts" in shown(profile)


def test_an_untraced_wait_has_its_library_function_and_what_ran_meanwhile():
    profile = root_alone(
        ("b;pthread_mutex_lock", 0, S),
        waits=[(R, SLOW, S, 0)],
        inside=[(R, ALL_BANDS, LIBRARY, "pthread_mutex_lock", 0, S)],
        meanwhile=[(R, where, "hold", "holder", S) for where in (SLOW, ALL_BANDS)],
    )
    [cause] = explain(profile).causes
    assert (cause.path, cause.blocked_ns) == ("r;b", 10 * MS)
    assert cause.inside == [Inside("pthread_mutex_lock", "library", 10 * MS)]
    assert cause.meanwhile == [Meanwhile("hold", "holder", 1.0)]


def test_time_without_samples_is_blamed_on_no_function():
    [root] = explain(root_alone(("b", 200 * MS, 0))).roots
    assert [(cause.path, cause.share) for cause in root.causes] == [("r;b", pytest.approx(0.2))]
    assert root.unsampled_share == pytest.approx(0.8)
    [root] = explain(root_alone(("b", 200 * MS, 0), waits=[(R, SLOW, 0, 800 * MS)])).roots
    assert [cause.path for cause in root.causes] == ["r;b"]
    assert (root.preempted_share, root.unsampled_share) == (pytest.approx(0.8), 0)


def test_samples_are_not_trusted_with_a_short_tail():
    [root] = explain(root_alone(("b", 20 * MS, 0), slow_ns=300 * US)).roots
    assert ([cause.path for cause in root.causes], root.untraced) == (["r"], 0)
    assert "too little for the samples" in root.notes[0]


def partly_recorded(*kinds):
    """As with --sample: 9,000 invocations are untraced, and 90 of those slow."""
    buckets = [histogram.bucket_of(ns) for ns in (100 * US, 10_100 * US)]
    profile = made_of(*kinds)
    rows = np.concatenate(
        [profile.tables.histogram, table(BUCKET, bucket=buckets, count=[8910, 90])]
    )
    untraced = [(R, TYPICAL, "b", 891 * MS, 0), (R, SLOW, "b;load", 900 * MS, 0)]
    profile = replace(profile, tables=replace(profile.tables, histogram=rows))
    return having(profile, untraced=untraced)


def test_a_cause_that_no_recorded_invocation_had_is_found():
    profile = partly_recorded((50, USUAL))
    [root] = explain(profile).roots
    assert (root.verdict, root.slow.invocations, root.untraced) == (Verdict.EXPLAINED, 90, 9000)
    assert [(c.path, c.node, c.slow_calls) for c in root.causes] == [("r;b;load", B, None)]
    assert sum(group.invocations for group in root.bands) == 50
    assert "r: 9,050 invocations" in shown(profile)


def test_recorded_slow_invocations_lend_their_counts():
    profile = partly_recorded((990, USUAL), (10, USUAL | {"r;b;load": (1, 10 * MS)}))
    [root] = explain(profile).roots
    [cause] = root.causes
    assert (cause.path, cause.kind, cause.slow_calls) == ("r;b;load", Kind.ONLY_WHEN_SLOW, 1)
    assert (root.slow.invocations, cause.excess_ns) == (100, pytest.approx(10 * MS, rel=0.01))


def test_invocations_that_hooks_made_long_are_not_taken_for_slow_untraced_ones():
    profile = partly_recorded((1000, USUAL | {"r;a": (1, 10_040 * US)}))
    profile.tables.cells["overhead_ns"][[R, A]] = 10 * S
    [root] = explain(profile).roots
    assert (root.slow.invocations, [cause.path for cause in root.causes]) == (90, ["r;b;load"])
