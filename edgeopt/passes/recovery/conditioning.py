"""Trains folded layers as steadily as BatchNorm would, at none of its cost."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from edgeopt.ir.graph import Graph
from edgeopt.ir.node import Array, Node, Value
from edgeopt.ir.operands import along_inputs, has_real_weights
from edgeopt.ir.ops.names import Op
from edgeopt.ir.ops.spatial import strides
from edgeopt.passes.recovery.observation import observe
from edgeopt.passes.windows import fan_in
from edgeopt.runtime.litert import Sample
from edgeopt.training.executor import Tensor, computable_part
from edgeopt.training.hooks import Hook, other_axes
from edgeopt.training.state import TrainingState

_SPREAD_FLOOR = 0.1  # of the mean spread, so that a nearly still channel takes no huge steps


class Conditioning(Hook):
    """Steps are measured in the spread of each layer's inputs and outputs.

    The bias cancels what a change of weights does to the mean input. Without that, inputs that are
    all positive turn every step into a shift of the output. It goes after hooks that mask weights.
    """

    def __init__(self, graph: Graph, samples: Sequence[Sample], rate: float) -> None:
        layers = [node for node in computable_part(graph).nodes if has_real_weights(node)]
        seen = observe(graph, [v for n in layers for v in (n.input, n.output)], samples)
        self.rate = rate
        self.means = {node: along_inputs(node, seen[node.input].mean(0)) for node in layers}
        self.spreads = {value: spread(table) for value, table in seen.items()}
        self._weights: Tensor = None

    def start(self, state: TrainingState) -> None:
        self.tf = state.tf
        for node in self.means:
            inputs, outputs = self.spreads[node.input], self.spreads[node.output]
            unit = np.expand_dims(outputs, other_axes(node)) / along_inputs(node, inputs)
            state.unfreeze(node.weights, self.rate * unit / np.sqrt(fan_in(node)))
            if node.bias:
                state.unfreeze(node.bias, self.rate * outputs)

    def constant(self, node: Node, value: Value, tensor: Tensor) -> Tensor:
        if node not in self.means:
            return tensor
        if value is node.weights:  # a layer's bias comes straight after its weights
            self._weights = tensor
            return tensor
        change = (self._weights - node.weights.array) * self.means[node]
        overlap = np.prod(strides(node)) if node.op == Op.TRANSPOSE_CONV else 1
        return tensor - self.tf.reduce_sum(change, other_axes(node)) / float(overlap)

    def export(self, node: Node, value: Value, array: Array) -> Array:
        return np.asarray(self.constant(node, value, array))


def spread(table: Array) -> Array:
    """Each column's standard deviation, with a floor for those that are nearly still."""
    deviations = table.std(axis=0)
    return np.asarray(deviations + _SPREAD_FLOOR * deviations.mean() + 1e-6)
