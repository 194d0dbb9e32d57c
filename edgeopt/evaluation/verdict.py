"""Whether a measured loss is within the budget, and whether there were samples enough to say."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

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
SNR_FLOOR_DB = 20.0  # noise a tenth of the output's own deviation


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    reason: str


def is_over(points: float, max_drop: float) -> bool:
    return round(points, 4) > max_drop  # 5 in 500 is exactly one point


def judge_drop(
    drop: float, interval: Interval | None, samples: int, max_drop: float, what: str
) -> Judgement:
    low, high = interval or (-float("inf"), float("inf"))
    change = f"{'Lost' if drop >= 0 else 'Gained'} {abs(drop):.2f} points of {what}"
    spread = f" (95% interval of the loss: {low:.2f} to {high:.2f})" if interval else ""
    facts = f"{change} on {samples} samples{spread}"
    budget = f"the budget of {max_drop:g}"
    if is_over(drop, max_drop):
        if samples >= ENOUGH_SAMPLES or (low > max_drop and samples >= FEWEST_TO_MISS):
            return Judgement("missed", f"{facts}, over {budget}.")
        return Judgement("unverified", f"{facts}: over {budget}, on too few samples to be sure.")
    if samples >= FEWEST_TO_PASS and high <= max_drop:
        return Judgement("passed", f"{facts}, within {budget}.")
    if samples >= ENOUGH_SAMPLES:
        return Judgement("passed", f"{facts}, within {budget}, though the interval goes past it.")
    return Judgement(
        "inconclusive",
        f"{facts}. Every measure is within {budget}, but it takes {ENOUGH_SAMPLES} samples to be "
        "sure.",
    )


def judge_class(name: str, sure: int, lost: int, max_drop: float) -> Judgement | None:
    """A rare class can vanish at almost no cost in accuracy, and it is often what matters."""
    limit = max(COLLAPSE, CLASS_BUDGETS * max_drop)
    if 100 * lost / sure <= limit:
        return None
    facts = (
        f"of the {sure} samples in which the original is sure of it, {lost} now get another "
        f"answer. The limit is {limit:g}%."
    )
    if lost < FEWEST_LOST:
        return Judgement("unverified", f"The class {name!r} may have collapsed: {facts}")
    return Judgement("missed", f"The class {name!r} collapsed: {facts}")


def judge_noise(what: str, snr: float, at_best: float, samples: int, floor: float) -> Judgement:
    facts = f"{what} has a signal-to-noise ratio of {snr:.1f} dB on {samples} samples"
    limit = f"the floor of {floor:g} dB"
    if snr < floor:
        if samples >= ENOUGH_FOR_NOISE or (at_best < floor and samples >= FEWEST_TO_MISS):
            return Judgement("missed", f"{facts}, under {limit}.")
        return Judgement("unverified", f"{facts}: under {limit}, on too few samples to be sure.")
    if samples >= ENOUGH_FOR_NOISE:
        return Judgement("passed", f"{facts}, over {limit}.")
    sure = f"it takes {ENOUGH_FOR_NOISE} samples to be sure"
    return Judgement("inconclusive", f"{facts}. That is over {limit}, but {sure}.")


def worst(judgements: list[Judgement]) -> Judgement:
    """The first of the worst."""
    return max(judgements, key=lambda judgement: BEST_FIRST.index(judgement.verdict))
