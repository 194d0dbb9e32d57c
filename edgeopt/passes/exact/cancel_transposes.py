from collections.abc import Sequence

import numpy as np

from edgeopt.ir.graph import Graph
from edgeopt.ir.node import Node, Shape, Value
from edgeopt.ir.operands import only_moves
from edgeopt.ir.ops import elementwise
from edgeopt.ir.ops.layout import permutation, slices, split_axis
from edgeopt.ir.ops.names import REDUCTIONS, Op
from edgeopt.ir.ops.reductions import axes
from edgeopt.ir.pattern import P
from edgeopt.ir.rewrite import Decline, Editor, apply_rules, require, rule
from edgeopt.passes.base import Context, exact
from edgeopt.passes.exact.cutting import sliced
from edgeopt.passes.exact.requirements import require_only_moves

_ELEMENTWISE = {spec.op for spec in elementwise.SPECS} - {Op.BATCH_NORM, Op.DEQUANTIZE, Op.CAST}


@exact("cancel-transposes")
def cancel_transposes(graph: Graph, context: Context) -> Graph:
    """Move transposes to channels-first down the graph until they meet their inverses.

        TRANSPOSE -> RELU -> TRANSPOSE(back)      becomes      RELU

    They pass arithmetic, activations, pads, slices, joins and reductions. Those at the model's
    inputs and outputs stay, so it is called as before.
    """
    merged = apply_rules(graph, _twice, _identity)
    if not _count(merged):
        return merged
    sunk = apply_rules(merged, _twice, _identity, _elementwise, _concat, _reduce, _per_axis, _split)
    best = sunk if _count(sunk) <= _count(merged) else merged
    return apply_rules(best, _moves_nothing)


def _count(graph: Graph) -> int:
    return sum(node.op == Op.TRANSPOSE for node in graph.nodes)


@rule(P(Op.TRANSPOSE, P(Op.TRANSPOSE, "x", name="first")), shared=True)
def _twice(b: Editor, node: Node, first: Node, x: Value) -> Value | None:
    if not (only_moves(first) and only_moves(node)):
        return None
    return _transposed(b, x, [permutation(first)[axis] for axis in permutation(node)])


@rule(Op.TRANSPOSE)
def _identity(b: Editor, node: Node) -> Value | None:
    return node.input if only_moves(node) and _is_sorted(permutation(node)) else None


@rule(Op.TRANSPOSE)
def _moves_nothing(b: Editor, node: Node) -> Value:
    require_only_moves(node)
    if _is_sorted([axis for axis in permutation(node) if node.input.shape[axis] > 1]):
        return b.reshape(node.input, node.output.shape)
    readers = b.original.consumers(node.output)
    require(readers and node.input not in b.original.inputs, "the model's callers expect its order")
    raise Decline(f"no inverse meets it, and the {readers[0].op} behind it needs its order")


def _is_sorted(order: Sequence[int]) -> bool:
    return list(order) == sorted(order)


def _transposed(b: Editor, x: Value, order: Sequence[int]) -> Value:
    return x if _is_sorted(order) else b.transpose(x, order)


def _channels_first(rank: int) -> Shape:
    return 0, rank - 1, *range(1, rank - 1)


def _source(b: Editor, value: Value) -> Value | None:
    """The channels-last map that this value is the channels-first form of."""
    node = b.producer(value)
    if not node or node.op != Op.TRANSPOSE or value.rank < 3 or not only_moves(node):
        return None
    # With three axes, the transpose that brings an input to channels-last looks the same.
    is_entry = value.rank == 3 and node.input in b.original.inputs
    return node.input if permutation(node) == _channels_first(value.rank) and not is_entry else None


def _channels_last(b: Editor, node: Node) -> list[Value] | None:
    """All the inputs as channels-last, if one is waiting in that form and the rest come free."""
    sources = [_source(b, value) for value in node.inputs]
    rank = node.output.rank
    if not any(sources) or any(source and source.rank != rank for source in sources):
        return None
    moved = []
    for value, source in zip(node.inputs, sources):
        full = (1,) * (rank - value.rank) + value.shape
        if source or value.size == 1:
            moved.append(source or value)
        elif value.is_constant and not (value.quant and value.quant.per_channel):
            moved.append(value.with_data(np.moveaxis(value.array.reshape(full), 1, -1)))
        elif value.size == full[1]:  # a gate with one number for each channel
            moved.append(b.reshaped(value, (full[0], *full[2:], full[1])))
        else:
            return None
    return moved


def _back(b: Editor, y: Value) -> Value:
    return b.transpose(y, _channels_first(y.rank))


@rule(_ELEMENTWISE)
def _elementwise(b: Editor, node: Node) -> Value | None:
    if not (inputs := _channels_last(b, node)):
        return None
    if noise := node.attrs.get("noise_shape"):  # a SpatialDropout must go on dropping channels
        return _back(b, b.like(node, *inputs, noise_shape=(noise[0], *noise[2:], noise[1])))
    return _back(b, b.like(node, *inputs))


@rule(Op.CONCATENATION)
def _concat(b: Editor, node: Node) -> Value | None:
    if not (inputs := _channels_last(b, node)):
        return None
    return _back(
        b, b.like(node, *inputs, axis=_channels_first(node.output.rank)[node.attrs["axis"]])
    )


@rule(REDUCTIONS)
def _reduce(b: Editor, node: Node) -> Value | None:
    if not (x := _source(b, node.input)) or not node.only_input_varies:
        return None
    order = _channels_first(x.rank)
    reduced = sorted(order[axis] for axis in axes(node))
    left = [axis for axis in order if node.attrs["keep_dims"] or axis not in reduced]
    y = b.like(node, x, b.ints(reduced))
    return _transposed(b, y, [sorted(left).index(axis) for axis in left])


@rule((Op.PAD, Op.PADV2, Op.MIRROR_PAD, Op.SLICE, Op.STRIDED_SLICE))
def _per_axis(b: Editor, node: Node) -> Value | None:
    if not (x := _source(b, node.input)) or not only_moves(node):
        return None
    back = np.argsort(_channels_first(x.rank))
    if node.op in (Op.SLICE, Op.STRIDED_SLICE):
        spans = (*slices(node), *[slice(None)] * x.rank)[: x.rank]
        if not all(isinstance(span, slice) and span.step in (None, 1) for span in spans):
            return None
        begin = [span.indices(side)[0] for span, side in zip(spans, node.input.shape)]
        size = np.take(node.output.shape, back).tolist()
        return _back(b, sliced(b, x, np.take(begin, back).tolist(), size))
    return _back(b, b.like(node, x, b.ints(node.inputs[1].array[back]), *node.inputs[2:]))


@rule(Op.SPLIT)
def _split(b: Editor, node: Node) -> list[Value] | None:
    if not (x := _source(b, node.input)) or not only_moves(node):
        return None
    parts = b.split(x, len(node.outputs), _channels_first(x.rank)[split_axis(node)])
    return [_back(b, part) for part in parts]
