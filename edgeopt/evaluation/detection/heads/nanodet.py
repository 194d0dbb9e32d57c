"""NanoDet: class scores, and for each side of a box the logits of its distance, in bins.

NanoDet-m gives both for each stride apart. NanoDet-Plus joins them all, the bins last.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from edgeopt.data.preprocess import Preprocess
from edgeopt.evaluation.detection.boxes import LOWEST_SCORE, ranked, softmax
from edgeopt.evaluation.detection.head import (
    BoxHead,
    Evidence,
    Table,
    WidthHeight,
    are_probabilities,
    are_scores,
    grid,
    leading_probabilities,
    strides_for,
)
from edgeopt.ir.node import Array

_FEWEST_BINS = 4


@dataclass(frozen=True, kw_only=True)
class NanoDet(BoxHead):
    name = "NanoDet"
    usual = Preprocess.parse("pad,mean=103.53,116.28,123.675,std=57.375,57.12,58.395,bgr")

    scores: tuple[Table, ...]  # the finest stride first
    bins: tuple[Table, ...]
    frame: WidthHeight
    strides: tuple[int, ...]
    centre: float  # where in its cell a box is measured from

    @classmethod
    def fitting(cls, seen: Evidence) -> Iterator[Self]:
        levels = {table: rows for table, rows in seen.tables() if not table.turned}
        finest_first = sorted(levels, key=lambda table: -levels[table].shape[1])
        scores = tuple(each for each in finest_first if are_probabilities(levels[each]))
        bins = tuple(each for each in finest_first if each not in scores)
        is_joined = len(levels) == 1
        scores = bins if is_joined else scores
        counts = [[levels[each].shape[1] for each in kind] for kind in (scores, bins)]
        widths = [{levels[each].shape[2] for each in kind} for kind in (scores, bins)]
        strides = strides_for(sum(counts[0]), seen.frame)
        if not strides or counts[0] != counts[1] or list(map(len, widths)) != [1, 1]:
            return
        first = levels[scores[0]]
        classes = leading_probabilities(first)
        width = widths[1].pop() - classes * is_joined
        if are_scores(first[..., :classes]) and not width % 4 and width >= 4 * _FEWEST_BINS:
            for centre in (0.0, 0.5) if is_joined else (0.5, 0.0):
                shared = {"frame": seen.frame, "strides": strides, "centre": centre}
                yield cls(classes=classes, scores=scores, bins=bins, **shared)  # type: ignore[arg-type]

    def candidates(self, outputs: Sequence[Array]) -> Array:
        scores = np.concatenate([each.of(outputs)[:, : self.classes] for each in self.scores])
        first = self.classes if self.bins == self.scores else 0
        bins = np.concatenate([each.of(outputs)[:, first:] for each in self.bins])
        alive = scores.max(axis=1) > LOWEST_SCORE
        bins = bins.reshape(len(bins), 4, -1)[alive]
        distances = softmax(bins) @ np.arange(bins.shape[2], dtype=np.float32)
        cells, sizes = (np.tile(each[alive], 2) for each in grid(self.frame, self.strides))
        return ranked((cells + self.centre + distances * [-1, -1, 1, 1]) * sizes, scores[alive])

    def mark(self, logits: Sequence[Array], unread: Sequence[Array]) -> None:
        for each in (*self.scores, *self.bins):
            unread[each.output][:] = False

    @property
    def details(self) -> str:
        return f"distances from each cell's {'centre' if self.centre else 'corner'}"
