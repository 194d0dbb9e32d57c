"""Whether one byte, on one scale, is fine enough for an output."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from edgeopt.evaluation.drift import Drift
from edgeopt.evaluation.fidelity import SCORE_FLOOR_DB, faint_scores, floor_of
from edgeopt.evaluation.recording import Recording
from edgeopt.ir.node import Array, Quant

_HEADROOM_DB = 3.0  # the last rounding may take half of the noise that the floor allows
_LEAST_AGREEMENT = 95.0  # ties, among the small probabilities of very many classes


def unresolved_outputs(
    reference: Recording, steps: Mapping[int, Quant], floor_db: float
) -> set[int]:
    """Those that would miss the budget, or nearly, if nothing but they were rounded to `steps`."""
    head = reference.reading.head
    numbers = [branch.output for branch in reference.branches] + ([head.output] if head else [])

    def rounded(values: Array, number: int) -> Array:
        quant = steps.get(number)
        return quant.dequantize(quant.quantize(values, np.int8)) if quant else values

    drift = Drift(head, reference.signals)
    for position in range(len(reference.data)):
        exact = reference.excerpts_of(position)
        drift.add(exact, list(map(rounded, exact, numbers)))

    noisy = {
        branch.output
        for branch, noise in zip(reference.branches, drift.branches)
        if noise.decibels(noise.worst_unit()) < floor_of(branch, floor_db) + _HEADROOM_DB
    }
    if decisions := drift.decisions:
        faint = map(decisions.noise.decibels, faint_scores(reference))
        is_lost = any(snr < SCORE_FLOOR_DB + _HEADROOM_DB for snr in faint)
        if is_lost or decisions.agreement() < _LEAST_AGREEMENT:
            noisy.add(decisions.head.output)
    return noisy
