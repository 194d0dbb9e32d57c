"""Dividing the data so that nothing is judged on the samples it was fitted to."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from edgeopt.data.balance import DEFAULT_BALANCE, ClassMix, Predict, draw
from edgeopt.data.dataset import Dataset
from edgeopt.errors import DataError
from edgeopt.ir.node import Array

FEWEST_GROUPS = 4  # with fewer patients, keeping them whole leaves a part with none or all
# Where one class is nearly all, the check grows until it should hold this many of the others.
OTHERS_TO_CHECK, MOST_TO_CHECK = 20, 5000
TEST_SAMPLES = 500
KEPT_FOR_THE_DRAW = 3  # times its size: a balanced draw needs more to choose from than it takes
# Large volumes would fill a part with one or two patients, who say little about the next. So it
# takes a patient for every so many samples, but at most one patient in so many.
SAMPLES_A_PATIENT, ONE_PATIENT_IN = 10, 5


@dataclass(frozen=True)
class Turns:
    """How samples that all calibrate the file can check it too."""

    halves: tuple[Array, Array]  # positions among the test samples; no patient is in both
    apart: Callable[[], Splits]  # the usual division, for a model that has to be trained


@dataclass(frozen=True)
class Splits:
    """Validation and test share no sample, and no patient, with any other part.

    With `turns`, every part is drawn from all the samples.
    """

    calibration: Dataset
    validation: Dataset  # for choosing between candidates
    test: Dataset  # for the final figure only
    training: Dataset  # all the rest, calibration included: it may hold every rare sample
    mix: ClassMix
    held_out: bool  # test came from separate data, so training never saw it
    notes: list[str]
    turns: Turns | None = None

    def each(self, prepared: Callable[[Dataset], Dataset]) -> Splits:
        names = ("calibration", "validation", "test", "training")
        views: dict[str, Any] = {name: prepared(getattr(self, name)) for name in names}
        return replace(self, **views)


def split(
    data: Dataset,
    *,
    samples: int = 200,
    balance: float = DEFAULT_BALANCE,
    seed: int = 0,
    validate: int = 200,
    evaluation: Dataset | None = None,
    predict: Predict | None = None,
    by_turns: bool = False,
) -> Splits:
    """Draw `samples` to calibrate on, `validate` to choose with, and others for the final figure.

    Short data gives up to half of itself to test, and more once calibration is served;
    `by_turns`, all of it serves for everything.
    All of `evaluation`, or else of the data's own val/ part, takes the place of that draw.
    A part is empty only when there are fewer samples than parts.
    """
    if samples < 1:
        raise DataError(f"--samples must be at least 1, not {samples}.")
    rng = np.random.default_rng(seed)
    notes = []
    if evaluation is None and data.held_out.any():
        evaluation = data
    data = data.subset(np.flatnonzero(~data.held_out))
    groups = np.unique(data.groups, return_inverse=True)[1]
    if groups.max() + 1 < min(FEWEST_GROUPS, len(data)):
        notes.append(
            f"With only {groups.max() + 1} patients or volumes, the samples that check the model "
            "are neighbours of those that calibrated it."
        )
        groups = np.arange(len(data))

    rest = np.arange(len(data))
    if evaluation is None:
        size = min(TEST_SAMPLES, max(len(rest) // 2, len(rest) - samples))
        if by_turns and size < TEST_SAMPLES:
            apart = partial(
                split,
                data,
                samples=samples,
                balance=balance,
                seed=seed,
                validate=validate,
                predict=predict,
            )
            _, half = _take(data, rest, groups, len(rest) // 2, rng)
            turns = Turns((half, np.setdiff1d(rest, half)), apart)
            calibration, mix = draw(data, samples, balance, rng, predict)
            validation = data.subset(rng.permutation(rest)[:validate])
            return Splits(calibration, validation, data, data, mix, False, notes, turns)
        size = size and max(size, min(_to_hold_rare_classes(data), len(rest) // 2))
        taken, rest = _take(data, rest, groups, size, rng)
        test = data.subset(taken)
    else:
        test = evaluation.for_evaluation()
    spare = len(rest) - KEPT_FOR_THE_DRAW * samples
    size = min(validate, max(len(rest) // 4, spare, min(1, len(rest) - 1)))
    taken, rest = _take(data, rest, groups, size, rng)
    training = data.subset(rest)
    calibration, mix = draw(training, samples, balance, rng, predict)
    if len(calibration) < samples:
        notes.append(f"The data left {len(calibration)} samples to calibrate on, not {samples}.")
    held_out = evaluation is not None
    return Splits(calibration, data.subset(taken), test, training, mix, held_out, notes)


def undivided(data: Dataset, evaluation: Dataset | None) -> Splits:
    """For samples that were made to calibrate on, and can judge nothing."""
    calibration, mix = draw(data, len(data), 0, np.random.default_rng(0))
    test = data[:0] if evaluation is None else evaluation.for_evaluation()
    return Splits(calibration, data[:0], test, data, mix, evaluation is not None, [])


def _to_hold_rare_classes(data: Dataset) -> int:
    """How many samples in the data's own mix show enough of the classes but the commonest."""
    if data.labels is None or not (others := len(data) - np.bincount(data.labels).max()):
        return 0
    return min(int(OTHERS_TO_CHECK * len(data) / others), MOST_TO_CHECK)


def _take(
    data: Dataset, among: Array, groups: Array, size: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """About `size` samples in the data's own class mix, from whole groups, and the other groups."""
    _, firsts, members, sizes = np.unique(
        groups[among], return_index=True, return_inverse=True, return_counts=True
    )
    labels = data.labels
    order = _interleaved(np.zeros_like(firsts) if labels is None else labels[among[firsts]], rng)
    needed = int(np.searchsorted(np.cumsum(sizes[order]), size)) + 1 if size else 0
    varied = min(size // SAMPLES_A_PATIENT, len(order) // ONE_PATIENT_IN)
    taken = np.isin(members, order[: min(max(needed, varied), len(order) - 1)])
    return rng.permutation(among[taken])[:size], among[~taken]


def _interleaved(labels: Array, rng: np.random.Generator) -> Array:
    """A random order of which every beginning holds each class in proportion."""
    shuffled = rng.permutation(len(labels))
    by_class = shuffled[np.argsort(labels[shuffled], kind="stable")]
    sizes = np.bincount(labels)
    ordered = labels[by_class]
    rank = np.arange(len(labels)) - (np.cumsum(sizes) - sizes)[ordered]
    order: Array = by_class[np.argsort((rank + rng.random(len(sizes))[ordered]) / sizes[ordered])]
    return order
