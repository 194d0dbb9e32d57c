"""Equalization by effect: each channel gets the factor at which the output has least noise."""

from __future__ import annotations

import numpy as np

from edgeopt.analysis.channels import ChannelMap, Purpose, trace_channels
from edgeopt.ir.node import Array
from edgeopt.passes.gates import find_gates, open_gates
from edgeopt.passes.quantize.equalize import LARGEST_FACTOR
from edgeopt.passes.quantize.noise import SHARPNESS, NoiseModel
from edgeopt.passes.quantize.observed import Observed
from edgeopt.passes.quantize.plan import Scheme
from edgeopt.passes.quantize.spending import Offer, Purse

_UNDER_THE_CEILING = 6 / 1.2
# A channel that was quiet in calibration may not be on a rare class. So it is moved only while
# that gains this share of the average channel's noise.
_RELUCTANCE = 1.0
_ROUNDS, _LONGEST_STEP = 16, 1.5


def equalize_by_effect(observed: Observed, scheme: Scheme, purse: Purse) -> Observed:
    observed = _with_gates_worth_opening(observed, scheme, purse)
    # A gate that never opens far can be lifted too, which leaves the product's channels other room.
    for purpose in ("scale", "scale gates", "scale"):
        observed = _with_best_factors(observed, scheme, purpose)
    return observed


def _with_best_factors(observed: Observed, scheme: Scheme, purpose: Purpose) -> Observed:
    channels = trace_channels(observed.graph, purpose)
    if not channels.free.any():
        return observed
    factors = _best_factors(observed, channels, NoiseModel(observed, scheme, channels))
    return observed.rescaled(channels, factors.astype(np.float32))


def _with_gates_worth_opening(observed: Observed, scheme: Scheme, purse: Purse) -> Observed:
    """A factor cannot pass a swish or its kin, unless a small layer takes it back for the gate."""
    gates = [gate for gate in find_gates(observed.graph) if gate.x.name in observed.effects]
    if not gates:
        return observed
    opened = observed.with_open_gates([gate.x.name for gate in gates])
    channels = trace_channels(opened.graph, "scale")
    model = NoiseModel(opened, scheme, channels)
    factors, gains = _best_factors(opened, channels, model), np.zeros(len(channels.free))
    before, after = model.by_tensor(np.ones_like(factors)), model.by_tensor(factors)
    for value, ids in channels.ids.items():
        if value.name in before:
            np.add.at(gains, ids, (before[value.name] - after[value.name]) * channels.free[ids])
    offers = []
    for gate in gates:
        price = purse.price(observed.graph, open_gates(observed.graph, [gate.x.name]))
        gain = gains[channels.ids[opened.graph.values[gate.x.name]]].sum()
        offers.append([Offer(gate.x.name, gain, price)])
    return observed.with_open_gates(purse.buy(offers, model.pulls(factors).total))


def _best_factors(observed: Observed, channels: ChannelMap, model: NoiseModel) -> Array:
    """By channel id. Each round moves a factor by the ratio of the pulls on it."""
    least, most = _limits(observed, channels)
    factors = np.ones(len(least))
    for _ in range(_ROUNDS):
        pulls = model.pulls(factors)
        if not 0 < pulls.total < np.inf:
            break
        home = _RELUCTANCE * pulls.total / len(factors)
        lifted = factors**6 / (1 + factors**6)  # a smooth "is over 1"
        ratio = (pulls.up + home * (1 - lifted) + 1e-200) / (pulls.down + home * lifted + 1e-200)
        step = (ratio ** (1.5 / (SHARPNESS + 2))).clip(1 / _LONGEST_STEP, _LONGEST_STEP)
        factors = (factors * step).clip(least, most)
    return factors


def _limits(observed: Observed, channels: ChannelMap) -> tuple[Array, Array]:
    most = np.where(observed.fixed(channels), 1.0, LARGEST_FACTOR)
    least = 1 / most
    for node in observed.graph.nodes:
        if node.activation == "RELU6" and (ids := channels.ids.get(node.output)) is not None:
            highs = observed.seen[node.output.name].widest[1]
            least[ids] = 1  # a smaller number would slip under the ceiling
            np.minimum.at(most, ids, (_UNDER_THE_CEILING / highs.clip(1e-9)).clip(1))
    return least, most
