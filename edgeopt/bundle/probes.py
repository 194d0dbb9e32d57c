"""Inputs for a board's check, made from the model alone, so that they hold nobody's data.

On noise, most models give one sure answer or none, and damage does not show in that. So random
shapes are painted on the inputs, and kept if they leave the model in doubt about more classes.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from edgeopt.data.layout import Layout
from edgeopt.evaluation.detection.boxes import softmax
from edgeopt.ir.graph import Graph
from edgeopt.ir.node import Array, Node, Shape, Value
from edgeopt.ir.ops.names import Op
from edgeopt.ir.ops.table import WEIGHTED
from edgeopt.preprocessing.evidence import calibrated_range
from edgeopt.runtime.litert import Runner, in_parallel

_STORED_NUMBERS, _FEWEST, _MOST = 2**21, 6, 16  # in all the inputs and outputs; and the samples
# The search takes about a second: so many multiply-adds, with each number that is painted or
# watched at the price of many.
_WORK, _A_NUMBER, _ROUNDS = 4e10, 400, (2, 12)
_LEFT = 0.25  # of the samples stay as drawn: on a tie, a wrong scale of the logits would not show
_FIRST_SHAPES, _NEW_SHAPES = 12, 2
_SIZES = 0.04, 0.45  # of a shape's half axes, in the picture's sides
_VISIBLE = 0.05  # a probability. Under it, 8 bits show little, so many such are worth no more
_DECIDING = (Op.SOFTMAX, Op.LOGISTIC, Op.ARG_MAX)

Levels = list[Array]  # for each input, from 0 to 1


def probes(graph: Graph, multiply_adds: int) -> list[list[Array]]:
    """Samples in the types of a quantized graph's inputs."""
    rng, numbers = np.random.default_rng(1), sum(x.size for x in (*graph.inputs, *graph.outputs))
    count = int(np.clip(_STORED_NUMBERS // numbers, _FEWEST, _MOST))
    samples = drawn_samples(graph.inputs, count)
    if watched := _watched(graph):
        rounds = int(np.clip(_WORK / (multiply_adds + _A_NUMBER * numbers) / count, *_ROUNDS))
        left = int(_LEFT * count)
        samples[left:] = _evolved(samples[left:], graph, watched, rounds, rng)
    return [_fed(graph, each) for each in samples]


def drawn_samples(inputs: Sequence[Value], count: int) -> list[Levels]:
    rng = np.random.default_rng(0)
    return [[_drawn(x.shape, rng) for x in inputs] for _ in range(count)]


def channel_axis(shape: Shape) -> int | None:
    """The shorter of the two outer axes that have a length. A vector has none."""
    axes = [axis for axis, side in enumerate(shape) if side > 1]
    return min(axes[-1], axes[0], key=shape.__getitem__) if axes[1:] else None


def _evolved(
    samples: list[Levels],
    graph: Graph,
    watched: dict[Value, str | None],
    rounds: int,
    rng: np.random.Generator,
) -> list[Levels]:
    runner = Runner(graph.between(graph.inputs, watched))

    def doubts(candidates: Sequence[Levels]) -> Array:
        def of(number: int) -> Array:
            outputs = runner(*_fed(graph, candidates[number]))
            return np.concatenate(list(map(_doubt, outputs, watched, watched.values())))

        return np.array(list(in_parallel(of, len(candidates))))

    def worth(found: Array) -> float:
        return float((found.sum(axis=0) ** 0.25).sum())  # concave, so that every class gets a turn

    known = doubts(samples)
    for _ in range(rounds):
        rivals = [_changed(each, samples[rng.integers(len(samples))], rng) for each in samples]
        for number, doubt in enumerate(doubts(rivals)):
            tried = known.copy()
            tried[number] = doubt
            if worth(tried) > worth(known):
                known, samples[number] = tried, rivals[number]
    return samples


def _watched(graph: Graph) -> dict[Value, str | None]:
    """What enters the ops that decide, with the op; or else the last integers, which may clip."""
    inner: set[Value] = set()  # those that a layer with weights still depends on
    last: list[Node] = []
    for node in reversed(graph.nodes):
        if node.op in WEIGHTED or not inner.isdisjoint(node.outputs):
            inner.update(node.inputs)
        else:
            last.append(node)
    deciding: dict[Value, str | None] = {
        node.input: node.op for node in last if node.op in _DECIDING and node.variables
    }
    ends = [*graph.outputs, *(node.input for node in last if node.op == Op.DEQUANTIZE)]
    return deciding or {value: None for value in ends if value.quant and not value.is_constant}


def _doubt(numbers: Array, value: Value, op: str | None) -> Array:
    """For each channel. It is highest halfway, where a change shows most, and never quite 0."""
    axis = None if op == Op.SOFTMAX else channel_axis(numbers.shape)
    rows = np.moveaxis(np.atleast_1d(numbers), -1 if axis is None else axis, -1)
    rows = (
        rows.reshape(-1, rows.shape[-1])
        if op == Op.SOFTMAX or axis is not None
        else rows.reshape(1, -1)
    )
    if op == Op.LOGISTIC:
        shares = 1 / (1 + np.exp(np.minimum(np.abs(rows), 80)))
    elif op:
        shares = softmax(rows)
    else:
        low, high = _range_of(value)
        shares = (rows - low) / (high - low)
    # An index shows nothing short of another winner, and a near tie would only be noise in it.
    doubt = shares if op == Op.ARG_MAX else shares * (1 - shares)
    squares = np.square(np.nan_to_num(doubt), dtype=float)
    return np.asarray((squares**2 / (squares + _VISIBLE**2)).sum(axis=0))


def _fed(graph: Graph, sample: Levels) -> list[Array]:
    arrays = []
    for x, levels in zip(graph.inputs, sample):
        if x.dtype.itemsize == 1 and x.dtype.kind in "iu":
            low, high = float(np.iinfo(x.dtype).min), float(np.iinfo(x.dtype).max)
        else:  # 0 and 1 are indices in any table
            low, high = calibrated_range(graph, x) or (0, 1)
        values = low + levels * (high - low)
        arrays.append((values if x.is_float else np.rint(values)).astype(x.dtype).reshape(x.shape))
    return arrays


def _range_of(value: Value) -> list[float]:
    assert value.quant
    limits = np.iinfo(value.dtype)
    return list(value.quant.dequantize(np.array([limits.min, limits.max])))


def _drawn(shape: Shape, rng: np.random.Generator) -> Array:
    """An image as (height, width, channels), and anything else flat."""
    layout = Layout.of(shape[1:]) if shape[:1] == (1,) else None
    if layout is None or layout.channels_first:
        spread = rng.uniform(0.03, 0.3)
        return rng.normal(0.5, spread, int(np.prod(shape))).clip(0, 1).astype(np.float32)
    image = np.empty((layout.height, layout.width, layout.channels), np.float32)
    image[:] = _colour(layout.channels, rng)
    return _painted(image, _FIRST_SHAPES, rng)


def _changed(sample: Levels, other: Levels, rng: np.random.Generator) -> Levels:
    """A blend lies near the border between two answers."""
    if rng.random() < 0.2:
        share = rng.uniform(0.1, 0.9)
        return [own + share * (theirs - own) for own, theirs in zip(sample, other)]
    return [
        _painted(x.copy(), _NEW_SHAPES, rng) if x.ndim == 3 else _nudged(x, rng) for x in sample
    ]


def _nudged(levels: Array, rng: np.random.Generator) -> Array:
    steps = rng.normal(0, 0.2, levels.shape) * (rng.random(levels.shape) < rng.random())
    return np.asarray((levels + steps).clip(0, 1), np.float32)


def _painted(image: Array, count: int, rng: np.random.Generator) -> Array:
    """With ovals and boxes, some of them striped and some with a core of another colour."""
    sides = np.array(image.shape[:2])
    for _ in range(count):
        centre, size = rng.random(2) * sides, np.exp(rng.uniform(*np.log(_SIZES)))
        radii = np.maximum(size * rng.uniform(0.6, 1.4, 2) * sides, 1)
        start, stop = np.clip([centre - radii, centre + radii + 1], 0, sides).astype(int)
        y, x = ((np.arange(a, b) - c) / r for a, b, c, r in zip(start, stop, centre, radii))
        power = rng.choice([2, 2, 8])
        reach = np.abs(y[:, None]) ** power + np.abs(x) ** power
        part, inside = image[start[0] : stop[0], start[1] : stop[1]], reach < 1
        part[inside] = _colour(image.shape[2], rng)
        if (kind := rng.random()) < 0.3:
            inside &= np.sin(rng.normal(0, 12) * y[:, None] + rng.normal(0, 12) * x) > 0
        elif kind < 0.7:
            inside &= reach < rng.uniform(0.1, 0.7)
        part[inside] = _colour(image.shape[2], rng)
    return image


def _colour(channels: int, rng: np.random.Generator) -> Array:
    return np.asarray((rng.random() + rng.normal(0, 0.2, channels)).clip(0, 1))
