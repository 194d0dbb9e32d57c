"""Ways to pick and rearrange numbers with the few layout ops that every target has."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

import numpy as np

from edgeopt.ir.builder import Builder
from edgeopt.ir.node import Array, Node, Value
from edgeopt.ir.operands import WIDEST_SELECTOR, selector
from edgeopt.ir.ops.layout import MIRROR_MODES, slices, spelled_out, split_axis
from edgeopt.ir.ops.names import Op
from edgeopt.ir.rewrite import require

MOST_AXES = 4  # on more, a SLICE or PAD has a version that the compiler cannot read

_FEW_PIECES = 8  # for more channels apart, one convolution picks them
_WEIGHTS_A_PIECE = (
    16 << 10
)  # or for fewer, if it is small: each op's instructions are sent each run
_MOST_PIECES = 64  # each is an op


def cut(b: Builder, x: Value, axis: int, start: int, stop: int) -> Value:
    begin, size = [0] * x.rank, list(x.shape)
    begin[axis], size[axis] = start, stop - start
    return sliced(b, x, begin, size)


def sliced(b: Builder, x: Value, begin: Sequence[int], size: Sequence[int]) -> Value:
    if x.rank <= MOST_AXES:
        return b.slice(x, begin, size)
    for axis, (start, side) in enumerate(zip(begin, size)):
        if side != x.shape[axis]:
            merged, place = _around(b, x, axis)
            part = cut(b, merged, place, start, start + side)
            x = b.reshape(part, (*x.shape[:axis], side, *x.shape[axis + 1 :]))
    return x


def padded(b: Builder, x: Value, widths: Array, *fill: Value) -> Value:
    op = Op.PADV2 if fill else Op.PAD
    if x.rank <= MOST_AXES:
        return b.op(op, x, b.ints(widths), *fill)
    for axis in np.flatnonzero(widths.any(axis=1)).tolist():
        merged, place = _around(b, x, axis)
        one_axis = np.outer(np.arange(merged.rank) == place, widths[axis])
        whole = padded(b, merged, one_axis, *fill)
        x = b.reshape(whole, (*x.shape[:axis], whole.shape[place], *x.shape[axis + 1 :]))
    return x


def with_more_channels(b: Builder, x: Value, count: int) -> Value:
    return padded(b, x, np.array([(0, 0)] * (x.rank - 1) + [(0, count)]))


def _around(b: Builder, x: Value, axis: int) -> tuple[Value, int]:
    """x on four axes, and where this one is among them. The batch stays apart."""
    first, *_, last = x.shape
    if 1 < axis < x.rank - 1:
        return b.reshape(x, (first, prod(x.shape[1:axis]), x.shape[axis], -1)), 2
    return b.reshape(x, (first, x.shape[1], -1, last)), min(axis, 3)


def crop(b: Builder, x: Value, corner: Sequence[int], size: Sequence[int]) -> Value:
    """A rectangle out of a map."""
    return b.slice(x, (0, *corner, 0), (x.shape[0], *size, x.channels))


def take(b: Builder, x: Value, picks: Sequence[Array]) -> Value:
    """x at these indices along each axis. Declines if that would take very many ops."""
    require(all(map(len, picks)), "its output is empty")
    picks = list(picks)
    if x.rank == 4 and max(steps := [even_step(indices) for indices in picks[1:3]]) > 1:
        x = _every_nth(b, x, picks[1:3], steps)
        picks[1:3] = (i if n == 0 else np.arange(len(i)) for i, n in zip(picks[1:3], steps))
    runs = [_runs(indices) for indices in picks]
    # One SLICE serves all the axes that keep a single run.
    spans = [each[0] if len(each) == 1 else (0, side) for each, side in zip(runs, x.shape)]
    x = sliced(b, x, [start for start, _ in spans], [stop - start for start, stop in spans])
    for axis, each in enumerate(runs):
        is_small = 1 < len(each) >= x.channels * len(picks[axis]) / _WEIGHTS_A_PIECE
        are_many = len(each) > _FEW_PIECES and x.channels <= WIDEST_SELECTOR
        if axis == 3 == x.rank - 1 and (is_small or are_many):
            weights = np.eye(x.channels, dtype=np.float32)[picks[axis], None, None]
            x = b.conv(x, *selector(b, x, weights), quant=x.quant)
        elif len(each) > 1:
            require(len(each) <= _MOST_PIECES, f"it would take {len(each)} slices")
            pieces = {run: cut(b, x, axis, *run) for run in dict.fromkeys(each)}
            x = b.concat([pieces[run] for run in each], axis)
    return x


def even_step(indices: Array) -> int:
    """The even, forward spacing of the indices, or 0."""
    gaps = set(np.diff(indices).tolist()) or {1}
    return max(gaps.pop(), 0) if len(gaps) == 1 else 0


def _every_nth(b: Builder, x: Value, picks: Sequence[Array], steps: Sequence[int]) -> Value:
    spans = [
        (int(indices[0]), int(indices[-1]) + step) if step else (0, side)
        for indices, step, side in zip(picks, steps, x.shape[1:3])
    ]
    size = [min(stop, side) - start for (start, stop), side in zip(spans, x.shape[1:3])]
    x = crop(b, x, [start for start, _ in spans], size)
    return b.pool(Op.MAX_POOL_2D, x, 1, [step or 1 for step in steps])


def _runs(indices: Array) -> list[tuple[int, int]]:
    parts = np.split(indices, np.flatnonzero(np.diff(indices) != 1) + 1)
    return [(int(part[0]), int(part[-1]) + 1) for part in parts]


def whole(x: Value) -> list[Array]:
    """The picks that take all of x."""
    return [np.arange(side) for side in x.shape]


def picks_of(node: Node) -> list[list[Array]]:
    """For each output of an op that picks from its input, the indices along each axis."""
    picks = whole(node.input)
    match node.op:
        case Op.SPLIT | Op.SPLIT_V | Op.UNPACK:
            axis = node.attrs["axis"] % len(picks) if node.op == Op.UNPACK else split_axis(node)
            sides = [y.size * len(picks[axis]) // node.input.size for y in node.outputs]
            parts = np.split(picks[axis], np.cumsum(sides[:-1], dtype=int))
            return [[*picks[:axis], part, *picks[axis + 1 :]] for part in parts]
        case Op.SLICE | Op.STRIDED_SLICE:
            index = (span for span in spelled_out(slices(node), len(picks)) if span is not None)
            return [[np.atleast_1d(every[span]) for every, span in zip(picks, index)]]
        case Op.MIRROR_PAD:
            mode, widths = MIRROR_MODES[node.attrs["mode"]], node.inputs[1].array
            return [[np.pad(every, ends, mode) for every, ends in zip(picks, widths)]]
        case Op.GATHER:
            axis, indices = node.attrs["axis"], node.inputs[1]
            require(not node.attrs["batch_dims"], "each sample has indices of its own")
            require(np.isin(indices.array, picks[axis]).all(), "an index lies outside its axis")
            picks[axis] = indices.array.ravel()
        case "REVERSE_V2":
            for axis in node.inputs[1].ints:
                picks[axis] = picks[axis][::-1]
    return [picks]
