"""Spends no int8 steps on inputs that a sigmoid, a tanh or a gate cannot tell apart."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from edgeopt.ir.graph import Graph
from edgeopt.ir.node import Array
from edgeopt.passes.gates import SATURATES_AT, find_gates
from edgeopt.passes.quantize.statistics import Range, Statistics

# Keeps a floor below the gate's zero after the input has been rounded.
_MARGIN = 1.1


def trim_unused(graph: Graph, ranges: Mapping[str, Range], seen: Statistics) -> dict[str, Range]:
    """The ranges without the parts that a saturating reader cannot tell apart."""
    trimmed = dict(ranges)
    for name, limits in saturating(graph, seen).items():
        if name in ranges:
            low, high = np.clip(ranges[name], *limits).tolist()
            trimmed[name] = low, high
    return trimmed


def saturating(graph: Graph, seen: Statistics) -> dict[str, Range]:
    """For each tensor whose reader saturates, where it does."""
    limits: dict[str, Range] = {}
    for node in graph.nodes:
        alone = node.op in SATURATES_AT and len(graph.consumers(node.input)) == 1
        if alone and node.input not in graph.outputs:
            limits[node.input.name] = -SATURATES_AT[node.op], SATURATES_AT[node.op]
    floors = lowest_used(graph, seen)
    return limits | {name: (float(lows.min()), np.inf) for name, lows in floors.items()}


def lowest_used(graph: Graph, seen: Statistics) -> dict[str, Array]:
    """For each gate's input, by channel: its lowest value, or that at which the gate shuts."""
    return {
        gate.x.name: np.maximum(_MARGIN * gate.floor, seen[gate.x.name].widest[0])
        for gate in find_gates(graph)
        if gate.x.name in seen
    }
