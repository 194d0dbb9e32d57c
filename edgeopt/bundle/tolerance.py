"""The stored results of a board's check, and how far rounding alone could move them.

A device, or another interpreter, rounds some of each layer's sums the other way, and the layers
behind it carry that on. So the model is run again with every layer's rounding moved a little.
"""

from __future__ import annotations

import hashlib
import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from edgeopt.bundle.board.check import excess
from edgeopt.bundle.probes import channel_axis
from edgeopt.ir.graph import Graph
from edgeopt.ir.node import Array, Node, Value
from edgeopt.ir.ops.table import WEIGHTED
from edgeopt.runtime.litert import Runner

_VARIANTS = 6
_SHIFT = 0.1  # of a step: the furthest that a channel's rounding is moved
_MEANS_SHIFT = 0.75  # and a mean's, which some kernels round twice
_MARGIN = 1.5  # times the worst variant. benchmarks/board.py shows what passes and what fails
_SPARE_STEPS = 4  # that one number may be off by, though no variant moved any
_STEPS = 255  # in the range of a float output, which has had 8 bits on its way
_INDEX_STEP = 0.1  # so that no class may differ in a few samples, but some pixels may in a mask
_FAINT = 0.02  # a channel of scores is usually under it

Differences = Callable[[Sequence[Array], Sequence[Array]], list[Array]]


@dataclass(frozen=True)
class StoredCheck:
    content: bytes  # an .npz
    is_telling: bool  # whether a ruined model fails it


def stored_check(
    graph: Graph,
    content: bytes,
    samples: list[list[Array]],
    differences: Differences,
    beside_boxes: Sequence[int] | None,
) -> StoredCheck:
    """`graph` is `content`, read. `beside_boxes` are the other outputs, if boxes are paired."""
    results, rng = list(Runner(content).map(samples)), np.random.default_rng(0)
    variants = (Runner(rounding_otherwise(graph, rng)).map(samples) for _ in range(_VARIANTS))
    noise = zip(*(zip(*map(differences, each, results)) for each in variants))
    outputs = list(map(np.array, zip(*results)))
    scales = list(map(_steps_and_scores, graph.outputs, outputs))
    if beside_boxes is not None:  # a box's numbers run from 0 to 1
        boxes = np.array([1 / _STEPS]), np.array([False])
        scales = [boxes, *(scales[number] for number in beside_boxes)]
    steps = [each for each, _ in scales]
    tolerances = [_tolerances(np.array(each, np.float32), *s) for each, s in zip(noise, scales)]
    kinds = {"input": zip(*samples), "output": outputs, "step": steps, "tolerance": tolerances}
    arrays = {f"{kind}{n}": np.array(x) for kind, each in kinds.items() for n, x in enumerate(each)}
    file, checksum = io.BytesIO(), hashlib.sha256(content).hexdigest()
    np.savez_compressed(file, allow_pickle=False, sha256=checksum, **arrays)
    ruined = _ruined(graph)
    faults = zip(*map(differences, Runner(ruined).map(samples), results))
    return StoredCheck(
        file.getvalue(), max(map(excess, faults, steps, tolerances)) > 1 or ruined is graph
    )


def rounding_otherwise(graph: Graph, rng: np.random.Generator) -> Graph:
    """A bias is far finer than its layer's output, so it can move where that is rounded."""
    moved = {}
    for node in graph.nodes:
        bias = node.bias if node.op in WEIGHTED else None
        if bias and bias.is_constant and bias.quant and (step := node.output.quant):
            shift = rng.uniform(-_SHIFT, _SHIFT, bias.shape) * step.scale[0]
            steps = bias.array + np.rint(shift / np.maximum(bias.quant.scale, 1e-30))
            steps += _of_rounded_input(graph, node, rng)
            limits = np.iinfo(bias.dtype)
            data = steps.clip(limits.min, limits.max).astype(bias.dtype)
            moved[bias] = Value.constant(bias.name, data, bias.quant)
    return graph.substitute(moved)


def _ruined(graph: Graph) -> Graph:
    """Its first weights change their signs."""
    weights = (node.weights for node in graph.nodes if node.op in WEIGHTED)
    old = next((each for each in weights if each.is_constant and each.quant), None)
    if not old or not old.quant:
        return graph
    new = Value.constant(old.name, old.quant.quantize(-old.real, old.dtype), old.quant)
    return graph.substitute({old: new})


def _of_rounded_input(graph: Graph, layer: Node, rng: np.random.Generator) -> Array | int:
    """In steps of its bias. A mean hides all earlier rounding, and has no bias to move its own."""
    x, weights, source = layer.input, layer.weights, graph.producer(layer.input)
    if not source or source.op in WEIGHTED or not weights.quant or not weights.is_constant:
        return 0
    if weights.size != x.size * layer.output.size or layer.output.size != weights.shape[0]:
        return 0
    steps = weights.array.reshape(-1, x.size).astype(np.float32) - weights.quant.zero_point[0]
    return np.asarray(np.rint(steps @ rng.uniform(-_MEANS_SHIFT, _MEANS_SHIFT, x.size)))


def _tolerances(noise: Array, steps: Array, are_scores: Array) -> Array:
    """From each variant's differences: one for the scores, and one for the other channels.

    Most scores never move, so they count alike. Any other channel is weighed by its own noise.
    """
    axes = tuple(axis for axis in range(-noise.ndim, 0) if (1, 1, *steps.shape)[axis] == 1)
    own = np.sqrt(np.square(noise).mean(axes, keepdims=True))[0, 0] + steps
    found = []
    for group, weights in ((are_scores, steps), (~are_scores, own)):
        if group.any():
            weights = np.where(group, weights, np.inf)
            worst = max(excess(each, steps, weights[None]) for each in noise)
            spare = _SPARE_STEPS * np.max(steps / weights) / np.sqrt(noise[0].size)
            found.append(weights * (_MARGIN * worst + spare))
    return np.array(found)


def _steps_and_scores(output: Value, results: Array) -> tuple[Array, Array]:
    """For each channel: the least that rounding changes it by, and whether it holds scores."""
    results = np.nan_to_num(results.astype(np.float32))
    axis = channel_axis(results.shape[1:])
    across = tuple(n + 1 for n in range(results.ndim - 1) if axis not in (None, n))
    low, middle, high = np.quantile(results, (0, 0.5, 1), (0, *across), keepdims=True)[:, 0]
    are_scores = (low >= 0) & (high <= 1) & ((middle < _FAINT) | (axis is None))
    if output.quant:
        return np.full(low.shape, 1.01 * output.quant.scale[0]), are_scores
    if not output.is_float:  # an index that differs is off by 1
        return np.full(low.shape, _INDEX_STEP), np.ones(low.shape, bool)
    return np.where(are_scores, 1, high - low + 1e-3 * np.abs(high) + 1e-9) / _STEPS, are_scores
