"""Ends the check of a segmenter early, where its first samples leave no doubt.

This is a group sequential test with Haybittle and Peto's boundary: the early look needs three
standard errors, so the last can keep its 95% interval.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from edgeopt.budget import Budget
from edgeopt.data.balance import labelled_amounts
from edgeopt.evaluation.fidelity import Fidelity
from edgeopt.evaluation.intervals import Z
from edgeopt.evaluation.recording import Recording
from edgeopt.evaluation.tasks.base import Task
from edgeopt.evaluation.tasks.overlaps import Masks
from edgeopt.evaluation.verdict import ESTIMATED, SAMPLES_A_CLASS, loss_in_words

_EARLY_Z = 3.0
_FEWEST, _PLACES = 64, 64 * 192**2  # small masks are cheap, and each says less
_SMALLEST_FINDING = 16  # pixels
_LARGEST_SHARE = 1 / 3  # of all the samples: a look that settles nothing is wasted


def early_look(task: Task, samples: int) -> int | None:
    """How many samples to look at first. Labels need hundreds, whatever the file is like."""
    if not isinstance(task, Masks) or not (mask := task.head.layout):
        return None
    count = max(_FEWEST, _PLACES // (mask.height * mask.width))
    return count if count <= _LARGEST_SHARE * samples else None


def can_settle(reference: Recording) -> bool:
    """No interval shows what becomes of a class that these samples hardly hold.

    Its area must be spread as over ten of them (Kish's effective size), stray pixels aside.
    """
    task, data, areas = reference.task, reference.data, np.array(reference.run.amounts, float)
    if task.labelled and data.kind == "masks":
        true = labelled_amounts(data)
        areas = np.minimum(areas, true) if true.shape == areas.shape else 0 * areas
    areas = np.where(areas >= _SMALLEST_FINDING, areas, 0)[:, task.first_scored :]
    spread = np.square(areas.sum(axis=0)) / np.maximum(np.square(areas).sum(axis=0), 1)
    return bool(spread.min() >= SAMPLES_A_CLASS) and not reference.doubts


def settled(found: Fidelity, budget: Budget) -> Fidelity | None:
    """With its final verdict, if more samples would hardly change that."""
    if found.drop is None or found.interval is None or found.doubts:
        return None
    low, high = found.drop + (np.array(found.interval) - found.drop) * _EARLY_Z / Z
    if not budget.allows(low):
        return found
    is_clear = budget.allows(high) and budget.allows(found.estimate or 0)
    if not is_clear or found.verdict != "inconclusive":
        return None
    what = f"{found.metric}{ESTIMATED if found.estimated else ''}"
    reason = (
        f"{loss_in_words(found.drop, found.interval, found.samples, what)}. Even a 99.7% interval "
        f"is within the budget of {budget.max_drop:g}, so the check ended there."
    )
    return replace(found, verdict="passed", reason=reason)
