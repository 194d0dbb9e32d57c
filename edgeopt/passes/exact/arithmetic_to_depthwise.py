import numpy as np

from edgeopt.ir.builder import Builder
from edgeopt.ir.graph import Graph
from edgeopt.ir.node import ACTIVATION, Array, Node, Value
from edgeopt.ir.operands import constant_last, per_channel
from edgeopt.ir.ops.names import Op
from edgeopt.ir.pattern import Const, P
from edgeopt.ir.rewrite import Decline, require, rule
from edgeopt.passes.base import Context, exact
from edgeopt.passes.exact.sparing import apply_to_the_body

_BY_CHANNEL = "its constant varies over more than the channels"
_FARTHEST_LIMIT = 256  # adding more and taking it away again would wipe out the low digits


@exact("arithmetic-to-depthwise")
def arithmetic_to_depthwise(graph: Graph, context: Context) -> Graph:
    """Write arithmetic with a constant for each channel as 1x1 depthwise convolutions.

        MUL(s) -> ADD(t)      becomes      DEPTHWISE_CONV_2D(weights s, bias t)
        SUB(a, b)             becomes      ADD(a, DEPTHWISE_CONV_2D(b, weights -1))
        MAXIMUM(x, c)         becomes      RELU(x - c) + c, and MINIMUM likewise

    It is for tools that read only layers. A model's ending is left for the host.
    """
    return apply_to_the_body(graph, (_limit, _symmetric_clip, _difference), [_both], [_either])


def affine(b: Builder, x: Value, scale: Array | float, shift: Array | float, **attrs: str) -> Value:
    scale, shift = (np.broadcast_to(each, x.channels) for each in (scale, shift))
    on_a_map = x if x.rank == 4 else b.reshape(x, (1, 1, -1, x.channels))
    return b.reshaped(b.depthwise(on_a_map, scale[None, None, None], shift, **attrs), x.shape)


@rule((Op.MAXIMUM, Op.MINIMUM))
def _limit(b: Builder, node: Node) -> Value | None:
    x, c = constant_last(node)
    if len(node.variables) != 1:
        return None
    require(per_channel(c, x) is not None, _BY_CHANNEL)
    limit, sign = c.array, 1 if node.op == Op.MAXIMUM else -1
    require(np.abs(limit).max() <= _FARTHEST_LIMIT, "shifting by its limit would lose digits")
    beyond = b.op(Op.RELU, b.add(b.mul(x, sign), -sign * limit))
    return b.add(b.mul(beyond, sign), limit)


@rule(Op.RELU_N1_TO_1)
def _symmetric_clip(b: Builder, node: Node) -> Value:
    return b.add(b.mul(b.op(Op.RELU6, b.add(b.mul(node.input, 3), 3)), 1 / 3), -1)


@rule(Op.SUB)
def _difference(b: Builder, node: Node) -> Value:
    x, y = node.inputs
    return b.add(x, -y.array if y.is_constant else b.mul(y, -1), **{ACTIVATION: node.activation})


@rule(P(Op.ADD, P(Op.MUL, "x", Const("scale")), Const("shift"), fused=True))
def _both(b: Builder, node: Node, x: Value, scale: Value, shift: Value) -> Value | None:
    weights, bias = per_channel(scale, x), per_channel(shift, x)
    if weights is None or bias is None:
        return None
    return affine(b, x, weights, bias, **{ACTIVATION: node.activation})


@rule((Op.ADD, Op.MUL))
def _either(b: Builder, node: Node) -> Value | None:
    x, c = constant_last(node)
    if len(node.variables) != 1:
        return None
    if (numbers := per_channel(c, x)) is None:
        raise Decline(_BY_CHANNEL)
    scale, shift = (numbers, 0.0) if node.op == Op.MUL else (1.0, numbers)
    return affine(b, x, scale, shift, **{ACTIVATION: node.activation})
