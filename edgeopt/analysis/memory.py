"""Which parameters stay in the device's cache, and which cross the link on every run."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from math import ceil
from typing import Literal

from edgeopt.ir.node import Node
from edgeopt.ir.ops.spatial import has_constant_first
from edgeopt.ir.ops.table import WEIGHTED
from edgeopt.targets.compiler import CompiledModel, Parameters
from edgeopt.targets.target import KIB, Capacity, Stored

Fit = Literal["yes", "no", "borderline"]

# The constants of element-wise ops make many models stream this much, whatever room is left.
SLIGHT_STREAMING = 64 * KIB
USUAL_STREAMING = 128 * KIB


@dataclass(frozen=True)
class Memory:
    payload_bytes: int  # cached and streamed parameters, as the compiled file holds them
    on_chip_bytes: int  # the cache used, as the compiler prints it
    streamed_bytes: int
    needed_bytes: int  # the cache that it would take to hold everything that can be held
    padding_bytes: int  # the part of that which is not weights or biases
    capacity_bytes: tuple[int, int]
    fit: Fit
    segments: int  # how many devices in a pipeline would cache it all
    source: Literal["predicted", "compiled file", "compiler"] = "predicted"


def fill(sizes: Mapping[Node, Stored], capacity: int) -> set[Node]:
    """The cached layers. The compiler takes the largest first, whole, and skips what is too big."""
    cached = set()
    for node, size in sorted(sizes.items(), key=lambda item: -item[1].on_chip):
        if size.cacheable and size.on_chip <= capacity:
            cached.add(node)
            capacity -= size.on_chip
    return cached


def streamed(sizes: Mapping[Node, Stored], capacity: int) -> dict[Node, int]:
    cached = fill(sizes, capacity)
    return {node: size.payload for node, size in sizes.items() if node not in cached}


def left_over(sizes: Mapping[Node, Stored], capacity: Capacity) -> Capacity:
    """What the next model finds. A larger cache may leave less, if one more layer then fits."""
    cases = [
        room - sum(sizes[node].on_chip for node in fill(sizes, room))
        for room in (capacity.low, capacity.estimate, capacity.high)
    ]
    return Capacity(min(cases), cases[1], max(cases))


def summarize(sizes: Mapping[Node, Stored], capacity: Capacity) -> Memory:
    cacheable = {node: size for node, size in sizes.items() if size.cacheable}
    needed = sum(size.on_chip for size in cacheable.values())
    always_streamed = sum(size.payload for size in sizes.values() if not size.cacheable)
    fit = _fit_when_streaming(always_streamed)
    if needed > capacity.high or not sizes:
        fit = "no"
    elif needed > capacity.low and fit == "yes":
        fit = "borderline"
    return Memory(
        payload_bytes=sum(size.payload for size in sizes.values()),
        on_chip_bytes=sum(sizes[node].on_chip for node in fill(sizes, capacity.estimate)),
        streamed_bytes=sum(streamed(sizes, capacity.estimate).values()),
        needed_bytes=needed,
        padding_bytes=sum(padding(node, size) for node, size in cacheable.items()),
        capacity_bytes=(capacity.low, capacity.high),
        fit=fit,
        segments=_segments((size.on_chip for size in cacheable.values()), capacity.estimate),
    )


def from_file(programs: Sequence[Parameters], capacity: Capacity) -> Memory:
    """A compiled file holds the payload, but not the padding that the cache adds to it."""
    cached = sum(program.cached_bytes for program in programs)
    uncached = sum(program.streamed_bytes for program in programs)
    return Memory(
        payload_bytes=cached + uncached,
        on_chip_bytes=cached,
        streamed_bytes=uncached,
        needed_bytes=cached + uncached,
        padding_bytes=0,
        capacity_bytes=(cached, max(cached, capacity.high)),
        fit=_fit_when_streaming(uncached),
        segments=max(ceil((cached + uncached) / max(capacity.estimate, 1)), 1),
        source="compiled file",
    )


def from_compiler(predicted: Memory, actual: CompiledModel) -> Memory:
    """The compiler prints the cache's figures, but not the payload."""
    total = actual.on_chip_bytes + actual.streamed_bytes
    only_on_chip = predicted.on_chip_bytes + predicted.streamed_bytes - predicted.payload_bytes
    capacity = actual.on_chip_bytes + actual.remaining_bytes
    return replace(
        predicted,
        payload_bytes=max(total - only_on_chip, actual.streamed_bytes),
        on_chip_bytes=actual.on_chip_bytes,
        streamed_bytes=actual.streamed_bytes,
        needed_bytes=total,
        capacity_bytes=(capacity, capacity),
        fit="no" if total > capacity else _fit_when_streaming(actual.streamed_bytes),
        source="compiler",
    )


def _fit_when_streaming(streamed_bytes: int) -> Fit:
    if streamed_bytes > USUAL_STREAMING:
        return "no"
    return "borderline" if streamed_bytes > SLIGHT_STREAMING else "yes"


def padding(node: Node, size: Stored) -> int:
    useful = 0
    if node.op in WEIGHTED:
        weights = node.input if has_constant_first(node) else node.weights
        useful = weights.size + 4 * node.output.channels
    return max(size.on_chip - useful, 0)


def _segments(sizes: Iterable[int], capacity: int) -> int:
    """A segment is a run of layers. One that no cache can hold streams wherever it is put."""
    count, free = 1, capacity
    for size in sizes:
        if free < size <= capacity:
            count, free = count + 1, capacity
        free -= size if size <= capacity else 0
    return count
