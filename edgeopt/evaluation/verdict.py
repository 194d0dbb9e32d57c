"""Whether a measured loss is within the budget, and whether there were samples enough to say."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from edgeopt.budget import Budget
from edgeopt.evaluation.intervals import Interval

# passed: within the budget. inconclusive: so is every measure, but on too few samples for a tight
# interval. unverified: one is over on too few to be sure, or the data cannot judge.
Verdict = Literal["passed", "inconclusive", "unverified", "missed"]
BEST_FIRST: tuple[Verdict, ...] = ("passed", "inconclusive", "unverified", "missed")

ENOUGH_SAMPLES = 500  # from here on the measured drop decides
FEWEST_TO_PASS = 200  # from here on a whole interval within the budget does
ENOUGH_FOR_NOISE = 50  # every value of every output is evidence, so fewer samples do
FEWEST_SAMPLES = 32  # fewer can vouch for nothing
FEWEST_TO_MISS = 5
# Labels overrule the estimate once their interval ends within this many budgets. Enough of them
# also overrule an estimate that is within as many.
LABELS_SETTLE = 1.5
# A class has collapsed if it loses this many samples, over this percentage, and this many budgets.
FEWEST_LOST, COLLAPSE, CLASS_BUDGETS = 3, 50.0, 10
# Where classes have fewer samples than this on average, one lost sample is no sign of a collapse.
SAMPLES_A_CLASS = 10
# A detector's sure boxes may clearly go, or new ones come, up to this percentage for each point of
# the budget, or of the default one.
CHANGED_BOXES = 5.0
LEAST_AGREEMENT = 90.0  # under it, a small estimated loss only shows that the original is unsure
# For scores that no decision shows. It asks only that they survive, so --min-snr does not move it.
FOR_SCORES = Budget(min_snr=10.0)
ESTIMATED = ", estimated without labels,"


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    reason: str


def for_the_estimate(budget: Budget, labelled_samples: int) -> Budget:
    return budget.scaled(LABELS_SETTLE) if labelled_samples >= ENOUGH_SAMPLES else budget


def loss_in_words(drop: float, interval: Interval | None, samples: int, what: str) -> str:
    change = f"{'Lost' if drop >= 0 else 'Gained'} {abs(drop):.2f} points of {what}"
    spread = " (95% interval of the loss: {:.2f} to {:.2f})".format(*interval) if interval else ""
    return f"{change} on {samples} samples{spread}"


def judge_drop(
    drop: float, interval: Interval | None, samples: int, budget: Budget, what: str
) -> Judgement:
    low, high = interval or (-float("inf"), float("inf"))
    facts = loss_in_words(drop, interval, samples, what)
    limit = f"the budget of {budget.max_drop:g}"
    if not budget.allows(drop):
        if samples >= ENOUGH_SAMPLES or (not budget.allows(low) and samples >= FEWEST_TO_MISS):
            return Judgement("missed", f"{facts}, over {limit}.")
        return Judgement("unverified", f"{facts}: over {limit}, on too few samples to be sure.")
    if samples >= FEWEST_TO_PASS and budget.allows(high):
        return Judgement("passed", f"{facts}, within {limit}.")
    if samples >= ENOUGH_SAMPLES:
        return Judgement("passed", f"{facts}, within {limit}, though the interval goes past it.")
    sure = f"it takes {ENOUGH_SAMPLES} samples to be sure"
    return Judgement("inconclusive", f"{facts}. Every measure is within {limit}, but {sure}.")


def judge_class(name: str, sure: int, lost: int, budget: Budget) -> Judgement | None:
    """A rare class can vanish at almost no cost in accuracy, and it is often what matters."""
    limit = max(COLLAPSE, CLASS_BUDGETS * budget.max_drop)
    if 100 * lost / sure <= limit:
        return None
    facts = (
        f"of the {sure} samples in which the original is sure of it, {lost} now get another "
        f"answer. The limit is {limit:g}%."
    )
    if lost < FEWEST_LOST:
        return Judgement("unverified", f"The class {name!r} may have collapsed: {facts}")
    return Judgement("missed", f"The class {name!r} collapsed: {facts}")


def judge_boxes(sure: int, lost: int, added: int, score: float, budget: Budget) -> Judgement | None:
    limit, worse = CHANGED_BOXES * max(budget.max_drop, 1), max(lost, added)
    if worse < FEWEST_LOST or 100 * worse <= limit * sure:
        return None
    return Judgement(
        "missed" if 100 * (worse - 2 * worse**0.5) > limit * sure else "unverified",
        f"Of the original's {sure} boxes that score {score:.2g} or more, {lost} are gone or far "
        f"fainter, and the file adds {added}. The limit for either is {limit:g}%.",
    )


def judge_noise(what: str, snr: float, at_best: float, samples: int, budget: Budget) -> Judgement:
    facts = f"{what} has a signal-to-noise ratio of {snr:.1f} dB on {samples} samples"
    limit = f"the floor of {budget.min_snr:g} dB"
    if not budget.allows_noise(snr):
        is_clear = not budget.allows_noise(at_best) and samples >= FEWEST_TO_MISS
        if samples >= ENOUGH_FOR_NOISE or is_clear:
            return Judgement("missed", f"{facts}, under {limit}.")
        return Judgement("unverified", f"{facts}: under {limit}, on too few samples to be sure.")
    if samples >= ENOUGH_FOR_NOISE:
        return Judgement("passed", f"{facts}, over {limit}.")
    sure = f"it takes {ENOUGH_FOR_NOISE} samples to be sure"
    return Judgement("inconclusive", f"{facts}. That is over {limit}, but {sure}.")
