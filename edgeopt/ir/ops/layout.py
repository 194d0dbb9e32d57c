"""Ops that move numbers without changing them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from edgeopt.ir.node import Node, Shape
from edgeopt.ir.ops.names import Op
from edgeopt.ir.ops.spec import UNFUSED, Channels, OpSpec, Scales, int8_from, is_int8

# By the number in MIRROR_PAD's `mode`.
MIRROR_MODES: tuple[Literal["reflect", "symmetric"], ...] = ("reflect", "symmetric")
_MASKS = ("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask")


def slices(node: Node) -> tuple[Any, ...]:
    """A SLICE or STRIDED_SLICE as a NumPy index."""
    if node.op == Op.SLICE:
        spans = zip(node.inputs[1].ints, node.inputs[2].ints)
        return tuple(slice(begin, None if size < 0 else begin + size) for begin, size in spans)
    return strided_index(zip(*(value.ints for value in node.inputs[1:])), node.attrs)


def strided_index(spans: Iterable[Sequence[int]], options: Mapping[str, Any]) -> tuple[Any, ...]:
    """A strided slice's (begin, end, step) for each axis, and its masks, as a NumPy index."""
    index: list[Any] = []
    for axis, (begin, end, step) in enumerate(spans):
        no_begin, no_end, ellipsis, new, shrink = (options[mask] >> axis & 1 for mask in _MASKS)
        end += begin if options.get("offset") else 0
        span = slice(None if no_begin else begin, None if no_end else end, step)
        index.append(... if ellipsis else None if new else begin if shrink else span)
    return tuple(index)


def spelled_out(index: Sequence[Any], rank: int) -> list[Any]:
    """The same NumPy index with a part for each of `rank` axes, and no ellipsis."""
    gap = index.index(...) if ... in index else len(index)
    missing = rank - sum(part is not None and part is not ... for part in index)
    return [*index[:gap], *[slice(None)] * missing, *index[gap + 1 :]]


def permutation(node: Node) -> Shape:
    """A TRANSPOSE's order of axes, counted from the front."""
    return tuple(axis % node.input.rank for axis in node.inputs[1].ints)


def _reshape_shape(node: Node) -> Shape:
    # Old files give the shape as an option.
    given = node.inputs[1].ints if node.inputs[1:] and node.inputs[1].rank == 1 else None
    shape: Shape = node.attrs["new_shape"] if given is None else given
    return node.input.ghost.reshape(shape).shape


def _reshape(tf: Any, node: Node, x: Any, *_: Any) -> Any:
    return tf.reshape(x, (-1, *node.output.shape[1:]))


def _slice(tf: Any, node: Node, x: Any, *_: Any) -> Any:
    first, *rest = index = slices(node)
    whole_batch = isinstance(first, slice) and node.input.shape[0] == 1
    return x[(slice(None), *rest) if whole_batch else index]


def _slice_version(node: Node) -> int:
    if node.attrs.get("offset"):
        return 8
    if node.attrs.get("ellipsis_mask") or node.attrs.get("new_axis_mask"):
        return 6
    return _from_rank_5(5 if node.op == Op.SLICE else 4)(node)


def _from_rank_5(version: int) -> Callable[[Node], int]:
    return lambda node: version if node.input.rank > 4 else 2 if is_int8(node) else 1


def _with_side(shape: Shape, axis: int, *sides: int) -> Shape:
    """The shape with one axis replaced by some others, or by none."""
    axis %= len(shape)
    return *shape[:axis], *sides, *shape[axis + 1 :]


def _concat_shape(node: Node) -> Shape:
    axis, shapes = node.attrs["axis"], [value.shape for value in node.inputs]
    if len({_with_side(shape, axis) for shape in shapes}) > 1:
        raise ValueError(f"shapes {shapes} cannot be joined along axis {axis}")
    return _with_side(shapes[0], axis, sum(shape[axis] for shape in shapes))


def _pack_shape(node: Node) -> Shape:
    axis = node.attrs["axis"]
    return _with_side(np.expand_dims(node.input.ghost, axis).shape, axis, len(node.inputs))


def split_axis(node: Node) -> int:
    return node.inputs[0 if node.op == Op.SPLIT else 2].ints[0] % node.input.rank


def _split_shapes(node: Node) -> list[Shape]:
    axis, count = split_axis(node), node.attrs["num_splits"]
    side = node.input.shape[axis]
    sizes = node.inputs[1].ints if node.op == Op.SPLIT_V else (side // count,) * count
    rest = side - sum(size for size in sizes if size >= 0)
    return [_with_side(node.input.shape, axis, rest if size < 0 else size) for size in sizes]


def _split(tf: Any, node: Node, *inputs: Any) -> Any:
    axis = split_axis(node)
    sizes = [value.shape[axis] for value in node.outputs]
    return tf.split(inputs[node.inputs.index(node.input)], sizes, axis)


def _padded_shape(node: Node) -> Shape:
    return tuple((node.input.shape + node.inputs[1].array.sum(axis=1)).tolist())


def _blocks_shape(node: Node) -> Shape:
    batch, height, width, channels = node.input.shape
    size = node.attrs["block_size"]
    if node.op == Op.SPACE_TO_DEPTH:
        return batch, height // size, width // size, channels * size**2
    return batch, height * size, width * size, channels // size**2


def _batch_blocks_shape(node: Node) -> Shape:
    block, margins = node.inputs[1].array, node.inputs[2].array.sum(axis=1)
    batch, *sides = node.input.shape[: len(block) + 1]
    if node.op == Op.SPACE_TO_BATCH_ND:
        moved = batch * block.prod(), *(sides + margins) // block
    else:
        moved = batch // block.prod(), *(sides * block - margins)
    return *map(int, moved), *node.input.shape[len(block) + 1 :]


def _gather_shape(node: Node) -> Shape:
    indices = node.inputs[1].shape[node.attrs["batch_dims"] :]
    return _with_side(node.input.shape, node.attrs["axis"], *indices)


def _move(op: Op, infer: Callable[[Node], Any], compute: Any, **rules: Any) -> OpSpec:
    return replace(OpSpec(op, infer, compute, Scales.SHARED, Channels.LAYOUT), **rules)


SPECS = [
    _move(Op.RESHAPE, _reshape_shape, _reshape, version=int8_from(1), options="ReshapeOptions"),
    _move(
        Op.SQUEEZE,
        lambda node: node.input.ghost.squeeze(node.attrs["squeeze_dims"] or None).shape,
        _reshape,
        version=int8_from(1),
        options="SqueezeOptions",
    ),
    _move(
        Op.EXPAND_DIMS,
        lambda node: np.expand_dims(node.input.ghost, node.inputs[1].ints).shape,
        _reshape,
        version=int8_from(1),
    ),
    _move(
        Op.TRANSPOSE,
        lambda node: node.input.ghost.transpose(node.inputs[1].ints).shape,
        lambda tf, _, x, order: tf.transpose(x, order),
        version=lambda node: 6 if node.input.rank > 5 else _from_rank_5(4)(node),
    ),
    _move(
        Op.SLICE, lambda node: node.input.ghost[slices(node)].shape, _slice, version=_slice_version
    ),
    _move(
        Op.STRIDED_SLICE,
        lambda node: node.input.ghost[slices(node)].shape,
        _slice,
        version=_slice_version,
        options="StridedSliceOptions",
        defaults=dict.fromkeys(_MASKS, 0),
    ),
    _move(
        Op.CONCATENATION,
        _concat_shape,
        lambda tf, node, *parts: tf.concat(parts, node.attrs["axis"]),
        channels=Channels.CONCAT,
        options="ConcatenationOptions",
        defaults=UNFUSED,
    ),
    _move(
        Op.PACK,
        _pack_shape,
        lambda tf, node, *parts: tf.stack(parts, node.attrs["axis"]),
        channels=Channels.OPAQUE,
        options="PackOptions",
    ),
    _move(
        Op.UNPACK,
        lambda node: [_with_side(node.input.shape, node.attrs["axis"])] * node.attrs["num"],
        lambda tf, node, x: tf.unstack(x, axis=node.attrs["axis"]),
        channels=Channels.OPAQUE,
        options="UnpackOptions",
    ),
    _move(Op.SPLIT, _split_shapes, _split, options="SplitOptions"),
    _move(Op.SPLIT_V, _split_shapes, _split, options="SplitVOptions"),
    _move(Op.PAD, _padded_shape, lambda tf, _, x, pads: tf.pad(x, pads), version=_from_rank_5(4)),
    _move(
        Op.PADV2,
        _padded_shape,
        lambda tf, _, x, pads, fill: tf.pad(x, pads, constant_values=tf.reshape(fill, ())),
        channels=Channels.OPAQUE,
        version=_from_rank_5(4),
    ),
    _move(
        Op.MIRROR_PAD,
        _padded_shape,
        lambda tf, node, x, pads: tf.pad(x, pads, MIRROR_MODES[node.attrs["mode"]]),
        options="MirrorPadOptions",
    ),
    _move(
        Op.TILE,
        lambda node: tuple(np.multiply(node.input.shape, node.inputs[1].ints).tolist()),
        lambda tf, _, x, multiples: tf.tile(x, multiples),
        version=int8_from(3),
    ),
    _move(
        Op.SPACE_TO_DEPTH,
        _blocks_shape,
        lambda tf, node, x: tf.nn.space_to_depth(x, node.attrs["block_size"]),
        channels=Channels.OPAQUE,
        options="SpaceToDepthOptions",
    ),
    _move(
        Op.DEPTH_TO_SPACE,
        _blocks_shape,
        lambda tf, node, x: tf.nn.depth_to_space(x, node.attrs["block_size"]),
        channels=Channels.OPAQUE,
        options="DepthToSpaceOptions",
    ),
    _move(
        Op.SPACE_TO_BATCH_ND,
        _batch_blocks_shape,
        lambda tf, _, x, block, pads: tf.space_to_batch(x, block, pads),
    ),
    _move(
        Op.BATCH_TO_SPACE_ND,
        _batch_blocks_shape,
        lambda tf, _, x, block, crops: tf.batch_to_space(x, block, crops),
    ),
    _move(
        Op.GATHER,
        _gather_shape,
        lambda tf, node, x, indices: tf.gather(
            x, indices, axis=node.attrs["axis"], batch_dims=node.attrs["batch_dims"]
        ),
        channels=Channels.OPAQUE,
        options="GatherOptions",
        defaults={"batch_dims": 0},
    ),
    OpSpec(
        Op.SHAPE,
        lambda node: (node.input.rank,),
        lambda tf, node, x: tf.shape(x, node.output.dtype),
        Scales.NONE,
        version=int8_from(1),
        options="ShapeOptions",
        defaults={"out_type": 2},  # int32
    ),
]
