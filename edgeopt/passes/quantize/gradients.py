"""Measures effects: one backward pass gives each value's gradient, towards a random probe.

The probe is drawn so that its squared gradient averages to what an error costs the task.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from edgeopt.evaluation.tasks.base import Task, signs
from edgeopt.evaluation.tasks.overlaps import Masks
from edgeopt.frameworks import tensorflow
from edgeopt.ir.batching import takes_batches
from edgeopt.ir.graph import Graph
from edgeopt.ir.node import Array, Value
from edgeopt.ir.ops.elementwise import CLIPS
from edgeopt.passes.quantize.effects import Effects
from edgeopt.passes.quantize.statistics import Extremes, Statistics
from edgeopt.progress import track
from edgeopt.runtime.litert import Runner, Sample, in_parallel
from edgeopt.training.cells import CellDistillation, Level
from edgeopt.training.executor import Tensor, computable_part, execute

_BINS = 64
_VALUES_A_SAMPLE = 2**15  # of one tensor, that are counted
_VALUES_A_BATCH = 2**25  # of all tensors
_LARGEST_BATCH = 16
# A channel goes further on new samples than it went on these. How much further is measured by how
# its largest values lie apart (Hill, 1975). Here are some such distances, and the values at each.
_BEYOND, _VALUES_BEYOND = np.array([0, 1, 3]), np.array([3, 1, 0.1])
# Clipped values err together, so their errors count several times. But a large map is clipped in
# few of its pixels and few images, which changes fewer answers than the same error in all,
# unless each pixel is an answer.
_MOST_CLIPPING, _SIDE_AT_ONCE = 4.0, 24


@dataclass(frozen=True)
class Probe:
    graph: Graph
    draws: Sequence[Sequence[Array]]  # for each sample, an array for each output of the graph
    # A number, from those outputs and draws by the outputs' names.
    project: Callable[[Mapping[str, Tensor], Mapping[str, Tensor]], Tensor]
    gives_masks: bool = False

    @classmethod
    def of_task(cls, whole: Graph, task: Task, samples: Sequence[Sample]) -> Probe:
        """Where an op without a gradient follows, what it reads counts as plain numbers."""
        graph = computable_part(wanted := task.unsquashed(whole))
        task = task if graph.outputs == wanted.outputs else Task()
        draws = task.directions(list(Runner(graph).map(samples)), np.random.default_rng(0))

        def project(values: Mapping[str, Tensor], drawn: Mapping[str, Tensor]) -> Tensor:
            return sum(tensorflow().reduce_sum(values[name] * x) for name, x in drawn.items())

        return cls(graph, draws, project, isinstance(task, Masks))

    @classmethod
    def of_cells(cls, body: Graph, levels: Sequence[Level], count: int) -> Probe:
        """A detector's, at its last maps."""
        cells, rng = CellDistillation(levels), np.random.default_rng(0)
        graph = body.between(body.inputs, (body.values[name] for name in cells.taps))
        draws = [[signs(rng, v.shape).astype(np.int8) for v in graph.outputs] for _ in range(count)]

        def project(values: Mapping[str, Tensor], drawn: Mapping[str, Tensor]) -> Tensor:
            return sum(map(tensorflow().reduce_sum, cells.probes(values, drawn)))

        return cls(graph, draws, project)


def measure_effects(
    probe: Probe, seen: Statistics, samples: Sequence[Sample]
) -> dict[str, Effects]:
    """For each observed tensor that the probe reads, or depends on."""
    graph = probe.graph
    values = [value for name, value in graph.values.items() if name in seen and value.size]
    backward = _backward_pass(probe, values)
    fitting = _VALUES_A_BATCH // sum(value.size for value in values)
    batch = min(max(fitting, 1), _LARGEST_BATCH, len(samples)) if takes_batches(graph) else 1
    totals = [_Totals(value, seen[value.name]) for value in values]

    def add(start: int) -> None:
        given = [(*samples[n], *probe.draws[n]) for n in range(start, start + batch)]
        pairs = backward(*map(_stacked, (*graph.inputs, *graph.outputs), zip(*given)))
        list(in_parallel(lambda n: totals[n].add(pairs[n], batch), len(values)))

    for start in track(range(0, len(samples), batch), "Weighing values"):
        add(min(start, len(samples) - batch))  # the last may overlap, so that all have one shape
    return {each.value.name: each.effects(graph, probe.gives_masks) for each in totals}


def _stacked(value: Value, arrays: Sequence[Array]) -> Array:
    shape = (len(arrays), *value.shape[1:]) if len(arrays) > 1 else value.shape
    return np.array(arrays, value.dtype).reshape(shape)


def _backward_pass(probe: Probe, values: Sequence[Value]) -> Any:
    """From a batch's inputs and draws, to each value beside its gradient."""
    tf, graph = tensorflow(), probe.graph

    def run(*given: Tensor) -> list[tuple[Tensor, Tensor]]:
        inputs, draws = given[: len(graph.inputs)], given[len(graph.inputs) :]
        with tf.GradientTape() as tape:
            tape.watch([x for x in inputs if x.dtype.is_floating])
            computed = execute(graph, inputs, computed=lambda _, x: _watched(tape, x))
            total = probe.project(computed, {v.name: x for v, x in zip(graph.outputs, draws)})
        tensors = [computed[value.name] for value in values]
        return list(zip(tensors, tape.gradient(total, tensors, unconnected_gradients="zero")))

    return tf.function(run, autograph=False)  # which also drops the weights' gradients


def _watched(tape: Any, tensor: Tensor) -> Tensor:
    tensor = tensorflow().convert_to_tensor(tensor)
    if tensor.dtype.is_floating:
        tape.watch(tensor)
    return tensor


class _Totals:
    def __init__(self, value: Value, seen: Extremes) -> None:
        self.value, self._seen, self._samples, self._rows = value, seen, 0, 0.0
        self._weights = np.zeros(value.channels * _BINS)
        self._sums, self._squares, self._active = np.zeros((3, value.channels))
        self._rng = np.random.default_rng(0)

    def add(self, with_gradient: Sequence[Tensor], samples: int) -> None:
        channels, (low, high) = self.value.channels, self._seen.widest
        x, slopes = (np.asarray(memoryview(t)).reshape(-1, channels) for t in with_gradient)
        rows, most = len(x), max(samples * _VALUES_A_SAMPLE // channels, 1)
        counts = np.ones(rows, np.float32)
        if rows > most:
            picked, counts = self._drawn(slopes, most)
            x, slopes = x.take(picked, axis=0), slopes.take(picked, axis=0)
        active = (x != 0) * counts[:, None]  # zero is on every scale's steps
        weights = np.square(slopes) * active
        if not np.isfinite(weights).all():  # a root has no slope at zero
            weights = np.nan_to_num(weights, posinf=0)
        bins = ((x - low) * ((_BINS - 1) / np.maximum(high - low, 1e-30)) + 0.5).clip(0, _BINS - 1)
        cells = bins.astype(np.int32) + _BINS * np.arange(channels, dtype=np.int32)
        self._weights += np.bincount(cells.ravel(), weights.ravel(), channels * _BINS)
        self._sums += counts @ x
        self._squares += counts @ np.square(x)
        self._active += active.sum(axis=0)
        self._samples, self._rows = self._samples + samples, self._rows + float(counts.sum())

    def _drawn(self, slopes: Array, count: int) -> tuple[Array, Array]:
        """Rows, and how many each stands for. Half go by effect, or a lesion would be missed."""
        effect = np.nan_to_num(np.einsum("rc,rc->r", slopes, slopes), posinf=0).astype(float)
        chances = effect + (effect.mean() or 1)
        ends = np.cumsum(chances)
        points = (np.arange(count) + self._rng.random(count)) * (ends[-1] / count)
        picked = np.searchsorted(ends, points).clip(max=len(ends) - 1)
        return picked, (ends[-1] / count / chances[picked]).astype(np.float32)

    def effects(self, graph: Graph, gives_masks: bool) -> Effects:
        seen, weights = self._seen, self._weights.reshape(-1, _BINS) / self._samples
        rounding = weights.sum(axis=1)
        variance = (self._squares / self._rows - np.square(self._sums / self._rows)).clip(0)
        pixels = self.value.size / self.value.channels
        active = self._active / self._rows * pixels
        one_value = rounding / np.maximum(active, 1 / self._samples) / len(seen.reach)
        node = graph.producer(self.value)
        limits = CLIPS.get(node.activation if node else "", (-np.inf, np.inf))
        beyond = np.multiply.outer(seen.widest, np.exp(seen.tail_index * _BEYOND)).clip(*limits)
        levels = np.concatenate(
            [np.linspace(seen.widest[0], seen.widest[1], _BINS).T, *beyond], axis=1
        )
        weights = np.concatenate([weights, *[np.outer(one_value, _VALUES_BEYOND)] * 2], axis=1)
        weights *= np.clip(_SIDE_AT_ONCE / np.sqrt(pixels), int(gives_masks), _MOST_CLIPPING)
        return Effects.measured(rounding, variance, *np.array([levels, weights], np.float32))
