from itertools import groupby

import numpy as np

from edgeopt.ir.builder import Builder
from edgeopt.ir.graph import Graph
from edgeopt.ir.node import Node, Value
from edgeopt.ir.ops.names import Op
from edgeopt.ir.rewrite import apply_rules, require, rule
from edgeopt.passes.base import Context, exact
from edgeopt.passes.exact.cutting import MOST_AXES, padded, sliced
from edgeopt.passes.exact.requirements import require_only_moves

_BROADCASTING = (
    *(Op.ADD, Op.SUB, Op.MUL, Op.DIV, Op.POW),
    *(Op.MAXIMUM, Op.MINIMUM, Op.SQUARED_DIFFERENCE, Op.PRELU),
)


@exact("merge-axes")
def merge_axes(graph: Graph, context: Context) -> Graph:
    """Slice, pad and broadcast on four axes at most, by merging axes that are treated alike.

        SLICE(1x8x7x7x4), version 5      becomes      RESHAPE(1x8x49x4) -> SLICE -> RESHAPE

    On more axes, a slice or pad has a version that the compiler cannot read, and a broadcast ends
    the process in the runtimes that boards have.
    """
    return apply_rules(graph, _slice, _pad, _broadcast)


@rule(Op.SLICE)
def _slice(b: Builder, node: Node) -> Value | None:
    if node.input.rank <= MOST_AXES:
        return None
    require_only_moves(node)
    return sliced(b, node.input, node.inputs[1].ints, node.output.shape)


@rule((Op.PAD, Op.PADV2))
def _pad(b: Builder, node: Node) -> Value | None:
    if node.input.rank <= MOST_AXES:
        return None
    require_only_moves(node)
    return padded(b, node.input, node.inputs[1].array, *node.inputs[2:])


@rule(_BROADCASTING)
def _broadcast(b: Builder, node: Node) -> Value | None:
    y = node.output
    if y.rank <= MOST_AXES or all(value.shape == y.shape for value in node.inputs):
        return None
    for value in node.inputs:
        require(not value.signature, "its sizes are open")
        require(not (value.quant and value.quant.per_channel), "it has a scale for each channel")
    sides = zip(*((1,) * (y.rank - value.rank) + value.shape for value in node.inputs))
    runs = groupby((pair for pair in sides if max(pair) > 1), lambda pair: [s > 1 for s in pair])
    merged = [np.prod(list(run), axis=0) for _, run in runs]
    require(
        len(merged) <= MOST_AXES, f"{len(merged)} of its axes broadcast unlike their neighbours"
    )
    shapes = np.transpose([(1, 1)] * (MOST_AXES - len(merged)) + merged).tolist()
    operands = (
        value.with_data(value.array.reshape(shape))
        if value.is_constant
        else b.reshape(value, shape)
        for value, shape in zip(node.inputs, shapes)
    )
    return b.reshape(b.like(node, *operands), y.shape)
