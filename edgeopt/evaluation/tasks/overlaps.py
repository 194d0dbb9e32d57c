"""Masks, and several labels a sample. Dice and F1 are one measure: the overlap of two sets."""

from __future__ import annotations

import numpy as np

from edgeopt.evaluation.estimate import ExpectedOverlap
from edgeopt.evaluation.heads import Head
from edgeopt.evaluation.intervals import Interval, Ratios, bootstrap
from edgeopt.evaluation.scores import ratio
from edgeopt.evaluation.tasks.base import TaskView
from edgeopt.evaluation.tasks.deciding import Counts, Deciding, margins
from edgeopt.ir.node import Array

_LARGE_CLASS = 0.1  # of the pixels


class _Overlaps(Counts):
    def __init__(self, task: Deciding) -> None:
        super().__init__(task)
        self._counts: list[Array] = []  # a sample: right, predicted and true places of each class
        self._ratios: Ratios | None = None

    def add(self, answer: Array, target: Array) -> None:
        classes, self._ratios = self.head.classes, None
        if self.head.exclusive:
            # Row 0 takes the ignored pixels, whose target is -1.
            cells = (target.ravel() + 1) * np.int32(classes) + answer
            matrix = np.bincount(cells, minlength=(classes + 1) * classes).reshape(-1, classes)[1:]
            self.confusion += matrix
            self.places += int(matrix.sum())
            self._counts.append(margins(matrix))
        else:
            true = self.head.rows(target) > 0.5
            self.places += len(answer)
            self._counts.append(np.array([answer & true, answer, true]).sum(axis=1))

    @property
    def totals(self) -> Array:
        return np.asarray(np.sum(self._counts, axis=0), float)

    def score(self, weights: Array | None = None) -> float:
        if self._ratios is None:
            right, predicted, true = self._by_sample()[..., self.scored]
            self._ratios = Ratios(2 * right, predicted + true)
        return self._ratios.score(weights)

    def interval(self, groups: Array) -> Interval | None:
        return bootstrap(self.score, groups)

    def distance(self, p: Array, truth: Array) -> float:
        p, truth = p[self.head.first_scored :], truth[self.head.first_scored :]
        return float(1 - (2 * (p * truth).sum() + 1) / (p.sum() + truth.sum() + 1))

    def area_errors(self) -> list[float | None]:
        if not self.head.layout:
            return super().area_errors()
        _, predicted, true = self._by_sample()
        errors = np.abs(predicted - true) / np.maximum(true, 1) * (true > 0)
        return list(map(ratio, errors.sum(axis=0), (true > 0).sum(axis=0)))

    def _by_sample(self) -> Array:
        return np.array(self._counts, float).transpose(1, 0, 2)


class Multilabel(Deciding):
    name, metric = "multilabel", "mean F1"
    counts, estimator = _Overlaps, ExpectedOverlap

    @staticmethod
    def as_own(head: Head) -> Head | None:
        return head.unit_by_unit() if head.may_overlap and not head.layout else None


class Masks(Multilabel):
    name, metric, is_dense = "masks", "mean foreground Dice", True
    view = TaskView(
        "Pixels",
        "Pixel accuracy",
        {"f1": "Dice", "iou": "IoU", "area_error": "Area error", "recall": "Recall"},
    )

    @staticmethod
    def as_own(head: Head) -> Head | None:
        return head if head.layout else None

    def dilution(self, amounts: Array) -> float:
        """The error is a mean over all pixels, and a small class's Dice is not."""
        assert self.head.layout
        areas = amounts.mean(axis=0) / (self.head.layout.height * self.head.layout.width)
        return _LARGE_CLASS / float(areas[areas > 0].min(initial=_LARGE_CLASS))

    def sameness(self, amounts: Array) -> tuple[Array, int]:
        """Masks that hold the same classes still differ. Only empty ones are alike."""
        return np.zeros(amounts.shape[1], bool), int(amounts.any(axis=1).sum())
