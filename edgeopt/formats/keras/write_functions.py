"""Ops that have no Keras layer, as `keras.ops` or `tf` functions, which both Keras can save."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from edgeopt.formats.keras.writing import Tensor, Writing
from edgeopt.ir.node import Array, Node
from edgeopt.ir.ops.layout import MIRROR_MODES, slices, spelled_out, split_axis
from edgeopt.ir.ops.names import RESIZES, Op
from edgeopt.ir.ops.reductions import axes

Writer = Callable[[Writing, Node], Tensor]


def _of_operands(*names: str) -> Writer:
    return lambda w, node: w.function(*names)(*map(w.operand, node.inputs))


def _of_input(names: tuple[str, ...], arguments: Callable[[Node], list[Any]]) -> Writer:
    return lambda w, node: w.function(*names)(w.x, *arguments(node))


def _of_list(*names: str) -> Writer:
    return lambda w, node: w.function(*names)(list(map(w.operand, node.inputs)), node.attrs["axis"])


def _reduction(name: str) -> Writer:
    return _of_input(
        (name, f"reduce_{name}"), lambda node: [list(axes(node)), bool(node.attrs["keep_dims"])]
    )


def _squared_difference(w: Writing, node: Node) -> Tensor:
    return w.function("square")(_of_operands("subtract")(w, node))


def _argmax(w: Writing, node: Node) -> Tensor:
    return w.function("cast")(w.function("argmax")(w.x, axes(node)[0]), node.output.dtype.name)


def _matmul(w: Writing, node: Node) -> Tensor:
    def operand(index: int, flag: str) -> Tensor:
        value = node.inputs[index]
        if not node.attrs[flag]:
            return w.operand(value)
        order = [*range(value.rank - 2), value.rank - 1, value.rank - 2]
        transpose = np.transpose if value.is_constant else w.function("transpose")
        return transpose(w.operand(value), order)

    return w.function("matmul")(operand(0, "adj_x"), operand(1, "adj_y"))


def _slice(w: Writing, node: Node) -> Tensor:
    index = spelled_out(slices(node), node.input.rank)  # tf_keras cannot save an ellipsis
    every = range(node.input.shape[0])
    if isinstance(index[0], slice) and every[index[0]] == every:
        index[0] = slice(None)  # or a larger batch would be cut to its first sample
    return w.indexed(index)


def _split(w: Writing, node: Node) -> list[Tensor]:
    axis = split_axis(node)
    ends = np.cumsum([value.shape[axis] for value in node.outputs]).tolist()
    return [w.indexed([*[slice(None)] * axis, slice(*span)]) for span in zip([0, *ends], ends)]


def _unpack(w: Writing, node: Node) -> list[Tensor]:
    before = [slice(None)] * (node.attrs["axis"] % node.input.rank)
    return [w.indexed([*before, index]) for index in range(len(node.outputs))]


def _pad(w: Writing, node: Node) -> Tensor:
    widths = node.inputs[1].array.tolist()
    if node.op == Op.MIRROR_PAD:
        return w.function("pad")(w.x, widths, MIRROR_MODES[node.attrs["mode"]])
    fill = node.inputs[2].real.item() if node.op == Op.PADV2 else 0
    return w.function("pad")(w.x, widths, constant_values=fill)


def _take(w: Writing, x: Tensor, indices: Array, axis: int) -> Tensor:
    return w.function("take", "gather")(x, indices.astype(np.int32), axis=axis)


def _gather(w: Writing, node: Node) -> Tensor:
    if node.attrs["batch_dims"] or not node.inputs[1].is_constant:
        return None
    return _take(w, w.x, node.inputs[1].array, node.attrs["axis"])


def _resize_from_corners(w: Writing, node: Node) -> Tensor:
    """Keras resizes only from pixel centres, so pick and blend the rows, then the columns."""
    y = w.x
    for axis in (1, 2):
        old, new = node.input.shape[axis], node.output.shape[axis]
        aligned = node.attrs["align_corners"]
        step = np.float32((old - 1) / (new - 1) if aligned and new > 1 else old / new)
        place = np.arange(new, dtype=np.float32) * step
        if node.op == Op.RESIZE_NEAREST_NEIGHBOR:
            y = _take(w, y, np.minimum(np.floor(place + 0.5 * aligned), old - 1), axis)
            continue
        low = np.floor(place)
        share = (place - low).reshape(-1, *[1] * (3 - axis))
        sides = (low, 1 - share), (np.minimum(low + 1, old - 1), share)
        parts = (w.function("multiply")(_take(w, y, rows, axis), part) for rows, part in sides)
        y = w.function("add")(*parts)
    return y


def _blocks(w: Writing, node: Node) -> Tensor:
    """In layers that every Keras has. Either way, it swaps a block's rows with the columns."""
    side, spreads = node.attrs["block_size"], node.op == Op.DEPTH_TO_SPACE
    _, height, width, _ = (node.input if spreads else node.output).shape
    middle = (width, side) if spreads else (side, width)
    apart = w.helper("Reshape", w.x, target_shape=(height, *middle, -1))
    swapped = w.helper("Permute", apart, dims=(1, 3, 2, 4))
    return w.layer("Reshape", swapped, target_shape=node.output.shape[1:])


_SAME_NAME = (Op.ABS, Op.ADD, Op.MAXIMUM, Op.MINIMUM, Op.SQRT, Op.SQUARE)

FUNCTIONS: dict[str, Writer] = {
    **{op: _of_operands(op.lower()) for op in _SAME_NAME},
    **dict.fromkeys((Op.DEPTH_TO_SPACE, Op.SPACE_TO_DEPTH), _blocks),
    **dict.fromkeys((Op.MIRROR_PAD, Op.PAD, Op.PADV2), _pad),
    **dict.fromkeys(RESIZES, _resize_from_corners),
    **dict.fromkeys((Op.SLICE, Op.STRIDED_SLICE), _slice),
    **dict.fromkeys((Op.SPLIT, Op.SPLIT_V), _split),
    Op.ARG_MAX: _argmax,
    Op.BATCH_MATMUL: _matmul,
    Op.CAST: _of_input(("cast",), lambda node: [node.output.dtype.name]),
    Op.CONCATENATION: _of_list("concatenate", "concat"),
    Op.DIV: _of_operands("divide"),
    Op.GATHER: _gather,
    Op.GELU: _of_input(("gelu", "nn.gelu"), lambda node: [bool(node.attrs["approximate"])]),
    Op.LOG: _of_operands("log", "math.log"),
    Op.LOG_SOFTMAX: _of_operands("log_softmax", "nn.log_softmax"),
    Op.MEAN: _reduction("mean"),
    Op.MUL: _of_operands("multiply"),
    Op.NEG: _of_operands("negative"),
    Op.PACK: _of_list("stack"),
    Op.POW: _of_operands("power", "pow"),
    Op.REDUCE_MAX: _reduction("max"),
    Op.REDUCE_MIN: _reduction("min"),
    Op.RELU_N1_TO_1: _of_input(("clip", "clip_by_value"), lambda _: [-1.0, 1.0]),
    Op.RSQRT: _of_operands("rsqrt", "math.rsqrt"),
    Op.SQUARED_DIFFERENCE: _squared_difference,
    Op.SUB: _of_operands("subtract"),
    Op.SUM: _reduction("sum"),
    Op.TILE: _of_input(("tile",), lambda node: [list(node.inputs[1].ints)]),
    Op.TRANSPOSE: _of_input(("transpose",), lambda node: [list(node.inputs[1].ints)]),
    Op.UNPACK: _unpack,
}
