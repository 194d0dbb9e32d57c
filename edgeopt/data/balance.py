"""Drawing samples so that rare classes count for more."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from math import ceil

import numpy as np

from edgeopt.data.dataset import Dataset
from edgeopt.errors import DataError
from edgeopt.ir.node import Array

# For each sample, how much of each class the model sees in it; None if it predicts no classes.
Predict = Callable[[Dataset], Array | None]

DEFAULT_BALANCE = 0.5
CANDIDATES_PER_SAMPLE = 5  # bounds the masks decoded, or the images run, to choose from
FEWEST_OF_A_CLASS = 8  # samples, if the draw has room for them
FITTING_ROUNDS = 100
STRONGEST_TILT = 8.0  # a mix that cannot be reached must not pick only the most extreme masks

# For each kind of target, what is counted in it, and the class of each of those.
_COUNTED: dict[str, tuple[str, Callable[[Array], Array]]] = {
    "masks": ("mask pixels", lambda mask: mask[mask >= 0]),
    "boxes": ("boxes", lambda boxes: boxes[boxes[:, 5] == 0, 4].astype(int)),
}


@dataclass(frozen=True)
class ClassMix:
    """Each class's share of the data and of the draw."""

    basis: str  # labels, mask pixels, boxes, predictions, or none
    balance: float
    classes: list[str]
    before: list[float]
    after: list[float]


def draw(
    data: Dataset,
    count: int,
    balance: float,
    rng: np.random.Generator,
    predict: Predict | None = None,
) -> tuple[Dataset, ClassMix]:
    """Distinct samples, in random order, whose class shares go as frequency ** (1 - balance)."""
    if not 0 <= balance <= 1:
        raise DataError(f"--balance runs from 0 (the data's own mix) to 1 (level), not {balance}.")
    count = min(count, len(data))
    order = rng.permutation(len(data))
    if (labels := data.labels) is not None:
        shares = np.bincount(labels, minlength=len(data.classes)) / len(labels)
        wanted = shares ** (1 - balance) * (shares > 0)
        weights = wanted[labels] / np.bincount(labels)[labels]
        chosen = _systematic(_capped(weights[order], count), labels[order], rng)
        drawn = data.subset(rng.permutation(order[chosen]))
        after = np.bincount(labels[order[chosen]], minlength=len(shares)) / count
        return drawn, ClassMix("labels", balance, [*data.classes], shares.tolist(), after.tolist())

    pool = data.subset(order[: CANDIDATES_PER_SAMPLE * count])
    is_labelled = data.kind in _COUNTED
    basis = _COUNTED[data.kind][0] if is_labelled else "predictions"
    measure = labelled_amounts if is_labelled else predict
    if not measure or (amounts := measure(pool[:count])) is None:
        return pool[:count], ClassMix("none", balance, [], [], [])
    width = amounts.shape[1]
    are_boxes = data.kind == "boxes" or data.head is not None
    # Background would drown the rest.
    first = int(not are_boxes and 2 < width < amounts.sum(axis=1).max())
    pool = pool if are_boxes else pool[: _candidates(amounts[:, first:], balance)]
    if len(pool) > count and (more := measure(pool[count:])) is not None:
        amounts = np.concatenate([amounts, more])
    names = [*data.classes] if len(data.classes) == width else list(map(str, range(width)))
    amounts, names = amounts[:, first:], names[first:]
    rarest = ((amounts > 0) / np.maximum(amounts.sum(axis=0), 1)).argmax(axis=1)
    strata = np.where(amounts.any(axis=1), rarest, -1)
    chances = _chances(amounts, count, balance)
    chosen = _systematic(_with_a_few_each(chances, amounts) if balance else chances, strata, rng)
    chosen = _with_every_class(chosen, amounts > 0) if are_boxes and balance else chosen
    before, after = _shares(amounts.sum(axis=0)), _shares(amounts[chosen].sum(axis=0))
    mix = ClassMix(basis, balance, names, before.tolist(), after.tolist())
    return pool.subset(rng.permutation(chosen)), mix


def labelled_amounts(data: Dataset) -> Array:
    """For each sample, how much of each class its label, mask or boxes hold."""
    classes_in = _COUNTED[data.kind][1] if data.labels is None else np.atleast_1d
    targets = (classes_in(np.asarray(data.target(n))) for n in range(len(data)))
    return np.array([np.bincount(each, minlength=len(data.classes)) for each in targets])


def _candidates(amounts: Array, balance: float) -> int:
    """How many to choose from, by what as many as the draw takes have shown.

    Each has to be decoded, or run. They must hold what the rarest class is due, and a few of it.
    """
    count = len(amounts)
    if amounts.shape[1] > count:  # no draw could hold every class
        amounts = amounts[:, amounts.any(axis=0)]
    elif np.count_nonzero(amounts, axis=0).min() < FEWEST_OF_A_CLASS:
        return CANDIDATES_PER_SAMPLE * count
    shares = _shares(amounts.sum(axis=0))
    return ceil(count * float(np.max(_shares(shares ** (1 - balance)) / shares, initial=1)) ** 2)


def _chances(amounts: Array, count: int, balance: float) -> Array:
    """Each sample's chance of being drawn: the least tilt from uniform that gives the mix."""
    totals = amounts.sum(axis=0)
    amounts = amounts[:, totals > 0]
    wanted = _shares(totals[totals > 0] ** (1.0 - balance))
    filled = amounts.any(axis=1)  # empty slices keep the share that they have
    makeup = amounts[filled] / amounts[filled].sum(axis=1, keepdims=True)
    chances = np.full(len(amounts), count / len(amounts))
    tilt = np.zeros(len(wanted))
    for _ in range(FITTING_ROUNDS if filled.any() else 0):
        tilt += np.log(wanted / _shares(chances @ amounts))
        tilt = (tilt - tilt.mean()).clip(-STRONGEST_TILT, STRONGEST_TILT)
        chances[filled] = _capped(np.exp(makeup @ tilt), count * float(filled.mean()))
    return chances


def _with_a_few_each(chances: Array, amounts: Array) -> Array:
    """A lesion of a few pixels hardly moves the mix, yet the ranges have to be set on some."""
    holds = amounts[:, amounts.any(axis=0)] > 0
    fewest = min(FEWEST_OF_A_CLASS, chances.sum() / max(holds.shape[1], 1) / 2)
    lifts = (holds * fewest / (chances @ holds)).max(axis=1, initial=1)
    return _capped(chances * lifts, chances.sum())


def _with_every_class(chosen: Array, holds: Array) -> Array:
    """A few images can show many classes. One that is missing takes the place of a spare one."""
    chosen = chosen.copy()
    for wanted in np.flatnonzero(holds.any(axis=0)):
        counts = holds[chosen].sum(axis=0)
        rarest = np.where(holds[chosen], counts, np.inf).min(axis=1)
        if not counts[wanted] and rarest.max() > 1:
            gains = holds[:, wanted] * holds[:, counts == 0].sum(axis=1)
            chosen[rarest.argmax()] = gains.argmax()
    return chosen


def _capped(weights: Array, total: float) -> Array:
    """Chances in proportion to the weights that sum to `total`, none above 1."""
    certain = np.zeros(len(weights), bool)
    while not certain.all():
        scale = (total - certain.sum()) / weights[~certain].sum()
        chances = np.where(certain, 1.0, weights * scale)
        if chances.max() <= 1:
            return chances
        certain |= chances > 1
    return np.ones(len(weights))


def _systematic(chances: Array, strata: Array, rng: np.random.Generator) -> Array:
    """Draw at even steps along the chances, so that each stratum gets its due to within one."""
    order = np.argsort(strata, kind="stable")
    steps = np.arange(round(chances.sum())) + rng.uniform(0.001, 0.999)
    chosen: Array = order[np.searchsorted(np.cumsum(chances[order]), steps)]
    return chosen


def _shares(amounts: Array) -> Array:
    shares: Array = amounts / (amounts.sum() or 1)
    return shares
