"""What a chrome trace shows on a thread beside its calls: hits, and the program's own events."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from deepprof.analysis import payloads
from deepprof.model.instrumentation import Hit, Instrumentation
from deepprof.model.profile import EventKind, payload_of


class Annotation(NamedTuple):
    start: int
    end: int | None
    """None for an instant."""
    name: str
    category: str
    arguments: dict[str, Any]


def of_event(event: np.void, function: str, origin: int) -> Annotation:
    arguments: dict[str, Any] = {"function": function, "kind": payloads.KINDS[event["kind"]]}
    if event["kind"] == EventKind.ARGUMENT:
        arguments["argument"] = f"{payloads.unsigned(event):#x}"  # a double would round it
    else:
        arguments |= {"size": int(event["size"]), "hex": payload_of(event).hex()}
    if event["kind"] == EventKind.TYPED:
        arguments["type"] = int(event["value"])
    return Annotation(
        origin + int(event["start_ns"]), None, payloads.label_of(event), "event", arguments
    )


def _of_hit(held: Instrumentation, hit: Hit, origin: int) -> Annotation:
    point, stack, at = held.points[hit.point], held.stacks[hit.stack], origin + hit.time_ns
    frames = zip(stack.symbols, stack.lines + [""] * len(stack.symbols), strict=False)
    arguments: dict[str, Any] = {"point": point.id, "function": point.symbol}
    arguments["stack"] = [f"{name} at {line}" if line else name for name, line in frames]
    if hit.query_id:
        arguments["query_id"] = hit.query_id
    if hit.cpu >= 0:
        arguments["cpu"] = hit.cpu
    if hit.at_exit and hit.duration_ns >= 0:
        arguments["duration_ns"] = hit.duration_ns
        return Annotation(max(at - hit.duration_ns, 0), at, point.symbol, point.handler, arguments)
    arguments["entry_type"] = "Exit" if hit.at_exit else "Entry"
    said = hit.message or " ".join(point.arguments)
    name = {"log": said, "sleep": f"sleep {said} s", "return": f"return {said}"}.get(
        point.handler
    ) or point.symbol
    return Annotation(at, None, name, point.handler, arguments)


def of_hits(held: Instrumentation, hits: Iterable[Hit], origin: int) -> Iterator[Annotation]:
    """`hits` are one thread's, in order. A PROFILE hit without its other end is an instant."""
    entered = defaultdict[int, list[Hit]](list)
    for hit in hits:
        entries = entered[hit.point]
        if held.points[hit.point].handler == "profile" and not hit.at_exit:
            entries.append(hit)
            continue
        if hit.duration_ns >= 0 and entries:
            began = hit.time_ns - hit.duration_ns
            # Those after its own were left without an exit, as by an exception.
            while entries[1:2] and began - entries[-2].time_ns < entries[-1].time_ns - began:
                yield _of_hit(held, entries.pop(), origin)
            entries.pop()
        yield _of_hit(held, hit, origin)
    yield from (_of_hit(held, hit, origin) for entries in entered.values() for hit in entries)
