import numpy as np

from edgeopt.ir.builder import Builder
from edgeopt.ir.graph import Graph
from edgeopt.ir.node import Node, Value
from edgeopt.ir.ops.layout import MIRROR_MODES, slices, spelled_out, split_axis
from edgeopt.ir.ops.names import Op
from edgeopt.ir.rewrite import apply_rules, require, rule
from edgeopt.passes.base import Context, exact
from edgeopt.passes.exact.cutting import cut, take, whole
from edgeopt.passes.exact.requirements import require_only_moves

_NEWER_OPTIONS = ("ellipsis_mask", "new_axis_mask", "offset")


@exact("slice-and-join")
def slice_and_join(graph: Graph, context: Context) -> Graph:
    """Write the layout ops that the Edge TPU lacks with those that it has.

        SPLIT_V, UNPACK                             become      SLICE for each part
        MIRROR_PAD, GATHER, REVERSE_V2, TILE        become      SLICEs -> CONCATENATION
        STRIDED_SLICE with steps over the map       becomes     SLICE -> MAX_POOL_2D(1x1, strides)

    Many scattered channels are picked by a 1x1 convolution. Indices must be constants.
    """
    return apply_rules(graph, _parts, _strided, _picks)


@rule((Op.SPLIT_V, Op.UNPACK))
def _parts(b: Builder, node: Node) -> list[Value]:
    require_only_moves(node)
    is_split = node.op == Op.SPLIT_V
    axis = split_axis(node) if is_split else node.attrs["axis"]
    parts, start = [], 0
    for part in node.outputs:
        stop = start + (part.shape[axis] if is_split else 1)
        parts.append(b.reshaped(cut(b, node.input, axis, start, stop), part.shape))
        start = stop
    return parts


@rule(Op.STRIDED_SLICE)
def _strided(b: Builder, node: Node) -> Value | None:
    require_only_moves(node)
    if set(node.inputs[3].ints) == {1} and not any(map(node.attrs.get, _NEWER_OPTIONS)):
        return None
    x = node.input
    index = [span for span in spelled_out(slices(node), x.rank) if span is not None]
    y = take(b, x, [np.atleast_1d(every[span]) for every, span in zip(whole(x), index)])
    return b.reshaped(y, node.output.shape)


@rule((Op.MIRROR_PAD, Op.GATHER, Op.TILE, "BROADCAST_TO", "REVERSE_V2"))
def _picks(b: Builder, node: Node) -> Value:
    x, y = node.input, node.output
    require_only_moves(node)
    require(not node.attrs.get("batch_dims"), "each sample has indices of its own")
    if node.op == "BROADCAST_TO":
        x = b.reshaped(x, (1,) * (y.rank - x.rank) + x.shape)
    picks, given = whole(x), node.inputs[1]
    if node.op == Op.MIRROR_PAD:
        mode = MIRROR_MODES[node.attrs["mode"]]
        picks = [np.pad(every, widths, mode) for every, widths in zip(picks, given.array)]
    elif node.op == Op.GATHER:
        inside = range(x.shape[node.attrs["axis"]])
        require(set(given.ints) <= set(inside), "an index lies outside its axis")
        picks[node.attrs["axis"]] = given.array.ravel()
    elif node.op == "REVERSE_V2":
        for axis in given.ints:
            picks[axis] = picks[axis][::-1]
    else:
        picks = [np.resize(every, side) for every, side in zip(picks, y.shape)]
    return b.reshaped(take(b, x, picks), y.shape)
