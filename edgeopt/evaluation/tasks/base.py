"""What every task has. As it stands, it is the task of plain numbers."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np

from edgeopt.data.dataset import Dataset
from edgeopt.evaluation.heads import Probe
from edgeopt.evaluation.scores import Scores
from edgeopt.evaluation.tally import Tally
from edgeopt.ir.node import Array

RATES = {"precision": "Precision", "recall": "Recall", "specificity": "Specificity", "f1": "F1"}


@dataclass(frozen=True)
class TaskView:
    """Its part of the terminal and the page. The keys are fields of `ClassScores`."""

    support: str = "Samples"  # the heading of what a class is counted in
    accuracy: str = "Accuracy"
    columns: Mapping[str, str] = field(default_factory=RATES.copy)  # headings, by key
    telling: str = "f1"  # the key by which a class is the worst


@dataclass(frozen=True, kw_only=True)
class Task:
    """Outputs that no task judges in points, without labels too, answer to the noise floor."""

    name: ClassVar[str] = "other"
    metric: ClassVar[str] = "signal-to-noise"
    view: ClassVar[TaskView] = TaskView()

    class_names: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    scores: frozenset[int] = frozenset()  # the outputs that the host puts through a sigmoid

    @classmethod
    def find(cls, probe: Probe) -> Self | None:
        """The task, if it suits this model and data."""
        return cls(warnings=() if probe.data.task else probe.reading.warnings)

    def answer(self, outputs: list[Array]) -> Any:
        """What the model says of one sample. It is called on the worker threads."""
        return outputs

    def tally(self, data: Dataset) -> Tally | None:
        """A new one to count answers in, if the data's targets can score them."""
        return _MeanError(self) if data.kind == "values" else None

    def amounts(self, answer: Any) -> Array:
        """How much of each of `class_names` it holds. Samples are balanced by this."""
        return np.zeros(0)

    def sameness(self, amounts: Array) -> tuple[Array, int]:
        """The classes of the usual answer, and how many samples have another."""
        answers, counts = np.unique(amounts > 0, axis=0, return_counts=True)
        return answers[counts.argmax()], len(amounts) - int(counts.max())

    @property
    def first_scored(self) -> int:
        """The classes before this one are background."""
        return 0


class _MeanError(Tally):
    """A regressor's, in its own units. No budget in points could apply to it."""

    def __init__(self, task: Task) -> None:
        self._task, self._errors = task, list[float]()

    def add(self, answer: list[Array], target: Array | None) -> None:
        if target is not None and target.size == answer[0].size and target.dtype.kind in "biuf":
            self._errors.append(float(np.abs(answer[0].ravel() - target.ravel()).mean()))

    def score(self, weights: Array | None = None) -> float:
        return math.nan

    def scores(self, groups: Array) -> Scores:
        error = float(np.mean(self._errors)) if self._errors else math.nan
        known = error if math.isfinite(error) else None
        return Scores(self._task.name, self._task.metric, len(groups), mean_absolute_error=known)
