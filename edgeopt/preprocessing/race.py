"""What the labels say about a scaling: each is tried, and those that are clearly worse drop out."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

import numpy as np

from edgeopt.data.dataset import Dataset
from edgeopt.evaluation.tasks import find_task
from edgeopt.evaluation.tasks.deciding import Counts, Deciding
from edgeopt.ir.graph import Graph
from edgeopt.ir.node import Array
from edgeopt.runtime.litert import Runner

T = TypeVar("T", bound=Hashable)

# How many samples have been seen after each round. A mask says as much as several labels.
_ROUNDS = {"labels": (8, 16, 32, 64, 128, 256), "masks": (6, 12, 24, 48)}
_CLEAR_T, _LEANING_T = 3.0, 2.0
# In loss. A smaller gap only shows which scaling makes the model bolder.
_CLEAR_GAP = 0.025
# A ReLU network fed 255 times too much is often still right, but absurdly sure.
_ABSURD, _MOSTLY = 1e-30, 0.75


@dataclass
class ScalingTrial:
    """One scaling's results on labelled samples."""

    tally: Counts
    losses: list[float] = field(default_factory=list)
    saturated: list[bool] = field(default_factory=list)

    @property
    def score(self) -> float:
        return self.tally.score()

    @property
    def is_sane(self) -> bool:
        return bool(np.mean(self.saturated) < _MOSTLY)

    def beats(self, other: ScalingTrial, t: float = _CLEAR_T) -> bool:
        gap, error, _ = self._lead(other)
        return gap > max(_CLEAR_GAP, t * error)

    def may_beat(self, other: ScalingTrial) -> bool:
        """One more sample could always go wholly its way."""
        gap, error, count = self._lead(other)
        return gap + _LEANING_T * error + 1 / count > _CLEAR_GAP

    def add(self, outputs: list[Array], target: Array) -> None:
        task, head = self.tally.task, self.tally.head
        outputs = list(map(np.nan_to_num, outputs))
        self.tally.add(task.answer(outputs), target)
        p = head.probabilities(task.rows(outputs))
        if head.exclusive:
            p, truth = p * (target.ravel() >= 0), target.ravel() == np.arange(head.classes)[:, None]
        else:
            truth = head.rows(target).T > 0.5
        self.losses.append(task.loss(p, truth))
        can_saturate = head.exclusive and not head.layout and head.form != "indices"
        self.saturated.append(can_saturate and bool(np.sort(p[:, 0])[-2] < _ABSURD))

    def _lead(self, other: ScalingTrial) -> tuple[float, float, int]:
        gaps = np.array([theirs - ours for ours, theirs in zip(self.losses, other.losses)])
        error = gaps.std(ddof=1) / math.sqrt(len(gaps)) if len(gaps) > 3 else math.inf
        return float(gaps.mean()), float(error), len(gaps)


@dataclass(frozen=True)
class Race(Generic[T]):
    trials: dict[T, ScalingTrial]  # empty without labels that suit the model
    left: list[T]  # the best first; empty if even that does no better than chance

    def leaning_away_from(self, favourite: T) -> bool:
        """A rival does better, though not clearly enough to win."""
        own = self.trials[favourite]
        return any(self.trials[each].beats(own, _LEANING_T) for each in self.left)

    @property
    def scores(self) -> str:
        ranked = sorted(self.trials.items(), key=lambda entry: -entry[1].score)[:5]
        listed = ", ".join(f"{trial.score:.0f}% for {each}" for each, trial in ranked)
        return f"{ranked[0][1].tally.task.metric} on a few labelled samples: {listed}"


def race(
    graph: Graph,
    data: Dataset,
    prepared: Callable[[Dataset, T], Dataset],
    entrants: Sequence[T],
    favourite: T | None = None,
) -> Race[T]:
    """On ever more samples. The favourite's rivals also drop out once they cannot beat it."""
    if data.kind == "unlabelled":
        return Race({}, [])
    rounds = _ROUNDS.get(data.kind, _ROUNDS["labels"])
    samples = data.subset(np.random.default_rng(0).permutation(len(data))[: rounds[-1]])
    runner = Runner(graph)
    task = find_task(graph, runner, prepared(samples[:4], favourite or entrants[0]))
    if not isinstance(task, Deciding) or not task.labelled:
        return Race({}, [])
    trials = {each: ScalingTrial(task.counts()) for each in entrants}
    left = list(trials)
    for start, stop in zip((0, *rounds), rounds):
        for each in left:
            view = prepared(samples[start:stop], each)
            for position, outputs in enumerate(runner.map(view)):
                trials[each].add(outputs, np.asarray(view.target(position)))
        left.sort(key=lambda each: float(np.mean(trials[each].losses)))
        spared = favourite if stop < rounds[2] and stop < len(samples) else None  # from bad luck
        left = [each for each in left if each == spared or not trials[left[0]].beats(trials[each])]
        if favourite in left and favourite is not None:
            left = [e for e in left if e == favourite or trials[e].may_beat(trials[favourite])]
        if len(left) == 1 and start:
            break
    left = [each for each in left if trials[each].is_sane] or left
    return Race(trials, [] if trials[left[0]].tally.near_chance() else left)
