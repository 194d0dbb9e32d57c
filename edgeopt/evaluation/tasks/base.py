"""What every task has. As it stands, it is the task of plain numbers."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np

from edgeopt.data.augmentation import Augment, Move
from edgeopt.data.dataset import Dataset
from edgeopt.data.source import DataSpec, SampleSource, spread
from edgeopt.evaluation.heads import Probe
from edgeopt.evaluation.scores import Scores
from edgeopt.evaluation.tally import Tally
from edgeopt.ir.graph import Graph
from edgeopt.ir.node import Array, Shape

_TARGETS_PROBED, _MOST_UNITS = 64, 256  # a larger output is one quantity

RATES = {"precision": "Precision", "recall": "Recall", "specificity": "Specificity", "f1": "F1"}


@dataclass(frozen=True)
class TaskView:
    """Its part of the terminal and the page. The keys are fields of `ClassScores`."""

    support: str = "Samples"  # the heading of what a class is counted in
    accuracy: str = "Accuracy"
    columns: Mapping[str, str] = field(default_factory=RATES.copy)  # headings, by key
    telling: str = "f1"  # the key by which a class is the worst
    least_support: int = 1  # with less, a class's change is mostly luck, and is not singled out


@dataclass(frozen=True, kw_only=True)
class Task:
    """Outputs that no task judges in points, without labels too, answer to the noise floor."""

    name: ClassVar[str] = "other"
    metric: ClassVar[str] = "signal-to-noise"
    view: ClassVar[TaskView] = TaskView()
    mirrors: ClassVar[bool] = False  # with true targets in use, when left and right may matter
    # Whether one sample holds so many answers that a few give an interval to trust.
    is_dense: ClassVar[bool] = False
    slight_error: ClassVar[float] = 7e-4  # an output error that costs under a fifth of a point

    labelled: bool = False  # the targets can score it
    class_names: tuple[str, ...] = ()
    first_scored: int = 0  # the classes before this one are background
    warnings: tuple[str, ...] = ()
    # For each output whose sigmoid is left to the host, which of its numbers are logits.
    score_logits: Mapping[int, Array] = field(default_factory=dict)

    @classmethod
    def read(cls, source: Any, spec: DataSpec) -> SampleSource | None:
        """The samples, if their targets are of its own kind. All share labels, masks and values."""
        return None

    @classmethod
    def find(cls, probe: Probe) -> Self | None:
        """The task, if it suits this model and data."""
        data, size = probe.data, probe.graph.outputs[0].size
        first = np.asarray(data.target(0)) if data.kind == "values" else np.zeros(0)
        labelled = first.size == size and first.dtype.kind in "biuf"
        if data.task:
            return cls(labelled=labelled)
        return cls(
            labelled=labelled, warnings=probe.reading.warnings, score_logits=probe.score_logits
        )

    def answer(self, outputs: list[Array]) -> Any:
        """What the model says of one sample. It is called on the worker threads."""
        return outputs

    def as_measured(self, outputs: list[Array]) -> list[Array]:
        """For their signal-to-noise."""
        return outputs

    def dilution(self, amounts: Array) -> float:
        """By how much the output error understates what a class may lose."""
        return 1.0

    def unsquashed(self, graph: Graph) -> Graph:
        """The graph whose outputs `directions` takes."""
        return graph

    def directions(self, outputs: list[list[Array]], rng: np.random.Generator) -> list[list[Array]]:
        """For each sample and output, a random direction that tells what an error there costs.

        The cost is the mean square of the error's product with it. Here that is the error's share
        of each unit's variance.
        """
        by_output = []
        for arrays in map(np.array, zip(*outputs)):
            each_number = arrays.var(axis=0, dtype=float)
            variance = np.atleast_1d(each_number).reshape(-1, *each_number.shape[-1:]).mean(axis=0)
            weights = 1 / np.sqrt(np.where(variance > 0, variance, np.inf) * each_number.size)
            by_output.append((signs(rng, arrays.shape) * weights).astype(np.float32))
        return list(map(list, zip(*by_output)))

    def tally(self, data: Dataset) -> Tally | None:
        """A new one to count answers in, if the data's targets can score them."""
        return _MeanError(self, data) if self.labelled else None

    def follower(self, data: Dataset) -> Callable[[Array, Move], Array] | None:
        """What takes a target along when its image is moved; None if it cannot follow."""
        if data.kind == "masks":
            return lambda mask, move: move.of_image(mask)
        return (lambda label, _: label) if data.kind == "labels" else None

    def augmentation(self, data: Dataset, labelled: bool) -> Augment | None:
        """Unless `labelled`, only a teacher is learned from, which sees the changed image too."""
        follow = self.follower(data) if labelled else None
        if labelled and not follow:
            return None

        def augment(sample: Sequence[Array], target: Any, rng: np.random.Generator) -> Any:
            move = Move.drawn(rng, self.mirrors or not labelled, may_rise=not data.spec.has_clips)
            inputs = [
                layout.to_tensor(move.of_image(layout.to_image(x))) if layout else x
                for x, layout in zip(sample, data.layouts)
            ]
            return inputs, follow(target, move) if follow else target

        return augment

    def is_absurdly_sure(self, outputs: list[Array]) -> bool:
        return False

    def amounts(self, answer: Any) -> Array:
        """How much of each of `class_names` it holds. Samples are balanced by this."""
        return np.zeros(0)

    def sameness(self, amounts: Array) -> tuple[Array, int]:
        """The classes of the usual answer, and how many samples have another."""
        answers, counts = np.unique(amounts > 0, axis=0, return_counts=True)
        return answers[counts.argmax()], len(amounts) - int(counts.max())


def signs(rng: np.random.Generator, shape: Shape) -> Array:
    return np.asarray(2 * rng.integers(2, size=shape, dtype=np.int8) - 1, np.float32)


class _MeanError(Tally):
    """A regressor's. No budget in points applies to it, but it shows one that is fed wrongly."""

    metric, has_losses = "gain over guessing the mean", True

    def __init__(self, task: Task, data: Dataset) -> None:
        self._task, self._errors, self._losses = task, list[float](), list[float]()
        size = np.asarray(data.target(0)).size
        some = (np.asarray(data.target(n)).ravel() for n in spread(len(data), _TARGETS_PROBED))
        targets = np.array([each for each in some if each.size == size], float)
        self._guessing = np.abs(targets - targets.mean(axis=0)).mean(axis=0)  # each unit's error
        if len(self._guessing) > _MOST_UNITS:
            self._guessing[:] = self._guessing.mean()

    def add(self, answer: list[Array], target: Array) -> None:
        if target.size == answer[0].size:
            self._errors.append(float(np.abs(answer[0].ravel() - target.ravel()).mean()))
        self._losses.append(self.loss(answer, target))

    def loss(self, outputs: list[Array], target: Array) -> float:
        """Guessing the mean loses a quarter."""
        varies = self._guessing > 0
        if target.size != outputs[0].size or not varies.any():
            return 0.0
        errors = np.abs(outputs[0].ravel() - target.ravel())[varies] / self._guessing[varies]
        return float(np.nan_to_num(errors / 4).clip(0, 1).mean())

    def score(self, weights: Array | None = None) -> float:
        return 100 * (1 - 4 * float(np.average(self._losses, weights=weights)))

    def scores(self, groups: Array) -> Scores:
        error = float(np.mean(self._errors))
        known = error if math.isfinite(error) else None
        return Scores(self._task.name, self._task.metric, len(groups), mean_absolute_error=known)

    def near_chance(self) -> str | None:
        if self.score() > 0:
            return None
        return (
            "The model is no nearer to the targets than their mean is. Check --preprocess. If the "
            "targets are in other units than its outputs, leave them out."
        )
