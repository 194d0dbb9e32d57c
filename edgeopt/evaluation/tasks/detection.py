"""Boxes with a class and a score, judged by COCO's mAP."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from edgeopt.data.augmentation import Move
from edgeopt.data.dataset import Dataset
from edgeopt.evaluation.branches import Branch
from edgeopt.evaluation.detection.boxes import CLASS, SCORE
from edgeopt.evaluation.detection.head import BoxHead
from edgeopt.evaluation.detection.likeness import COMPARED, Likeness, detections
from edgeopt.evaluation.detection.numbering import confusion, misordered
from edgeopt.evaluation.detection.precision import RESAMPLES, Coco
from edgeopt.evaluation.heads import Probe
from edgeopt.evaluation.intervals import Interval, bootstrap
from edgeopt.evaluation.scores import ClassScores, Scores
from edgeopt.evaluation.tally import Tally
from edgeopt.evaluation.tasks.base import TaskView
from edgeopt.evaluation.tasks.judged import Judged
from edgeopt.ir.graph import Graph
from edgeopt.ir.node import Array

_FOUND = 0.25  # the score from which a box counts for its class, in balancing
_NEAR_CHANCE = 3.0  # points of mAP50


@dataclass(frozen=True, kw_only=True)
class Detection(Judged):
    """Its head depends on how images are fed, so preprocessing settles it, for all the data."""

    name, metric, is_dense = "detection", "mAP", True
    view = TaskView("Boxes", columns={"ap": "AP", "ap50": "AP50"}, telling="ap", least_support=10)
    slight_error = 0.023

    head: BoxHead
    left: tuple[Array, ...]  # of each output, what the head does not read

    @classmethod
    def find(cls, probe: Probe) -> Self | None:
        data = probe.data
        if not isinstance(head := data.head, BoxHead):
            return None
        logits, left = (
            [np.full(each[0].shape, start) for each in probe.outputs] for start in (False, True)
        )
        head.mark(logits, left)
        is_named = len(data.classes) == head.classes
        return cls(
            head=head,
            left=tuple(left),
            labelled=data.kind == "boxes",
            class_names=data.classes if is_named else tuple(map(str, range(head.classes))),
            score_logits={number: mask for number, mask in enumerate(logits) if mask.any()},
        )

    def rows(self, outputs: list[Array]) -> Array:
        """The best candidates, and those of the others that suppression keeps."""
        rows = self.head.scoring(outputs)
        survives = np.zeros(len(rows), bool)
        survives[self.head.survivors(rows)] = True
        rows[:, :4] = rows[:, :4].clip(0, 1)
        return np.asarray(
            np.column_stack([rows, survives])[survives | (np.arange(len(rows)) < COMPARED)]
        )

    def decide(self, rows: Array) -> Array:
        return detections(rows)

    def unread(self, graph: Graph) -> list[Branch]:
        return [
            Branch(f"{value.name} (beside the boxes)", number, mask, is_aside=True)
            for number, (value, mask) in enumerate(zip(graph.outputs, self.left))
            if mask.any()
        ]

    def as_measured(self, outputs: list[Array]) -> list[Array]:
        """Keypoints and mask weights count by their row's score: in background they are wild."""
        if not (sure := self.head.sureness(outputs)):
            return outputs
        table, scores = sure
        weighed = [each.copy() if n == table.output else each for n, each in enumerate(outputs)]
        table.of(weighed)[:] *= scores[:, None]
        return weighed

    def witness(self) -> Likeness:
        return Likeness(self.head.classes)

    def tally(self, data: Dataset) -> Tally | None:
        return _Boxes(self) if self.labelled else None

    def follower(self, data: Dataset) -> Callable[[Array, Move], Array] | None:
        return (lambda boxes, move: move.of_boxes(boxes)) if self.labelled else None

    def amounts(self, answer: Array) -> Array:
        classes = answer[answer[:, SCORE] >= _FOUND, CLASS]
        return np.bincount(classes.astype(np.intp), minlength=self.head.classes)

    def sameness(self, amounts: Array) -> tuple[Array, int]:
        """Images that hold the same classes still differ. Only empty ones are alike."""
        return np.zeros(amounts.shape[1], bool), int(amounts.any(axis=1).sum())


class _Boxes(Tally):
    metric, resamples = Detection.metric, RESAMPLES

    def __init__(self, task: Detection) -> None:
        self._names, self._said, self._true = task.class_names, list[Array](), list[Array]()

    def add(self, answer: Array, target: Any) -> None:
        self._said.append(answer)
        self._true.append(target)

    def score(self, weights: Array | None = None) -> float:
        """A resample moves the library's figure as far as it moves the area under the curves."""
        whole = _mean(self._coco.by_class)
        return whole if weights is None else whole + self._coco.curves.score(weights) - self._area

    def scores(self, groups: Array) -> Scores:
        table, counts = self._coco.by_class, self._coco.counts.sum(axis=0).astype(int).tolist()
        classes = [
            ClassScores(name, count, ap=_known(column.mean()), ap50=_known(column[0]))
            for name, count, column in zip(self._names, counts, table.T)
        ]
        worst = min((c for c in classes if c.support), key=lambda c: c.ap or 0, default=None)
        return Scores(
            Detection.name,
            self.metric,
            len(groups),
            _known(self.score()),
            self._interval(groups) if worst else None,
            map50=_known(_mean(table[0])),
            worst_class=worst.name if worst else None,
            classes=classes,
        )

    def misordered(self) -> str | None:
        return misordered(confusion(self._said, self._true), self._names)

    def near_chance(self) -> str | None:
        if not (score := _mean(self._coco.by_class[0])) < _NEAR_CHANCE:
            return None
        return (
            f"The model's mAP50 is {score:.1f}, near chance. Check --preprocess, the order of the "
            "classes, and that this is the model's kind of data."
        )

    def _interval(self, groups: Array) -> Interval | None:
        """Centred, since a resample lacks some rare classes, and those tend to score low."""
        if not (found := bootstrap(self.score, groups, self.resamples)):
            return None
        half = (found[1] - found[0]) / 2
        return max(self.score() - half, 0), min(self.score() + half, 100)

    @cached_property
    def _coco(self) -> Coco:
        return Coco(self._said, self._true, len(self._names))

    @cached_property
    def _area(self) -> float:
        return self._coco.curves.score()


def _mean(points: Array) -> float:
    known = points[~np.isnan(points)]
    return float(known.mean()) if known.size else math.nan


def _known(points: float) -> float | None:
    return None if math.isnan(points) else float(points)
