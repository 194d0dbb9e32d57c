"""95% intervals for scores, and for the difference of two scores on the same samples."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from edgeopt.ir.node import Array

Interval = tuple[float, float]

Z = 1.96
RESAMPLES = 1000
FEWEST_GROUPS = 5  # resampling fewer patients than this gives no interval worth the name


@dataclass(frozen=True)
class Ratios:
    """A score that is a mean over columns of sum(hits) / sum(totals), with a row a sample.

    Accuracy has one column. Dice and F1 have one a class.
    """

    hits: Array
    totals: Array

    def score(self, weights: Array | None = None) -> float:
        """In points, counting each sample `weights` times. NaN where nothing is there to score."""
        weights = np.ones(len(self.hits)) if weights is None else weights
        hits, totals = weights @ self.hits, weights @ self.totals
        counted = totals > 0
        shares = hits[counted] / totals[counted]
        return 100 * float(shares.sum()) / len(shares) if len(shares) else math.nan


def bootstrap(
    statistic: Callable[[Array], float], groups: Array, resamples: int = RESAMPLES
) -> Interval | None:
    """Resample whole patients, since slices of one are not independent evidence.

    The statistic is given how many times each sample was drawn.
    """
    members = np.unique(groups, return_inverse=True)[1]
    if members.max() + 1 < FEWEST_GROUPS:
        members = np.arange(len(groups))
    count = members.max() + 1
    rng = np.random.default_rng(0)
    draws = (
        np.bincount(rng.integers(count, size=count), minlength=count) for _ in range(resamples)
    )
    values = np.array([statistic(drawn[members].astype(float)) for drawn in draws])
    values = values[np.isfinite(values)]
    if count < 2 or not len(values):
        return None
    low, high = np.percentile(values, (2.5, 97.5))
    return float(low), float(high)


def wilson(right: float, count: int) -> Interval:
    """For an accuracy, in points. Unlike a bootstrap, it has a width at 100%."""
    centre = (right + Z**2 / 2) / (count + Z**2)
    half = Z * math.sqrt(right * (count - right) / count + Z**2 / 4) / (count + Z**2)
    return 100 * max(0, centre - half), 100 * min(1, centre + half)


def agresti_min(differences: Array) -> Interval:
    """For a paired difference of accuracies, in points. It has a width when no answer changed."""
    count, total = len(differences) + 2, float(differences.sum())
    half = Z * math.sqrt(float(np.square(differences).sum()) + 1 - total**2 / count)
    return 100 * max(-1, (total - half) / count), 100 * min(1, (total + half) / count)


def widened(interval: Interval, statistic: Callable[[Array], float], groups: Array) -> Interval:
    """An interval for independent samples, made to cover the bootstrap's where they are not."""
    are_independent = len(np.unique(groups)) == len(groups)
    if are_independent or not (grouped := bootstrap(statistic, groups)):
        return interval
    return min(interval[0], grouped[0]), max(interval[1], grouped[1])
