"""What a rewrite may cost. It imports nothing heavy, since `--help` shows its defaults."""

from __future__ import annotations

import math
from dataclasses import dataclass

from edgeopt.errors import EdgeoptError


@dataclass(frozen=True)
class Budget:
    max_drop: float = 1.0  # in points of the task's metric, or of the user's
    min_snr: float = 20.0  # in dB: noise a tenth of an output's own deviation

    def __post_init__(self) -> None:
        if not 0 <= self.max_drop < math.inf:
            raise EdgeoptError("--max-drop takes points, 0 or more.")
        if not math.isfinite(self.min_snr):
            raise EdgeoptError("--min-snr takes decibels.")

    def allows(self, points: float) -> bool:
        return round(points, 4) <= self.max_drop  # 5 in 500 is exactly one point

    def allows_noise(self, decibels: float) -> bool:
        return decibels >= self.min_snr

    def scaled(self, share: float = 1.0, margin_db: float = 0.0) -> Budget:
        """For a model that is not finished yet, and must leave some of it."""
        return Budget(share * self.max_drop, self.min_snr + margin_db)
