"""Activation equalization: scale narrow channels up, and let the next weights scale them back.

A tensor has one int8 scale, so a channel with a tenth of the widest one's range gets a tenth of
the steps. The result is equal in float wherever no channel is lifted past a ReLU6's ceiling, which
holds for all but the most extreme calibration samples, with room to spare.
"""

from __future__ import annotations

import numpy as np

from edgeopt.analysis.channels import ChannelMap, trace_channels
from edgeopt.ir.graph import Graph
from edgeopt.ir.node import Array
from edgeopt.ir.ops.spec import Channels
from edgeopt.ir.ops.table import OPS, WEIGHTED
from edgeopt.passes.gates import find_gates, open_gates
from edgeopt.passes.quantize.statistics import Statistics
from edgeopt.passes.rescaling import rescaled

# A channel that was quiet in calibration may not be on a rare class: lift none by more than this.
_LARGEST_LIFT = 64.0
# The share of the gap, in logarithms, that is closed. A layer that mixes channels pays for their
# factors in the precision of its weights, so there the two sides meet half way.
_INTO_DEPTHWISE, _INTO_MIXING = 0.85, 0.5
# Opening a gate costs a small layer, so it is done only
# where the typical channel has less than this share of the tensor's steps.
_CROWDED = 1 / 4


def equalize(graph: Graph, seen: Statistics) -> Graph:
    room = {name: _room(extremes.by_channel) for name, extremes in seen.items()}
    crowded = []
    for gate in find_gates(graph):
        if gate.x.name in seen:
            lows, highs = seen[gate.x.name].by_channel
            room[gate.x.name] = _room(np.stack([np.maximum(lows, gate.floor), highs]))
            if 1 / np.exp(np.log(room[gate.product.name]).mean()) < _CROWDED:
                crowded.append(gate.x.name)
    graph = open_gates(graph, crowded)
    channels = trace_channels(graph, "scale")
    factors = _factors(graph, channels, room)
    return rescaled(graph, channels, factors)


def _room(by_channel: Array) -> Array:
    """By how much each channel could grow before it is the widest."""
    reach = np.abs(by_channel).max(axis=0)
    widest = reach.max()
    return np.asarray(widest / np.maximum(reach, widest / _LARGEST_LIFT) if widest else reach + 1)


def _factors(graph: Graph, channels: ChannelMap, room: dict[str, Array]) -> Array:
    """By channel id."""
    lift = np.where(channels.free, np.inf, 1.0)
    for value, ids in channels.ids.items():
        if value.name in room:
            np.minimum.at(lift, ids, room[value.name])
        if value.name in graph.source.ranges:
            lift[ids] = 1  # its range was learned for these very numbers
    share = np.full_like(lift, _INTO_DEPTHWISE)
    for node in graph.nodes:
        if node.op in WEIGHTED and node.input in channels.ids:
            ids = channels.ids[node.input]
            if OPS[node.op].channels is Channels.MIX:
                share[ids] = _INTO_MIXING
            if graph.source.keep.get(node.layer) == "clusters":
                lift[ids] = lift[channels.ids[node.output]] = 1
    return np.asarray(np.where(np.isfinite(lift), lift, 1.0) ** share, np.float32)
