"""Cross-layer equalization by ranges: scale narrow channels up, and the next weights back.

A tensor has one int8 scale, so a channel with a tenth of the widest one's range gets a tenth of
the steps. The result is equal in float wherever no channel is lifted past a ReLU6's ceiling, which
holds for all but the most extreme calibration samples, with room to spare.
"""

from __future__ import annotations

import numpy as np

from edgeopt.analysis.channels import trace_channels
from edgeopt.ir.node import Array
from edgeopt.ir.ops.spec import Channels
from edgeopt.ir.ops.table import OPS, WEIGHTED
from edgeopt.passes.gates import find_gates, open_gates
from edgeopt.passes.quantize.observed import Observed
from edgeopt.passes.quantize.spending import Offer, Purse

LARGEST_FACTOR = 64.0  # a channel that was quiet in calibration may not be on a rare class
# The share of the gap, in logarithms, that is closed. A layer that mixes channels pays for their
# factors in the precision of its weights, so there the two sides meet half way.
_INTO_DEPTHWISE, _INTO_MIXING = 0.85, 0.5
_CROWDED = 4  # a gate is opened where its typical channel could grow so many times


def equalize(observed: Observed, purse: Purse) -> Observed:
    graph, seen = observed.graph, observed.seen
    room = {name: _room(extremes.by_channel) for name, extremes in seen.items()}
    offers = []
    for gate in find_gates(graph):
        if (name := gate.x.name) in seen:
            lows, highs = seen[name].by_channel
            room[name] = _room(np.stack([np.maximum(lows, gate.floor), highs]))
            if (typical := np.exp(np.log(room[gate.product.name]).mean())) > _CROWDED:
                price = purse.price(graph, open_gates(graph, [name]))
                offers.append([Offer(name, typical**2, price)])
    observed = observed.with_open_gates(purse.buy(offers, noise=1))
    channels = trace_channels(observed.graph, "scale")
    lift = np.where(observed.fixed(channels), 1.0, np.inf)
    for value, ids in channels.ids.items():
        if value.name in room:
            np.minimum.at(lift, ids, room[value.name])
    share = np.full_like(lift, _INTO_DEPTHWISE)
    for node in observed.graph.nodes:
        if node.op in WEIGHTED and OPS[node.op].channels is Channels.MIX:
            share[channels.ids.get(node.input, 0)] = _INTO_MIXING
    factors = np.where(np.isfinite(lift), lift, 1.0) ** share
    return observed.rescaled(channels, factors.astype(np.float32))


def _room(by_channel: Array) -> Array:
    """By how much each channel could grow before it reaches as far as the furthest."""
    reach = np.maximum(-by_channel[0], by_channel[1]).clip(0)
    if not (widest := reach.max()):
        return np.ones(len(reach))
    return np.asarray(widest / np.maximum(reach, widest / LARGEST_FACTOR))
