"""Whether a model that is not finished yet leaves enough of the budget, and if not, why."""

from __future__ import annotations

from edgeopt.budget import Budget
from edgeopt.evaluation.fidelity import Fidelity

# On few samples, gains and losses often cancel by luck, so changed answers count as well.
# The final check prices them about so, or lower where they were toss-ups.
_POINTS_FOR_A_PERCENT_CHANGED = 0.45
_MARGIN_DB = 3.0  # half of the noise is left to quantization


def broken_limits(fidelity: Fidelity, share: float, margin_db: float = _MARGIN_DB) -> list[str]:
    """A sentence for each limit that it breaks, if it may use this share of the budget."""
    whole, changed = Budget(fidelity.max_drop), _changed(fidelity)
    allowed, broken = whole.scaled(share), []
    if fidelity.drop is not None and not allowed.allows(fidelity.drop):
        broken.append(
            f"It loses {fidelity.drop:.2f} points, over the limit of {allowed.max_drop:.2f}."
        )
    if not allowed.allows(changed * _POINTS_FOR_A_PERCENT_CHANGED):
        most = allowed.max_drop / _POINTS_FOR_A_PERCENT_CHANGED
        broken.append(f"It changes {changed:.2f}% of the answers, over the limit of {most:.2f}%.")
    if fidelity.estimate is not None and not whole.allows(fidelity.estimate) and not broken:
        broken.append(
            f"It loses an estimated {fidelity.estimate:.2f} points, over the limit of "
            f"{whole.max_drop:.2f}."
        )
    for output in fidelity.outputs:
        if output.floor_db is not None:
            allowed = Budget(min_snr=output.floor_db).scaled(margin_db=margin_db)
            if not allowed.allows_noise(output.snr_db):
                broken.append(
                    f"Output {output.name} has a signal-to-noise ratio of {output.snr_db:.1f} dB, "
                    f"under the limit of {allowed.min_snr:g} dB."
                )
    # What no average shows, such as a collapsed class.
    return broken or ([fidelity.reason] if fidelity.verdict == "missed" else [])


def budget_used(fidelity: Fidelity) -> float:
    """The share of the budget, up to all of it, by the measure that has used the most."""
    lost = max(fidelity.drop or 0, _changed(fidelity) * _POINTS_FOR_A_PERCENT_CHANGED)
    shares = [lost / max(fidelity.max_drop, 1e-9)]
    shares += [
        10 ** ((output.floor_db - output.snr_db) / 10)
        for output in fidelity.outputs
        if output.floor_db is not None
    ]
    return min(max(shares), 1.0)


def lowest_snr(fidelity: Fidelity) -> float | None:
    """Among the outputs that are judged by their noise."""
    return min((out.snr_db for out in fidelity.outputs if out.floor_db is not None), default=None)


def figures(fidelity: Fidelity) -> str:
    facts = []
    if fidelity.drop is not None:
        facts.append(
            f"{'loses' if fidelity.drop >= 0 else 'gains'} {abs(fidelity.drop):.2f} points"
        )
    if fidelity.agreement is not None:
        facts.append(f"changes {_changed(fidelity):.2f}% of the answers")
    if (snr := lowest_snr(fidelity)) is not None:
        facts.append(f"keeps a signal-to-noise ratio of {snr:.1f} dB")
    return f"It {' and '.join(facts) or 'breaks no limit'}."


def _changed(fidelity: Fidelity) -> float:
    return 0.0 if fidelity.agreement is None else 100 - fidelity.agreement
