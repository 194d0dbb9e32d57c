"""Whether a measured loss is within the budget, and whether there were samples enough to say."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from edgeopt.evaluation.intervals import Interval

Verdict = Literal["passed", "inconclusive", "missed"]

ENOUGH_SAMPLES = 500  # from here on the measured drop decides
FEWEST_TO_PASS = 200  # from here on a whole interval within the budget does
ENOUGH_FOR_NOISE = 50  # every value of every output is evidence, so fewer samples do
FEWEST_TO_MISS = 5
# A class has collapsed if it loses this many samples, over this percentage, and this many budgets.
FEWEST_LOST, COLLAPSE, CLASS_BUDGETS = 3, 50.0, 10
SNR_FLOOR_DB = 20.0  # noise a tenth of the output's own deviation

_BEST_FIRST: tuple[Verdict, ...] = ("passed", "inconclusive", "missed")


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    reason: str


def judge_drop(
    drop: float, interval: Interval | None, samples: int, max_drop: float, what: str
) -> Judgement:
    low, high = interval or (-float("inf"), float("inf"))
    change = f"{'Lost' if drop >= 0 else 'Gained'} {abs(drop):.2f} points of {what}"
    spread = f" (95% interval of the loss: {low:.2f} to {high:.2f})" if interval else ""
    facts = f"{change} on {samples} samples{spread}"
    budget = f"the budget of {max_drop:g}"
    is_over = round(drop, 9) > max_drop  # 5 in 500 is exactly one point
    if is_over and (samples >= ENOUGH_SAMPLES or (low > max_drop and samples >= FEWEST_TO_MISS)):
        return Judgement("missed", f"{facts}, over {budget}.")
    if samples >= FEWEST_TO_PASS and high <= max_drop:
        return Judgement("passed", f"{facts}, within {budget}.")
    if samples >= ENOUGH_SAMPLES:
        return Judgement("passed", f"{facts}, within {budget}, though the interval goes past it.")
    return Judgement(
        "inconclusive",
        f"{facts}: too few samples to tell if that is within {budget}. "
        f"Give {ENOUGH_SAMPLES} or more as --eval-data.",
    )


def judge_class(name: str, sure: int, lost: int, max_drop: float) -> Judgement | None:
    """A rare class can vanish at almost no cost in accuracy, and it is often what matters."""
    limit = max(COLLAPSE, CLASS_BUDGETS * max_drop)
    if lost < FEWEST_LOST or 100 * lost / sure <= limit:
        return None
    return Judgement(
        "missed",
        f"The class {name!r} collapsed: of the {sure} samples in which the original is sure of "
        f"it, {lost} now get another answer. The limit is {limit:g}%.",
    )


def judge_noise(name: str, snr: float, at_best: float, samples: int, floor: float) -> Judgement:
    facts = f"Output {name} has a signal-to-noise ratio of {snr:.1f} dB on {samples} samples"
    is_clear = samples >= ENOUGH_FOR_NOISE or (at_best < floor and samples >= FEWEST_TO_MISS)
    if not is_clear:
        return Judgement(
            "inconclusive",
            f"{facts}: too few samples to hold it to the floor of {floor:g} dB. "
            f"Give {ENOUGH_FOR_NOISE} or more as --eval-data.",
        )
    if snr < floor:
        return Judgement("missed", f"{facts}, under the floor of {floor:g} dB.")
    return Judgement("passed", f"{facts}, over the floor of {floor:g} dB.")


def doubted(judgement: Judgement, why: str) -> Judgement:
    """Doubt takes a pass away, and leaves a miss."""
    return judgement if judgement.verdict == "missed" else Judgement("inconclusive", why)


def worst(judgements: list[Judgement]) -> Judgement:
    return max(judgements, key=lambda judgement: _BEST_FIRST.index(judgement.verdict))
