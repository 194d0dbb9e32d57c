"""A float graph with what is known of its tensors, which follows it through exact changes."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from edgeopt.analysis.channels import ChannelMap
from edgeopt.ir.graph import Graph
from edgeopt.ir.node import Array, Node
from edgeopt.ir.operands import bias_of, constant_last
from edgeopt.ir.ops.elementwise import CLIPS
from edgeopt.ir.ops.names import Op
from edgeopt.ir.ops.table import WEIGHTED
from edgeopt.passes.gates import open_gates
from edgeopt.passes.quantize.effects import Effects
from edgeopt.passes.quantize.statistics import Extremes, Statistics
from edgeopt.passes.repeating import repeated
from edgeopt.passes.rescaling import rescaled


@dataclass(frozen=True)
class Observed:
    graph: Graph
    seen: Statistics
    effects: Mapping[str, Effects] = field(default_factory=dict)
    # Where a tensor has copies of channels: each one's place among them, from -1/2 to 1/2.
    places: Mapping[str, Array] = field(default_factory=dict)

    def fixed(self, channels: ChannelMap) -> Array:
        """By id: what is not free, and what a codebook or a range was learned for."""
        graph, fixed = self.graph, ~channels.free
        for value, ids in channels.ids.items():
            touching = filter(None, [graph.producer(value), *graph.consumers(value)])
            kept = {graph.source.keep.get(node.layer) for node in touching if node.op in WEIGHTED}
            fixed[ids] |= "clusters" in kept or value.name in graph.source.ranges
        return fixed

    def with_open_gates(self, inputs: Collection[str]) -> Observed:
        graph, seen = open_gates(self.graph, inputs), dict(self.seen)
        for node in graph.nodes:
            if node.outputs and node.output.name not in self.graph.values:
                seen[node.output.name] = _behind(node, seen[node.variables[0].name])
        return replace(self, graph=graph, seen=seen)

    def rescaled(self, channels: ChannelMap, factors: Array) -> Observed:
        by_name = _where_not_one(channels, factors)
        seen = {n: Extremes(self.seen[n].table * by_name[n]) for n in by_name.keys() & self.seen}
        effects = {n: self.effects[n].scaled(by_name[n]) for n in by_name.keys() & self.effects}
        graph = rescaled(self.graph, channels, factors)
        return Observed(graph, self.seen | seen, {**self.effects, **effects}, self.places)

    def repeated(self, channels: ChannelMap, copies: Array) -> Observed:
        by_name = _where_not_one(channels, copies)
        seen = {
            name: Extremes(self.seen[name].table.repeat(by_name[name], axis=-1))
            for name in by_name.keys() & self.seen
        }
        effects = {n: self.effects[n].repeated(by_name[n]) for n in by_name.keys() & self.effects}
        places = {
            name: np.concatenate([(np.arange(count) + 0.5) / count - 0.5 for count in counts])
            for name, counts in by_name.items()
        }
        graph = repeated(self.graph, channels, copies)
        return Observed(graph, self.seen | seen, {**self.effects, **effects}, places)


def _where_not_one(channels: ChannelMap, by_id: Array) -> dict[str, Array]:
    return {
        value.name: by_id[ids] for value, ids in channels.ids.items() if (by_id[ids] != 1).any()
    }


def _behind(node: Node, read: Extremes) -> Extremes:
    """A node of an opened gate only rises with what it reads, so extremes go to extremes."""
    if node.op == Op.MUL:
        return Extremes(read.table * constant_last(node)[1].array)
    limits = CLIPS.get(node.activation, (-np.inf, np.inf))
    return Extremes((read.table + bias_of(node)).clip(*limits))
