"""One model's answers against the targets, for a score of any kind."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any, Self

import numpy as np

from edgeopt.data.dataset import Dataset
from edgeopt.errors import DataError
from edgeopt.evaluation.intervals import RESAMPLES, Interval, bootstrap
from edgeopt.evaluation.scores import Scores
from edgeopt.ir.node import Array

# metric(targets, outputs): the targets stacked, or None; each output stacked. Higher is better.
Metric = Callable[[Array | None, list[Array]], float]


class Tally(ABC):
    metric: str  # the name of its score
    resamples = RESAMPLES
    has_losses = False

    @abstractmethod
    def add(self, answer: Any, target: Any) -> None:
        """One sample's."""

    @abstractmethod
    def score(self, weights: Array | None = None) -> float:
        """In points, counting each sample `weights` times. NaN where nothing is there to score."""

    @abstractmethod
    def scores(self, groups: Array) -> Scores:
        """Every figure, for the report."""

    def interval_of_drop(self, after: Self, groups: Array) -> Interval | None:
        return bootstrap(lambda each: self.score(each) - after.score(each), groups, self.resamples)

    def loss(self, outputs: list[Array], target: Array) -> float:
        """Of one sample, smooth, from 0 to 1. Only with `has_losses`; scalings are raced by it."""
        raise NotImplementedError

    def score_if_reordered(self) -> float:
        """With each class taken for the one that the model usually says."""
        return self.score()

    def misordered(self) -> str | None:
        """A warning if the model tells the classes apart, but under other numbers."""
        return None

    def near_chance(self) -> str | None:
        """A warning if the model does little better than guessing."""
        return None


class MetricTally(Tally):
    """Holds every output, for a score that no sum of counts gives, such as a user's own."""

    resamples = 100  # each is a call of the metric

    def __init__(self, task: str, name: str, metric: Metric, data: Dataset) -> None:
        self._task, self.metric, self._function, self._data = task, name, metric, data
        self._answers: list[list[Array]] = []

    def add(self, answer: list[Array], target: Any) -> None:
        self._answers.append([each[0] if each.shape[:1] == (1,) else each for each in answer])

    def score(self, weights: Array | None = None) -> float:
        targets, outputs = self._targets, self._outputs
        if weights is None:
            if not math.isfinite(score := float(self._function(targets, outputs))):
                raise DataError(
                    f"The metric gave {score}. It must give a number, higher for better."
                )
            return score
        drawn = np.arange(len(weights)).repeat(weights.astype(int))
        try:
            own = None if targets is None else targets[drawn]
            return self._function(own, [output[drawn] for output in outputs])
        except (ValueError, ZeroDivisionError):  # a draw can lack a class that the metric needs
            return math.nan

    def scores(self, groups: Array) -> Scores:
        return Scores(self._task, self.metric, len(groups), self.score())

    @cached_property
    def _outputs(self) -> list[Array]:
        return list(map(np.stack, zip(*self._answers)))

    @cached_property
    def _targets(self) -> Array | None:
        if self._data.kind == "unlabelled":
            return None
        targets = [np.asarray(self._data.target(n)) for n in range(len(self._data))]
        if len({target.shape for target in targets}) == 1:
            return np.array(targets)
        return np.fromiter(targets, object)  # each image's own number of boxes, say
