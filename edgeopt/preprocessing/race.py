"""What the labels say of a scaling: each is tried, and those that are clearly worse drop out."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from edgeopt.data.dataset import Dataset
from edgeopt.evaluation.tally import Tally
from edgeopt.evaluation.tasks import find_task
from edgeopt.evaluation.tasks.base import Task
from edgeopt.ir.graph import Graph
from edgeopt.ir.node import Array
from edgeopt.runtime.litert import Runner

T = TypeVar("T", bound=Hashable)

# How many samples have been seen after each round. A mask says as much as several labels.
_ROUNDS, _ROUNDS_OF_MASKS = (8, 16, 32, 64, 128, 256), (6, 12, 24, 48)
_OVERTIME = (2, 4)  # times the last round's samples. A robust model barely minds its scaling
# The favourite is not to drop out by bad luck, and its classes may be in disorder.
_SPARED_ROUNDS = 3
_MASKS_SEARCHED = 500  # for some that hold anything
_CLEAR_T, _LEANING_T = 3.0, 2.0  # in standard errors of the gap in loss
# In loss. A smaller gap only shows which scaling makes the model bolder.
_CLEAR_GAP = 0.025
_CLEAR_LEAD = 2.0  # points. Boldness gains none
_AS_GOOD = 5.0  # points
# A ReLU network fed 255 times too much is often still right, but absurdly sure, on this share.
_MOSTLY = 0.75


class _Classes(NamedTuple):
    labels: Array  # of the samples that are raced on
    sizes: Array  # in all the data


class ScalingTrial:
    """One scaling's results on labelled samples."""

    def __init__(self, task: Task, tally: Tally, classes: _Classes) -> None:
        self._task, self.tally, self._classes = task, tally, classes
        self.losses, self._absurd = list[float](), list[bool]()

    @property
    def is_sane(self) -> bool:
        return bool(np.mean(self._absurd) < _MOSTLY)

    def add(self, outputs: list[Array], target: Array) -> None:
        outputs = list(map(np.nan_to_num, outputs))
        self.tally.add(self._task.answer(outputs), target)
        self.losses.append(self.tally.loss(outputs, target))
        self._absurd.append(self._task.is_absurdly_sure(outputs))

    def beats(self, other: ScalingTrial, t: float = _CLEAR_T) -> bool:
        """By its loss, and with a score that is no lower however the classes are weighed."""
        gap, error, count = self._lead(other)
        lead = self.points_over(other)
        is_more_than_bolder = gap > _CLEAR_GAP or (count > _ROUNDS[-1] and lead >= _CLEAR_LEAD)
        return gap > t * error and lead >= 0 and is_more_than_bolder

    def points_over(self, other: ScalingTrial) -> float:
        """On the samples that both have seen, with the classes weighed as suits it least."""
        count = min(len(self.losses), len(other.losses))
        return min(a - b for a, b in zip(self._scores(count), other._scores(count)))

    def score_on(self, count: int) -> float:
        return self._scores(count)[0]

    def may_beat(self, other: ScalingTrial) -> bool:
        """One more sample could always go wholly its way."""
        gap, error, count = self._lead(other)
        return gap + _LEANING_T * error + 1 / count > _CLEAR_GAP

    def _scores(self, count: int) -> list[float]:
        """On the first samples: with every class counting alike, and in the data's own mix."""
        labels, sizes = self._classes.labels[:count], self._classes.sizes
        level = 1 / np.bincount(labels)[labels]
        later = (0, len(self.losses) - count)
        return [self.tally.score(np.pad(each, later)) for each in (level, level * sizes[labels])]

    def _lead(self, other: ScalingTrial) -> tuple[float, float, int]:
        gaps = np.array([theirs - ours for ours, theirs in zip(self.losses, other.losses)])
        error = gaps.std(ddof=1) / math.sqrt(len(gaps)) if len(gaps) > 3 else math.inf
        return float(gaps.mean()), float(error), len(gaps)


@dataclass(frozen=True)
class Race(Generic[T]):
    trials: dict[T, ScalingTrial]  # empty without labels that suit the model
    left: list[T]  # the best first; empty if the labels cannot be trusted

    def leaning_away_from(self, favourite: T) -> bool:
        """A rival does better, though not clearly enough to win."""
        return any(self.leans_to(each, favourite) for each in self.left)

    def leans_to(self, one: T, other: T) -> bool:
        return self.trials[one].beats(self.trials[other], _LEANING_T)

    def is_clear(self, winner: T, loser: T) -> bool:
        """In its loss, and in points too."""
        ours, theirs = self.trials[winner], self.trials[loser]
        return ours.beats(theirs) and ours.points_over(theirs) >= _CLEAR_LEAD

    def more_accurate_than(self, favourite: T) -> T | None:
        """The rival that gains most, if it gains enough to be worth a question."""
        gains = {
            each: trial.points_over(own)
            for each, trial in self.trials.items()
            if trial.beats(own := self.trials[favourite], _LEANING_T)
        }
        best = max(gains, key=gains.__getitem__, default=None)
        return best if best is not None and gains[best] >= _CLEAR_LEAD else None

    @property
    def scores(self) -> str:
        """Those that dropped out saw fewer samples, and come last."""
        results = [(len(t.losses), t.tally.score(), str(each)) for each, t in self.trials.items()]
        ranked = sorted(results, key=lambda result: result[:2], reverse=True)[:5]
        most, metric = ranked[0][0], next(iter(self.trials.values())).tally.metric
        listed = ", ".join(
            f"{score:.0f}% for {name}" + (f" (on {count})" if count < most else "")
            for count, score, name in ranked
        )
        return f"{metric} on {most} labelled samples: {listed}"


def race(
    graph: Graph,
    data: Dataset,
    prepared: Callable[[Dataset, T], Dataset],
    entrants: Sequence[T],
    favourite: T | None = None,
    is_open: Callable[[list[T]], bool] = lambda left: False,
) -> Race[T]:
    """On ever more samples. The favourite's rivals also drop out once they cannot beat it.

    It goes into overtime while those that are left leave the question open.
    """
    if data.kind == "unlabelled":
        return Race({}, [])
    usual = _ROUNDS_OF_MASKS if data.kind == "masks" else _ROUNDS
    rounds = (*usual, *(times * usual[-1] for times in _OVERTIME))
    runner, (samples, classes) = Runner(graph), _telling_samples(data, rounds[-1])
    task = find_task(graph, runner, prepared(samples[:4], favourite or entrants[0]))
    tallies = ((each, task.tally(samples)) for each in entrants)
    trials = {e: ScalingTrial(task, t, classes) for e, t in tallies if t and t.has_losses}
    left = list(trials)
    for number, (start, stop) in enumerate(zip((0, *rounds), rounds)):
        if not left or (len(left) == 1 and number > 1):
            break
        if number >= len(usual) and (not is_open(left) or trials[left[0]].tally.near_chance()):
            break
        for each in left:
            view = prepared(samples[start:stop], each)
            for position, outputs in enumerate(runner.map(view)):
                trials[each].add(outputs, np.asarray(view.target(position)))
        left.sort(key=lambda each: float(np.mean(trials[each].losses)))
        spared = favourite if number < _SPARED_ROUNDS and stop < len(samples) else None
        left = [each for each in left if each == spared or not trials[left[0]].beats(trials[each])]
        if favourite in left and favourite is not None:
            left = [e for e in left if e == favourite or trials[e].may_beat(trials[favourite])]
    left = [each for each in left if trials[each].is_sane] or left
    if not left or trials[left[0]].tally.near_chance():
        return Race(trials, [])
    if favourite is not None and (own := trials[favourite].tally).misordered():
        # Then a wrong scaling may fit the labels better, though not as well as their order would.
        is_explained = trials[left[0]].tally.score() >= own.score_if_reordered() - _AS_GOOD
        return Race(trials, left if is_explained else [])
    return Race(trials, left)


def _telling_samples(data: Dataset, count: int) -> tuple[Dataset, _Classes]:
    """Each class in turn, or masks that hold something: on the rest, silence would win."""
    order = np.random.default_rng(0).permutation(len(data))
    if data.kind == "masks":
        filled = (n for n in order[:_MASKS_SEARCHED] if np.asarray(data.target(n)).max() > 0)
        order = np.array(list(islice(filled, count)) or order)
    if data.labels is None:
        return data.subset(order[:count]), _Classes(np.zeros(count, int), np.ones(1))
    labels, sizes = data.labels[order], np.bincount(data.labels)
    turns = np.empty(len(order), int)
    turns[labels.argsort(kind="stable")] = np.concatenate([np.arange(size) for size in sizes])
    chosen = turns.argsort(kind="stable")[:count]
    return data.subset(order[chosen]), _Classes(labels[chosen], sizes)
