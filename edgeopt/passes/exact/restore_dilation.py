import numpy as np

from edgeopt.ir.builder import Builder
from edgeopt.ir.graph import Graph
from edgeopt.ir.node import Node, Value
from edgeopt.ir.operands import only_moves
from edgeopt.ir.ops.names import CONVS, Op
from edgeopt.ir.ops.spatial import dilations, kernel, strides
from edgeopt.ir.pattern import P
from edgeopt.ir.rewrite import Decline, apply_rules, require, rule
from edgeopt.passes.base import Context, exact
from edgeopt.passes.exact.cutting import crop
from edgeopt.passes.exact.requirements import require_only_moves

_SPREAD = P(Op.SPACE_TO_BATCH_ND, name="spread")
_CONV = P(CONVS, _SPREAD, name="conv", fused=True)
_CONV_1D = P(Op.RESHAPE, P(CONVS, P(Op.RESHAPE, _SPREAD), name="conv", fused=True))


@exact("restore-dilation")
def restore_dilation(graph: Graph, context: Context) -> Graph:
    """Turn the converter's detour through the batch axis back into one dilated convolution.

    SPACE_TO_BATCH_ND -> CONV_2D -> BATCH_TO_SPACE_ND      becomes      CONV_2D(dilation)
    """
    return apply_rules(graph, _restore, _past_activation, _one_dimension, _unpaired)


@rule(P(Op.BATCH_TO_SPACE_ND, _CONV))
def _restore(b: Builder, node: Node, conv: Node, spread: Node) -> Value:
    x, block = spread.input, spread.inputs[1]
    require_only_moves(spread)
    require_only_moves(node)
    require(x.rank == 4 and len(block.ints) == 2, "it does not work on a map")
    require(block.ints == node.inputs[1].ints, "its two ends have different blocks")
    require(strides(conv) == dilations(conv) == (1, 1), "its convolution strides or dilates too")
    reach = np.subtract(kernel(conv), 1)
    margins = spread.inputs[2].array - node.inputs[2].array
    if conv.attrs["padding"] == "SAME":
        margins = margins + np.stack([reach // 2, reach - reach // 2], 1) * block.array[:, None]
    reach = reach * block.ints
    same = np.array_equal(margins, np.stack([reach // 2, reach - reach // 2], 1))
    if not same and (margins > 0).any():
        x = b.pad(x, [(0, 0), *margins.clip(min=0).tolist(), (0, 0)])
    dilation = dict(zip(("dilation_h_factor", "dilation_w_factor"), block.ints))
    y = b.like(conv, x, *conv.inputs[1:], padding="SAME" if same else "VALID", **dilation)
    return crop(b, y, (-margins[:, 0]).clip(min=0).tolist(), node.output.shape[1:3])


@rule(P(Op.BATCH_TO_SPACE_ND, P((Op.RELU, Op.RELU6), _CONV, name="activation")))
def _past_activation(b: Builder, node: Node, activation: Node, conv: Node, **_: Node) -> Value:
    return b.like(activation, b.like(node, conv.output, *node.inputs[1:], quant=conv.output.quant))


@rule(P(Op.BATCH_TO_SPACE_ND, _CONV_1D))
def _one_dimension(b: Builder, node: Node, conv: Node, spread: Node) -> Value | None:
    """The same detour on a map that is one row high, which the first rule then removes."""

    def as_row(x: Value) -> tuple[int, ...]:
        return x.shape[0], 1, *x.shape[1:]

    def on_row(step: Node, x: Value) -> Value:
        block, margins = (value.array.tolist() for value in step.inputs[1:])
        return b.like(step, x, b.ints([1, *block]), b.ints([[0, 0], *margins]))

    if not (only_moves(spread) and only_moves(node)) or node.input.quant != conv.output.quant:
        return None
    ends = (conv.input.shape, conv.output.shape)
    if (
        ends != (as_row(spread.output), as_row(node.input))
        or conv.input.quant != spread.input.quant
    ):
        return None
    x = on_row(spread, b.reshape(spread.input, as_row(spread.input)))
    return b.reshape(on_row(node, b.like(conv, x, *conv.inputs[1:])), node.output.shape)


@rule((Op.SPACE_TO_BATCH_ND, Op.BATCH_TO_SPACE_ND))
def _unpaired(b: Builder, node: Node) -> None:
    raise Decline("it is no end of a detour round a single convolution")
