"""What the tasks share in which one output, the head, decides between classes."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from edgeopt.data.dataset import Dataset
from edgeopt.evaluation.branches import Branch, branches
from edgeopt.evaluation.decisions import Decisions
from edgeopt.evaluation.estimate import Estimator
from edgeopt.evaluation.heads import Head, Probe, origin
from edgeopt.evaluation.intervals import Interval
from edgeopt.evaluation.noise import Signal
from edgeopt.evaluation.scores import Scores, class_scores, matthews, ratio
from edgeopt.evaluation.tally import Tally
from edgeopt.evaluation.tasks.judged import Judged
from edgeopt.evaluation.tasks.margins import margin_directions
from edgeopt.ir.graph import Graph
from edgeopt.ir.node import Array
from edgeopt.ir.ops.names import Op
from edgeopt.text import listed

_LARGEST_CONFUSION = 200  # classes; a larger matrix would be most of the report
_NEAR_CHANCE = 0.1  # of the way from chance to a perfect score
# Classes are in another order if this share of their places says so, this many more than agree with
# the labels, and this many for each class.
_MOVED_SHARE, _MOVED_LEAD, _MOVED_EACH = 0.7, 8, 3


@dataclass(frozen=True, kw_only=True)
class Deciding(Judged):
    counts: ClassVar[type[Counts]]
    estimator: ClassVar[type[Estimator]]

    head: Head

    @classmethod
    def find(cls, probe: Probe) -> Self | None:
        heads = [own for head in probe.heads if (own := cls.as_own(head))]
        reading = probe.reading_of(heads) if probe.data.task else probe.reading
        if (head := reading.head) is None or cls.as_own(head) != head:
            return None
        given = probe.data.classes
        names = given if len(given) == head.classes else tuple(map(str, range(head.classes)))
        return cls(
            head=head,
            labelled=reading.labelled,
            class_names=names,
            first_scored=head.first_scored,
            warnings=reading.warnings,
            score_logits=probe.score_logits,
        )

    @staticmethod
    @abstractmethod
    def as_own(head: Head) -> Head | None:
        """The head as this task would read it, if it can."""

    def rows(self, outputs: list[Array]) -> Array:
        return self.head.rows(outputs[self.head.output])

    def decide(self, rows: Array) -> Array:
        return self.head.decide(rows)

    def unread(self, graph: Graph) -> list[Branch]:
        return [each for each in branches(graph) if each.output != self.head.output]

    def signal(self) -> Signal:
        return Signal(np.arange(self.head.units) if self.head.has_scores else None)

    def witness(self) -> Decisions:
        return Decisions(self.head, self.estimator(self.head))

    def unsquashed(self, graph: Graph) -> Graph:
        """A sure answer has no slope left behind its softmax or sigmoid."""
        last = origin(graph, graph.outputs[self.head.output])
        if last is None or last.op not in (Op.SOFTMAX, Op.LOGISTIC):
            return graph
        rest = graph.with_nodes(node for node in graph.nodes if node is not last)
        return rest.substitute({last.output: last.input})

    def directions(self, outputs: list[list[Array]], rng: np.random.Generator) -> list[list[Array]]:
        directions, head = super().directions(outputs, rng), self.head
        shape = outputs[0][head.output].shape
        order = head.rows(np.arange(np.prod(shape)).reshape(shape)).ravel().argsort()
        logits = list(map(self.rows, outputs))
        for each, rows in zip(directions, margin_directions(logits, head.exclusive, rng)):
            each[head.output] = rows.ravel()[order].reshape(shape)
        return directions

    def tally(self, data: Dataset) -> Counts | None:
        return self.counts(self) if self.labelled else None

    def amounts(self, answer: Array) -> Array:
        if self.head.exclusive:
            return np.bincount(answer, minlength=self.head.classes)
        return np.asarray(answer.sum(axis=0))


class Counts(Tally):
    """Right, predicted and true places of each class, and the metrics that follow from them."""

    has_losses = True

    def __init__(self, task: Deciding) -> None:
        self.task, self.head, self.metric, self.places = task, task.head, task.metric, 0
        self.confusion = np.zeros((self.head.classes if self.head.exclusive else 0,) * 2, np.int64)

    @property
    def totals(self) -> Array:
        return margins(self.confusion).astype(float)

    @property
    def scored(self) -> Array:
        present = np.flatnonzero(self.totals[2])
        return present[present >= self.task.first_scored]

    @abstractmethod
    def interval(self, groups: Array) -> Interval | None: ...

    @abstractmethod
    def distance(self, p: Array, truth: Array) -> float:
        """The loss of one sample. Both are (classes, places)."""

    def chance(self) -> float:
        return 0.0

    def area_errors(self) -> list[float | None]:
        return [None] * self.head.classes

    def scores(self, groups: Array) -> Scores:
        task, (right, predicted, true) = self.task, self.totals
        columns = task.class_names, right, predicted, true, self.area_errors()
        classes = [class_scores(self.places, *row) for row in zip(*columns)]
        scored = [classes[index] for index in self.scored]

        def mean(name: str) -> float | None:
            # A class that is never predicted has earned no precision.
            return ratio(sum(getattr(each, name) or 0 for each in scored), len(scored), 1)

        if self.head.exclusive:
            accuracy, mcc = ratio(right.sum(), self.places), matthews(right.sum(), predicted, true)
        else:
            wrong = (predicted + true - 2 * right).sum()
            accuracy, mcc = 100 - 100 * float(wrong) / (self.places * len(true)), mean("mcc")
        worst = min(scored, key=lambda each: getattr(each, task.view.telling) or 0, default=None)
        has_negatives = all(each.support < self.places for each in scored)
        is_shown = 0 < len(self.confusion) <= _LARGEST_CONFUSION
        return Scores(
            task.name,
            task.metric,
            len(groups),
            self.score() if scored else None,
            self.interval(groups),
            accuracy,
            precision=mean("precision"),
            recall=mean("recall"),
            specificity=mean("specificity") if has_negatives else None,
            f1=mean("f1"),
            iou=mean("iou"),
            mcc=mcc,
            confusion=self.confusion.tolist() if is_shown else None,
            worst_class=worst.name if worst else None,
            classes=classes,
        )

    def loss(self, outputs: list[Array], target: Array) -> float:
        head, p = self.head, self.head.probabilities(self.task.rows(outputs))
        if not head.exclusive:
            return self.distance(p, head.rows(target).T > 0.5)
        true = target.ravel()
        return self.distance(p * (true >= 0), true == np.arange(head.classes)[:, None])

    def score_if_reordered(self) -> float:
        return 100 * float(self.confusion.max(axis=1).sum() / self.places)

    def never_found(self) -> Array:
        """By class: whether the labels hold it, and the model never says so."""
        _, predicted, true = self.totals
        return np.asarray((true > 0) & (predicted == 0))

    def near_chance(self) -> str | None:
        score, chance = self.score(), self.chance()
        if not score - chance < _NEAR_CHANCE * (100 - chance):
            return None
        return (
            f"The model's {self.task.metric} is {score:.1f}%, near chance. Check "
            "--preprocess, the order of the classes, and that this is the model's kind of data."
        )

    def misordered(self) -> str | None:
        confusion, names = self.confusion, self.task.class_names
        usual = {true: int(row.argmax()) for true, row in enumerate(confusion) if row.any()}
        # A weak class is usually taken for another too, but is not in a ring of swapped ones.
        moved = {true: said for true, said in usual.items() if said != true}
        while stray := [true for true, said in moved.items() if said in usual.keys() - moved]:
            moved = {true: said for true, said in moved.items() if true not in stray}
        by_share = sorted(moved, key=lambda n: confusion[n, moved[n]] / confusion[n].sum())
        true = sorted({moved[each]: each for each in by_share}.values())  # one for each output
        said = [moved[each] for each in true]
        if len(true) < 2 or confusion[true, said].sum() < max(
            _MOVED_SHARE * confusion[true].sum(),
            confusion[true, true].sum() + _MOVED_LEAD,
            _MOVED_EACH * len(true),
        ):
            return None
        pairs = [f"{names[each]} is output {moved[each]}" for each in true]
        fix = "Renumber the masks." if self.head.layout else "Give its order in a labels.txt."
        return (
            "The classes do not match the model's outputs, which seem to be in another order: "
            f"{listed(pairs, 8)}. {fix}"
        )


def margins(confusion: Array) -> Array:
    return np.array([confusion.diagonal(), confusion.sum(axis=0), confusion.sum(axis=1)])
