"""Runs a float graph in TensorFlow, on a batch, so that it can be differentiated."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from edgeopt.errors import ModelError
from edgeopt.frameworks import tensorflow
from edgeopt.ir.graph import Graph
from edgeopt.ir.node import ABSENT, Node, Value
from edgeopt.ir.ops.names import Op
from edgeopt.ir.ops.spatial import dilations, kernel, margins, strides
from edgeopt.ir.ops.table import OPS

Tensor = Any

_FAST_WIDTH = 3  # of a depthwise kernel, for oneDNN's gradient


def execute(
    graph: Graph,
    inputs: Sequence[Tensor],
    constant: Callable[[Node, Value], Tensor] = lambda node, value: value.real,
    computed: Callable[[Value, Tensor], Tensor] = lambda value, tensor: tensor,
) -> dict[str, Tensor]:
    """Every value by name. `constant` supplies float constants; `computed` may alter results."""
    tensors = {
        value.name: computed(value, x) for value, x in zip(graph.inputs, inputs, strict=True)
    }

    def operand(node: Node, value: Value) -> Tensor:
        if not value.is_constant:
            return tensors[value.name]
        if value.is_float:
            return constant(node, value)
        return None if value is ABSENT else value.real

    for node in graph.nodes:
        results = compute(node, [operand(node, value) for value in node.inputs])
        for value, tensor in zip(node.outputs, results, strict=True):
            tensors[value.name] = computed(value, tensor)
    return tensors


def compute(node: Node, operands: Sequence[Tensor]) -> list[Tensor]:
    """One node's outputs, after its fused activation."""
    results = _apply(node.op, node, operands)
    results = list(results) if isinstance(results, list | tuple) else [results]
    if node.activation == "NONE":
        return results
    return [_apply(node.activation, node, [result]) for result in results]


def computable_part(graph: Graph) -> Graph:
    """The graph up to the ops that cannot be differentiated, such as a detector's box decoding."""
    if not (outputs := computable_ends(graph)):
        raise ModelError(
            "The model cannot be trained: it has no float layer ahead of its quantized or unknown "
            "ops. Start from the float model."
        )
    return graph.between(graph.inputs, outputs)


def computable_ends(graph: Graph) -> list[Value]:
    reached = set(graph.inputs)
    beyond = list(graph.outputs)
    for node in graph.nodes:
        if _is_differentiable(node) and reached.issuperset(node.variables):
            reached.update(node.outputs)
        else:
            beyond += node.variables
    outputs = [value for value in dict.fromkeys(beyond) if value in reached]
    return [value for value in outputs if value.is_float and value not in graph.inputs]


def _is_differentiable(node: Node) -> bool:
    known = node.op in OPS and OPS[node.op].compute is not None
    return known and all(value.is_float for value in node.outputs)


def _apply(op: str, node: Node, operands: Sequence[Tensor]) -> Any:
    function = OPS[op].compute if op in OPS else None
    if function is None:
        raise ModelError(f"TensorFlow cannot compute {op} in the layer {node.layer}.")
    if op == Op.DEPTHWISE_CONV_2D and _has_slow_gradient(node):
        function = _wide_depthwise
    return function(tensorflow(), node, *operands)


def _has_slow_gradient(node: Node) -> bool:
    is_plain = dilations(node) == (1, 1) and len(set(strides(node))) == 1
    return kernel(node)[1] > _FAST_WIDTH and is_plain


def _wide_depthwise(tf: Any, node: Node, x: Tensor, weights: Tensor, bias: Tensor = None) -> Tensor:
    """oneDNN's filter gradient is up to 100 times slower beyond 3 columns, so take 3 at a time."""
    (rows, columns), channels = kernel(node), node.input.channels
    steps, padding = (1, *strides(node), 1), node.attrs["padding"]
    span = (node.output.shape[2] - 1) * strides(node)[1] + 1

    def forward(x: Tensor, filters: Tensor) -> tuple[Tensor, Callable[[Tensor], Any]]:
        def backward(dy: Tensor) -> Any:
            padded = tf.pad(x, [(0, 0), *margins(node), (0, 0)])
            strips = []
            for left in range(0, columns, _FAST_WIDTH):
                width = min(_FAST_WIDTH, columns - left)
                strip = padded[:, :, left : left + span + width - 1]
                shape = (rows, width, *filters.shape[2:])
                strips.append(
                    tf.nn.depthwise_conv2d_backprop_filter(strip, shape, dy, steps, "VALID")
                )
            dx = tf.nn.depthwise_conv2d_backprop_input(tf.shape(x), filters, dy, steps, padding)
            return dx, tf.concat(strips, 1)

        return tf.nn.depthwise_conv2d(x, filters, steps, padding), backward

    y = tf.custom_gradient(forward)(x, tf.reshape(weights, (rows, columns, channels, -1)))
    return y if bias is None else tf.nn.bias_add(y, bias)
