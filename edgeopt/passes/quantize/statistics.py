"""What a lowered graph's tensors hold on the calibration samples. Sample order never matters."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from edgeopt.errors import ModelError
from edgeopt.ir.builder import Builder
from edgeopt.ir.graph import Graph
from edgeopt.ir.node import Array, Node, Value
from edgeopt.ir.ops.names import Op
from edgeopt.ir.ops.spec import Scales
from edgeopt.ir.ops.table import OPS
from edgeopt.progress import track
from edgeopt.runtime.litert import Runner, Sample

Range = tuple[float, float]

# A channel's range leaves out one sample in this many, so that no single image sets it.
_SAMPLES_PER_OUTLIER = 100
_OUTWARD = np.array([[-1], [1]], np.float32)


@dataclass(frozen=True)
class Extremes:
    """Of one tensor. Each array has the lows in row 0 and the highs in row 1."""

    table: Array  # by sample and channel

    @cached_property
    def by_sample(self) -> Array:
        return np.array([self.table[0].min(axis=1), self.table[1].max(axis=1)])

    @cached_property
    def widest(self) -> Array:
        """By channel, with no sample left out."""
        return np.array([self.table[0].min(axis=0), self.table[1].max(axis=0)])

    @cached_property
    def by_channel(self) -> Array:
        return self._without(self.table.shape[1] // _SAMPLES_PER_OUTLIER)

    @property
    def tail_index(self) -> float:
        """The usual logarithm of how far a channel's furthest sample lies beyond the next."""
        third = self._without(min(2, self.table.shape[1] - 1))
        is_outward = _OUTWARD * third > 0
        spacings = np.log(self.widest[is_outward] / third[is_outward]).clip(0, 1) / (1 + 1 / 2)
        return float(spacings.mean()) if spacings.size else 0.0

    @property
    def reach(self) -> Array:
        """How far from zero each sample goes."""
        return np.asarray(np.abs(self.by_sample).max(axis=0))

    def range(self, coverage: float = 1.0) -> Range:
        """The range within which this share of the samples stays entirely."""
        lows, highs = np.sort(self.by_sample)
        place = round(coverage * (len(highs) - 1))
        return float(lows[-1 - place]), float(highs[place])

    def _without(self, furthest: int) -> Array:
        ranked = np.partition(-_OUTWARD[:, None] * self.table, furthest, axis=1)
        return np.asarray(-_OUTWARD * ranked[:, furthest])


Statistics = dict[str, Extremes]


def collect(graph: Graph, samples: Sequence[Sample]) -> Statistics:
    """By value name, for each tensor that can hold numbers which its inputs do not."""
    computed = [out for node in graph.nodes if not makes_no_numbers(node) for out in node.outputs]
    values = [value for value in (*graph.inputs, *computed) if value.is_float]
    edges = np.cumsum([0, *(value.channels for value in values)])
    runner = Runner(_probe(graph, values, [Op.REDUCE_MIN, Op.REDUCE_MAX]))
    table = np.empty((2, len(samples), edges[-1]), np.float32)
    for position, extremes in enumerate(track(runner.map(samples), "Calibrating", len(samples))):
        table[:, position] = extremes
    return {v.name: Extremes(table[..., a:b]) for v, (a, b) in zip(values, pairwise(edges))}


def among(seen: Statistics, positions: Array) -> Statistics:
    return {name: Extremes(each.table[:, positions]) for name, each in seen.items()}


def channel_means(
    graph: Graph, samples: Sequence[Sample], bounds: Mapping[str, Range]
) -> dict[str, Array]:
    """[sample, channel] for the named tensors, each clipped to its bounds."""
    values = [value for name, value in graph.values.items() if name in bounds]
    runner = Runner(_probe(graph, values, [Op.MEAN], bounds))
    table = np.array([means for (means,) in runner.map(samples)])
    parts = np.split(table, np.cumsum([value.channels for value in values]), axis=1)
    return {value.name: part for value, part in zip(values, parts)}


def require_finite(graph: Graph, name: str, bounds: Range) -> Range:
    if not np.isfinite(bounds).all():
        node = graph.producer(graph.values[name])
        raise ModelError(
            f"Layer {node.layer if node else name!r} gives infinite or NaN values on the "
            "calibration samples, so it has no int8 range. Check the weights and the data."
        )
    return bounds


def makes_no_numbers(node: Node) -> bool:
    brings_numbers = any(value.is_constant and value.is_float for value in node.inputs)
    moves = node.op in OPS and OPS[node.op].scales is Scales.SHARED
    return moves and not brings_numbers and node.activation == "NONE"


def _probe(
    graph: Graph,
    values: Sequence[Value],
    reductions: Sequence[Op],
    bounds: Mapping[str, Range] | None = None,
) -> Graph:
    """The graph with one output for each reduction: its result for every channel of every value.

    Reducing inside LiteRT spares copying each tensor out. A reduction follows its tensor at once,
    while that is still in the cache, and so that its memory can be used again.
    """
    b = Builder(graph.values)
    wanted = set(values)

    def reduce(outputs: Sequence[Value]) -> Iterator[list[Value]]:
        for value in outputs:
            if value in wanted:
                rows = value
                if value.rank < 2:  # with no stored shape, its size is known only as it runs
                    rows = b.op(Op.RESHAPE, value, b.ints([-1, value.channels]))
                if bounds:
                    rows = b.clip(rows, *bounds[value.name])
                yield [b.op(op, rows, b.ints(range(rows.rank - 1))) for op in reductions]

    results = list(reduce(graph.inputs))
    for node in graph.nodes:
        b.nodes.append(node)
        results.extend(reduce(node.outputs))
    outputs = tuple(b.concat(parts) for parts in zip(*results))
    return Graph(tuple(b.nodes), graph.inputs, outputs, graph.source)
