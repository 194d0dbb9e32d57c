"""One model's decisions against the labels: counts, and the metrics that follow from them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from edgeopt.data.source import listed
from edgeopt.evaluation.intervals import (
    Interval,
    Ratios,
    bootstrap,
    widened,
    wilson,
)
from edgeopt.evaluation.outputs import Head, Task
from edgeopt.ir.node import Array

METRICS: dict[Task, str] = {
    "classes": "accuracy",
    "multilabel": "mean F1",
    "masks": "mean foreground Dice",
    "other": "signal-to-noise",
}
LARGEST_CONFUSION = 200  # classes; a larger matrix would be most of the report
NEAR_CHANCE = 0.1  # of the way from chance to a perfect score


@dataclass(frozen=True)
class ClassScores:
    """In percent, but for `mcc`. None where the definition divides by zero."""

    name: str
    support: int  # samples, or pixels
    precision: float | None
    recall: float | None
    specificity: float | None
    f1: float | None  # of pixels, this is Dice
    iou: float | None
    mcc: float | None
    area_error: float | None  # |predicted - true| / true, averaged over masks with the class


@dataclass(frozen=True)
class Scores:
    """Precision to IoU are means over the classes that the samples hold, without background."""

    task: Task
    metric: str
    samples: int
    score: float | None = None
    interval: Interval | None = None
    accuracy: float | None = None
    precision: float | None = None
    recall: float | None = None
    specificity: float | None = None
    f1: float | None = None
    iou: float | None = None
    mcc: float | None = None
    mean_absolute_error: float | None = None  # of a regressor, in its own units
    confusion: list[list[int]] | None = None  # [true][predicted]
    worst_class: str | None = None
    classes: list[ClassScores] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


class Tally:
    """Counts decisions against targets, a sample at a time."""

    def __init__(self, head: Head, names: Sequence[str]) -> None:
        self.head = head
        self.names = head.names(names)
        self._confusion = np.zeros((head.classes,) * 2 if head.exclusive else (0, 0), np.int64)
        self._right: list[bool] = []
        self._counts: list[Array] = []  # a sample: right, predicted and true places of each class
        self._places = 0

    def add(self, decided: Array, target: Array) -> None:
        classes = self.head.classes
        if self.head.task == "classes":
            self._confusion[int(target), decided[0]] += 1
            self._right.append(bool(decided[0] == target))
        elif self.head.exclusive:
            # Row 0 takes the ignored pixels, whose target is -1.
            cells = (target.ravel() + 1) * np.int32(classes) + decided
            matrix = np.bincount(cells, minlength=(classes + 1) * classes).reshape(-1, classes)[1:]
            self._confusion += matrix
            self._counts.append(_margins(matrix))
        else:
            true = self.head.rows(target) > 0.5
            self._counts.append(np.array([decided & true, decided, true]).sum(axis=1))
            self._places += len(decided)

    def ratios(self) -> Ratios:
        if self.head.task == "classes":
            right = np.array(self._right, float)[:, None]
            return Ratios(right, np.ones_like(right))
        right, predicted, true = np.array(self._counts, float).transpose(1, 0, 2)[..., self._scored]
        return Ratios(2 * right, predicted + true)

    def scores(self, groups: Array) -> Scores:
        right, predicted, true = self._totals
        places = self._places or float(true.sum())
        columns = self.names, right, predicted, true, self._area_errors()
        classes = [_class_scores(places, *row) for row in zip(*columns)]
        scored = [classes[index] for index in self._scored]

        def mean(name: str) -> float | None:
            # A class that is never predicted has earned no precision.
            return _ratio(sum(getattr(c, name) or 0 for c in scored), len(scored), 1)

        ratios = self.ratios()
        interval: Interval | None
        if self.head.task == "classes":
            interval = widened(wilson(float(right.sum()), len(groups)), ratios.score, groups)
        else:
            interval = bootstrap(ratios.score, groups)
        if self.head.exclusive:
            accuracy, mcc = _ratio(right.sum(), places), _matthews(right.sum(), predicted, true)
        else:
            wrong = (predicted + true - 2 * right).sum()
            accuracy, mcc = 100 - 100 * float(wrong) / (places * len(true)), mean("mcc")
        fits = self.head.exclusive and self.head.classes <= LARGEST_CONFUSION
        worst = min(scored, key=lambda c: class_score(self.head.task, c), default=None)
        return Scores(
            self.head.task,
            METRICS[self.head.task],
            len(groups),
            ratios.score() if scored else None,
            interval,
            accuracy,
            precision=mean("precision"),
            recall=mean("recall"),
            specificity=mean("specificity") if all(c.support < places for c in scored) else None,
            f1=mean("f1"),
            iou=mean("iou"),
            mcc=mcc,
            confusion=self._confusion.tolist() if fits else None,
            worst_class=worst.name if worst else None,
            classes=classes,
        )

    def misordered(self) -> str | None:
        """A warning if the model tells the classes apart, but under other numbers."""
        if not self.head.exclusive or not self._confusion.any():
            return None
        usual = {int(c): int(row.argmax()) for c, row in enumerate(self._confusion) if row.any()}
        # A weak class is usually taken for another too, but is not in a ring of swapped ones.
        moved = {true: said for true, said in usual.items() if said != true}
        while stray := [true for true, said in moved.items() if said in usual.keys() - moved]:
            moved = {true: said for true, said in moved.items() if true not in stray}
        by_share = sorted(moved.items(), key=lambda pair: self._share(*pair))
        moved = dict(sorted((true, said) for said, true in {b: a for a, b in by_share}.items()))
        true, said = np.array([[*moved], [*moved.values()]], int)
        as_labelled, as_answered = (self._confusion[true, to].sum() for to in (true, said))
        least = max(0.7 * self._confusion[true].sum(), as_labelled + 8, 3 * len(moved))
        if len(moved) < 2 or as_answered < least:
            return None
        pairs = [f"{self.names[a]} is output {b}" for a, b in moved.items()]
        fix = "Renumber the masks." if self.head.layout else "Give its order in a labels.txt."
        return (
            "The classes do not match the model's outputs, which seem to be in another order: "
            f"{listed(pairs, 8)}. {fix}"
        )

    def near_chance(self) -> str | None:
        """A warning if the model does little better than guessing."""
        _, predicted, true = self._totals
        score, chance = self.ratios().score(), 0.0
        if self.head.task == "classes":
            by_luck = float(predicted @ true) / true.sum() ** 2
            chance = 100 * (by_luck if np.count_nonzero(true) > 1 else 1 / len(true))
        if math.isnan(score) or score - chance >= NEAR_CHANCE * (100 - chance):
            return None
        return (
            f"The model's {METRICS[self.head.task]} is {score:.1f}%, near chance. Check "
            "--preprocess, the order of the classes, and that this is the model's kind of data."
        )

    def never_found(self) -> Array:
        """By class: whether the labels hold it, and the model never says so."""
        _, predicted, true = self._totals
        return np.asarray((true > 0) & (predicted == 0))

    def _share(self, true: int, said: int) -> float:
        return float(self._confusion[true, said] / self._confusion[true].sum())

    @property
    def _totals(self) -> Array:
        counts = _margins(self._confusion) if self.head.exclusive else np.sum(self._counts, axis=0)
        return np.asarray(counts, float)

    @property
    def _scored(self) -> Array:
        present = np.flatnonzero(self._totals[2])
        return present[present >= self.head.first_scored]

    def _area_errors(self) -> list[float | None]:
        if self.head.layout is None:
            return [None] * self.head.classes
        _, predicted, true = np.array(self._counts, float).transpose(1, 0, 2)
        errors = np.abs(predicted - true) / np.maximum(true, 1) * (true > 0)
        return list(map(_ratio, errors.sum(axis=0), (true > 0).sum(axis=0)))


def class_score(task: Task, scores: ClassScores) -> float:
    """The figure by which a class is the worst: recall, or Dice and F1."""
    return (scores.recall if task == "classes" else scores.f1) or 0.0


def _margins(confusion: Array) -> Array:
    return np.array([confusion.diagonal(), confusion.sum(axis=0), confusion.sum(axis=1)])


def _class_scores(
    places: float, name: str, right: float, predicted: float, true: float, area: float | None
) -> ClassScores:
    rightly_not = places - predicted - true + right
    sides = [np.array([count, places - count]) for count in (predicted, true)]
    return ClassScores(
        name,
        int(true),
        precision=_ratio(right, predicted),
        recall=_ratio(right, true),
        specificity=_ratio(rightly_not, places - true),
        f1=_ratio(2 * right, predicted + true),
        iou=_ratio(right, predicted + true - right),
        mcc=_matthews(right + rightly_not, *sides),
        area_error=area,
    )


def _matthews(right: float, predicted: Array, true: Array) -> float | None:
    """Gorodkin's form, for any number of classes."""
    square = true.sum() ** 2
    spread = math.sqrt(max(0, (square - predicted @ predicted) * (square - true @ true)))
    return _ratio(right * true.sum() - predicted @ true, spread, 1)


def _ratio(part: float, whole: float, unit: float = 100) -> float | None:
    return float(unit * part / whole) if whole else None
