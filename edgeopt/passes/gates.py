"""Swish and hard-swish, x * gate(x): finding them, and letting a factor through."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np

from edgeopt.ir.graph import Graph
from edgeopt.ir.node import Array, Node, Value
from edgeopt.ir.ops.names import Op
from edgeopt.ir.ops.spatial import kernel
from edgeopt.ir.pointwise import compact
from edgeopt.ir.rewrite import Editor, apply_rules, rule

# Beyond these, the int8 kernel gives its first or last step whatever the input.
SATURATES_AT: dict[str, float] = {Op.LOGISTIC: 6.5, Op.TANH: 3.3}


@dataclass(frozen=True)
class Gate:
    x: Value
    reader: Node  # the gate's first node
    product: Value
    floor: Array  # by channel: at or below it, the product is zero


def find_gates(graph: Graph) -> Iterator[Gate]:
    """Each tensor that is read only by its gate and by the product with that gate."""
    for x in graph.values.values():
        readers = graph.consumers(x)
        if x in graph.outputs or x.rank != 4:
            continue
        if [reader.op for reader in readers] == [Op.HARD_SWISH]:
            yield Gate(x, readers[0], readers[0].output, np.array([-3.0]))
        elif len(readers) == 2 and readers[1].op == Op.MUL and len(readers[1].variables) == 2:
            (gate,) = set(readers[1].inputs) - {x} or {x}
            if (floor := _floor(graph, gate, x)) is not None:
                yield Gate(x, readers[0], readers[1].output, floor)


def _floor(graph: Graph, gate: Value, x: Value) -> Array | None:
    """How low x must be for the gate to shut, if the gate is a rising curve of x alone."""
    level: Array | None = None
    while gate is not x:
        node = graph.producer(gate)
        if node is None or len(node.variables) != 1 or len(graph.consumers(gate)) != 1:
            return None
        if level is None and node.activation == "RELU6":
            level = np.zeros(1)
        elif node.activation != "NONE":
            return None
        if level is None and node.op == Op.LOGISTIC:
            level = np.array([-SATURATES_AT[Op.LOGISTIC]])
        elif level is not None:
            if (level := _level_before(node, level)) is None:
                return None
        elif node.op != Op.MUL:
            return None
        gate = node.variables[0]
    return level


def _level_before(node: Node, level: Array) -> Array | None:
    """The input at which a rising node gives this output."""
    if node.op == Op.LOGISTIC:
        return np.log(level / (1 - level)) if level.min() > 0 and level.max() < 1 else None
    constants = [compact(value).ravel() for value in node.inputs if value.is_constant]
    if not constants:
        return None
    first, *rest = constants
    if _is_channel_scaling(node):
        return np.asarray((level - sum(rest)) / first)
    if first.size > 1:
        return None
    if node.op == Op.ADD:
        return np.asarray(level - first)
    is_scaled = node.op == Op.MUL or (node.op == Op.PRELU and level.max() < 0)
    return level / first if is_scaled and first > 0 else None


def _is_channel_scaling(node: Node) -> bool:
    pointwise = node.op == Op.DEPTHWISE_CONV_2D and kernel(node) == (1, 1)
    return pointwise and node.input.shape == node.output.shape and node.weights.array.min() > 0


def open_gates(graph: Graph, inputs: Collection[str]) -> Graph:
    """Let the gates on these tensors read them through a 1x1 depthwise layer.

    That layer can take a per-channel factor back, so x may carry one into the product. In
    hard-swish it does the gate's addition too, and costs no extra op.
    """

    @rule([Op.ADD, Op.LOGISTIC, Op.HARD_SWISH])
    def read_through_depthwise(b: Editor, node: Node) -> Value | None:
        if node not in readers:
            return None
        (x,) = node.variables
        ones = np.ones((1, 1, 1, x.channels))
        if node.op == Op.LOGISTIC:
            return b.op(Op.LOGISTIC, b.depthwise(x, ones))
        shift = next((value.array.flat[0] for value in node.inputs if value.is_constant), 3.0)
        curve = node.activation if node.op == Op.ADD else "RELU6"
        gate = b.depthwise(x, ones, shift * ones.ravel(), fused_activation_function=curve)
        return gate if node.op == Op.ADD else b.mul(x, b.mul(gate, 1 / 6))

    readers = {gate.reader for gate in find_gates(graph) if gate.x.name in inputs}
    return apply_rules(graph, read_through_depthwise, once=True)
