"""Quantization-aware training, by distillation from the float model."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from edgeopt.data.dataset import Dataset
from edgeopt.evaluation.heads import Head
from edgeopt.evaluation.recording import Recording
from edgeopt.frameworks import tensorflow
from edgeopt.ir.graph import Graph
from edgeopt.ir.node import Value
from edgeopt.passes.quantize.fake import FakeQuantization
from edgeopt.passes.quantize.levels import find_levels
from edgeopt.passes.quantize.parts import joined
from edgeopt.passes.quantize.statistics import Range
from edgeopt.passes.quantize.tuned import QuantConfig
from edgeopt.training.batches import Feed
from edgeopt.training.cells import CellDistillation
from edgeopt.training.distillation import Distillation, relative_error
from edgeopt.training.executor import Tensor, computable_part
from edgeopt.training.hooks import Hook, Supervision, TrainingStep
from edgeopt.training.loop import TrainingSchedule, train

Judge = Callable[[Graph], float]

_STEPS, _RATE = 1000, 0.03  # the rate is in int8 steps of a weight
_LABEL_WEIGHT = 0.1  # the aim is the original's behaviour; labels only break ties
_PIXELS_PER_BATCH, _SMALLEST_BATCH, _LARGEST_BATCH = 16 * 128 * 128, 2, 16
_CHECKS = 4  # each quantizes the model and runs it on the validation samples


def qat(
    start: QuantConfig, data: Dataset, judge: Judge, seconds: float, seed: int, original: Recording
) -> QuantConfig:
    """Train the whole int8 model to give the original's outputs, and the labels if it has them.

    Where a tail or the host decodes them, the body is trained to give what it gives in float.
    """
    feed = Feed(data, start.ideal, None, original.task.augmentation(data, False), seed)
    if cells := _cells(start, data):
        return _train(start, feed, [cells], judge, seconds, _up_to(start.graph, cells))
    if limits := start.limits:
        ends = [value for value in computable_part(start.graph).outputs if value.is_float]
        return _train(start, feed, [_WithinLimits(ends, limits)], judge, seconds)
    hooks: list[Hook] = [Distillation(start.graph, original.graph)]
    labels = None
    if (task := original.deciding) and task.labelled and _is_supervisable(task.head):
        hooks.append(Supervision(partial(_cross_entropy, task.head), _LABEL_WEIGHT))
        labels = data.target
    augment = original.task.augmentation(data, labels is not None)
    feed = Feed(data, original.graph, labels, augment, seed)
    return _train(start, feed, hooks, judge, seconds)


def _cells(start: QuantConfig, data: Dataset) -> CellDistillation | None:
    """A detector's loss."""
    levels = find_levels(joined(start.ideal, start.tail) if start.tail else start.ideal, data)
    return CellDistillation(levels) if levels else None


def _up_to(graph: Graph, hook: Hook) -> Graph:
    return graph.between(graph.inputs, (graph.values[name] for name in hook.taps))


def _is_supervisable(head: Head) -> bool:
    return head.output == 0 and head.exclusive and head.form != "indices"


def _cross_entropy(head: Head, labels: Tensor, output: Tensor) -> Tensor:
    tf = tensorflow()
    if head.layout and head.layout.channels_first:
        output = tf.transpose(output, (0, 2, 3, 1))
    rows, labels = tf.reshape(output, (-1, head.units)), tf.reshape(tf.cast(labels, "int32"), [-1])
    if head.units == 1:
        yes = tf.sigmoid(rows) if head.form == "logits" else rows
        rows = tf.concat([1 - yes, yes], -1)
    elif head.is_logarithmic:
        rows = tf.nn.softmax(rows)
    # An ignored pixel, labelled -1, gets a row of zeros.
    return -tf.reduce_sum(tf.one_hot(labels, head.classes) * tf.math.log(rows + 1 / 256), -1)


def _train(
    start: QuantConfig,
    feed: Feed,
    hooks: Sequence[Hook],
    judge: Judge,
    seconds: float,
    part: Graph | None = None,
) -> QuantConfig:
    fake = FakeQuantization(start.plan, _RATE)
    scored: list[tuple[float, QuantConfig]] = []

    def judge_in_int8(graph: Graph) -> float:
        config = replace(start, graph=graph, plan=fake.plan)
        scored.append((judge(config.quantized()), config))
        return scored[-1][0]

    image = max(start.graph.inputs, key=lambda value: value.size)
    batch = min(
        max(_PIXELS_PER_BATCH * image.channels // image.size, _SMALLEST_BATCH), _LARGEST_BATCH
    )
    schedule = TrainingSchedule(_STEPS, seconds, batch, _CHECKS)
    train(start.graph, feed, [fake, *hooks], schedule, judge_in_int8, "Training in int8", part)
    return min(scored, key=lambda pair: pair[0])[1] if scored else start


class _WithinLimits(Hook):
    """Matches the teacher's values, as far as their ranges are meant to hold them."""

    def __init__(self, ends: Sequence[Value], limits: Mapping[str, Range]) -> None:
        self._limits = limits
        self.taps = [value.name for value in ends]

    def loss(self, step: TrainingStep) -> Tensor:
        return sum(relative_error(step.values[name], self._aim(name, step)) for name in self.taps)

    def _aim(self, name: str, step: TrainingStep) -> Tensor:
        if name not in self._limits:
            return step.teacher[name]
        return tensorflow().clip_by_value(step.teacher[name], *self._limits[name])
