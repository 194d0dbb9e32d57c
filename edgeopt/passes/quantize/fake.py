"""Fake quantization: the plan's rounding inside the training loop, with learned ranges."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from edgeopt.ir.graph import Graph
from edgeopt.ir.node import Array, Node, Value
from edgeopt.ir.ops.table import WEIGHTED
from edgeopt.passes.quantize.plan import Plan, bounds_of
from edgeopt.training.executor import Tensor
from edgeopt.training.hooks import Hook, TrainingStep
from edgeopt.training.state import TrainingState

_BIAS_RATE = 0.01  # in steps of the layer's output
_RANGE_RATE = 0.003  # in the logarithm of a scale


class FakeQuantization(Hook):
    """Rounds weights and activations as the written file will, and passes gradients straight on.

    Weights move by about `weight_rate` of an int8 step at a time, so training decides which way
    each one rounds. Activation scales are learned as in LSQ (Esser et al., 2020).
    """

    def __init__(self, plan: Plan, weight_rate: float) -> None:
        self._plan, self._weight_rate = plan, weight_rate
        self._weight_steps: dict[Node, Array] = {}
        self._log_factors: dict[str, Any] = {}

    @property
    def plan(self) -> Plan:
        """With the ranges as learned so far."""
        ranges = dict(self._plan.ranges)
        for owner, log_factor in self._log_factors.items():
            low, high = np.exp(log_factor.numpy()) * np.array(bounds_of(self._quants[owner]))
            ranges[owner] = float(low), float(high)
        return replace(self._plan, ranges=ranges)

    def start(self, state: TrainingState) -> None:
        self._tf, graph, scheme = state.tf, state.graph, self._plan.scheme
        self._quants = self._plan.quants(graph)
        layers = list(filter(scheme.in_int8, graph.nodes))
        self._rounded = {*graph.inputs, *(value for node in layers for value in node.outputs)}
        if not scheme.target.power_of_two:
            self._log_factors = {o: state.variable(0.0, _RANGE_RATE) for o in self._plan.ranges}
        for node in layers:
            if node.op in WEIGHTED:
                steps = np.maximum(scheme.weight_scales(node, node.weights.array), 1e-30)
                self._weight_steps[node] = steps
                movable = _movable(graph, node, steps)
                state.unfreeze(node.weights, self._weight_rate * steps * movable)
                if node.bias:
                    step = self._quants[node.output.name].scale[0]
                    state.unfreeze(node.bias, _BIAS_RATE * step)

    def constant(self, node: Node, value: Value, tensor: Tensor) -> Tensor:
        if node not in self._weight_steps or value is not node.weights:
            return tensor
        return self._round(tensor, self._weight_steps[node], -127, 127, narrow_range=True)

    def export(self, node: Node, value: Value, array: Array) -> Array:
        if node not in self._weight_steps or value is not node.weights:
            return array
        return np.asarray(np.clip(array, *np.multiply.outer([-127, 127], self._weight_steps[node])))

    def value(self, value: Value, tensor: Tensor, step: TrainingStep) -> Tensor:
        if value not in self._rounded or not value.is_float:
            return tensor
        owner = self._plan.owners[value.name]
        (scale,), (zero_point,) = self._quants[owner].scale, self._quants[owner].zero_point
        if owner in self._log_factors:
            scale = scale * self._tf.exp(self._log_factors[owner])
        return self._round(tensor, scale, -128 - zero_point, 127 - zero_point)

    def _round(self, tensor: Tensor, step: Tensor, low: int, high: int, **kind: bool) -> Tensor:
        to_integers = self._tf.quantization.fake_quant_with_min_max_args
        return step * to_integers(tensor * (1 / step), low, high, **kind)


def _movable(graph: Graph, node: Node, steps: Array) -> Array:
    """Not zeros or codebooks that were asked for, nor the largest weights: they set the scale."""
    weights, keep = node.weights.array, graph.source.keep.get(node.layer)
    movable = (np.abs(weights) < 126.99 * steps) & (keep != "clusters")
    return np.asarray(movable & (weights != 0) if keep == "zeros" else movable)
