"""Spends no int8 steps on inputs that a sigmoid, a tanh or a gate cannot tell apart."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from edgeopt.ir.graph import Graph
from edgeopt.passes.gates import SATURATES_AT, find_gates
from edgeopt.passes.quantize.statistics import Range, Statistics

# Keeps a floor below the gate's zero after the input has been rounded.
_MARGIN = 1.1


def trim_unused(graph: Graph, ranges: Mapping[str, Range], seen: Statistics) -> dict[str, Range]:
    """The ranges without the parts that a saturating reader cannot tell apart."""
    limits: dict[str, Range] = {}
    for node in graph.nodes:
        alone = node.op in SATURATES_AT and len(graph.consumers(node.input)) == 1
        if alone and node.input not in graph.outputs:
            limits[node.input.name] = -SATURATES_AT[node.op], SATURATES_AT[node.op]
    for gate in find_gates(graph):
        if gate.x.name in seen:
            lows = np.maximum(gate.floor, seen[gate.x.name].by_channel[0])
            limits[gate.x.name] = _MARGIN * float(lows.min()), np.inf
    trimmed = dict(ranges)
    for name in limits.keys() & ranges.keys():
        low, high = np.clip(ranges[name], *limits[name]).tolist()
        trimmed[name] = low, high
    return trimmed
