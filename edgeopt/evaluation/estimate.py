"""The points lost, estimated without labels: a second witness, far steadier than counted errors."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from edgeopt.evaluation.intervals import Interval, Ratios, agresti_min, bootstrap, widened
from edgeopt.evaluation.outputs import Head
from edgeopt.ir.node import Array

# Fitted to damaged classifiers of 8 and of 1,000 classes, on their training splits.
_SHARPENING = 2.5  # models are right more often than they say, most of all after label smoothing
_CHANGED_INDEX = 0.6  # what a changed answer costs, where there are no probabilities to tell
_POINTS_FOR_MOVED_MARGINS = 70  # times the square of the share by which they move
_WORTH_OF_MARGINS = 200  # in samples
_FAINTEST = 1 / 512  # a smaller probability is zero in a byte


@dataclass(frozen=True)
class Estimate:
    points: float  # NaN if the original finds nothing
    interval: Interval | None


class Estimator:
    """The original's probabilities stand in for the truth.

    A classifier's loss is its excess Brier score. For masks and several labels it is the fall in
    expected Dice. Both see only samples near a boundary, of which a small set may have none, so
    there it also counts how far every sample's margin moved.
    """

    def __init__(self, head: Head) -> None:
        self._head = head
        self._losses: list[float] = []
        self._expected: list[Array] = []  # a sample: (model, hits | totals | places, class)
        self._margins: list[tuple[float, float]] = []  # a sample: the original's, and its move

    def add(self, p: Array, q: Array, before: Array, after: Array) -> None:
        """Each model's probabilities and decisions."""
        if self._head.task == "classes":
            share = _CHANGED_INDEX if self._head.form == "indices" else 1
            self._losses.append(share * float(np.square(_sharpened(p) - _sharpened(q)).sum()) / 2)
        else:
            self._expected.append(np.array([self._expect(p, before), self._expect(p, after)]))
        if not self._head.layout:
            was, now = self._margin(p, before), self._margin(q, before)
            self._margins.append((float(was.mean()), float(np.abs(now - was).mean())))

    def estimate(self, groups: Array) -> Estimate:
        if self._head.task == "classes":
            losses = np.array(self._losses)
            losses += self._unseen(100 * losses.mean()) / 100

            def mean(weights: Array) -> float:
                return 100 * float(weights @ losses / weights.sum())

            return Estimate(100 * float(losses.mean()), widened(agresti_min(losses), mean, groups))

        expected = np.array(self._expected, float)
        found = np.flatnonzero(expected[:, 0, 2].sum(axis=0))
        scored = expected[..., found[found >= self._head.first_scored]]
        before, after = (Ratios(*each[:2]) for each in scored.transpose(1, 2, 0, 3))
        if math.isnan(seen := before.score() - after.score()):
            return Estimate(math.nan, None)
        unseen = self._unseen(seen)
        interval = bootstrap(lambda each: before.score(each) - after.score(each) + unseen, groups)
        return Estimate(seen + unseen, interval)

    def _unseen(self, seen: float) -> float:
        """The points that the margins add, which give way as samples come in."""
        if not self._margins:
            return 0.0
        margin, move = np.mean(self._margins, axis=0)
        feared = _POINTS_FOR_MOVED_MARGINS * min(move / max(margin, 1e-9), 1) ** 2
        weight = _WORTH_OF_MARGINS / (_WORTH_OF_MARGINS + len(self._margins))
        return float(weight * max(feared - seen, 0))

    def _margin(self, p: Array, decided: Array) -> Array:
        """The log odds of each answer against its best rival."""
        if self._head.exclusive:
            own, rival = p[decided[0]], np.delete(p, decided[0]).max(initial=0)
        else:
            own = np.where(decided.T, p, 1 - p)
            rival = 1 - own
        return np.asarray(np.log((own + _FAINTEST) / (rival + _FAINTEST)))

    def _expect(self, p: Array, decided: Array) -> Array:
        said = decided == np.arange(len(p))[:, None] if self._head.exclusive else decided.T
        places = said.sum(axis=1)
        return np.array([2 * (p * said).sum(axis=1), p.sum(axis=1) + places, places])


def _sharpened(p: Array) -> Array:
    powers = p.astype(float) ** _SHARPENING
    return np.asarray(powers / max(powers.sum(), 1e-300))
