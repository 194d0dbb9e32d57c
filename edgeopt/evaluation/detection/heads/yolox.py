"""YOLOX, undecoded: an offset in the cell, the size's logarithm, objectness, each class's share."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from edgeopt.data.preprocess import Preprocess
from edgeopt.evaluation.detection.boxes import from_centres, ranked
from edgeopt.evaluation.detection.head import (
    BoxHead,
    Evidence,
    Table,
    WidthHeight,
    are_boxes,
    are_probabilities,
    are_scores,
    grid,
    strides_for,
)
from edgeopt.ir.node import Array

_USUAL_LOGARITHM = 0.3  # at least: most boxes are larger than their cell
_LARGEST_LOGARITHM = 10.0  # a damaged model's size is not to overflow


@dataclass(frozen=True, kw_only=True)
class YoloX(BoxHead):
    name, overlap = "YOLOX", 0.65
    usual = Preprocess.parse("pad,fill=114,top-left,0..255,bgr")

    table: Table
    frame: WidthHeight
    strides: tuple[int, ...]

    @classmethod
    def fitting(cls, seen: Evidence) -> Iterator[Self]:
        for table, rows in seen.tables():
            strides = strides_for(rows.shape[1], seen.frame)
            if strides and are_probabilities(rows[..., 5:]) and are_scores(rows[..., 4:5]):
                classes = rows.shape[2] - 5
                head = cls(classes=classes, table=table, frame=seen.frame, strides=strides)
                if np.median(rows[..., 2:4]) > _USUAL_LOGARITHM and are_boxes(head._corners(rows)):
                    yield head

    def candidates(self, outputs: Sequence[Array]) -> Array:
        rows = self.table.of(outputs)
        return ranked(self._corners(rows), rows[:, 4:5] * rows[:, 5:])

    def mark(self, logits: Sequence[Array], unread: Sequence[Array]) -> None:
        unread[self.table.output][:] = False

    def _corners(self, rows: Array) -> Array:
        cells, sizes = grid(self.frame, self.strides)
        spans = np.exp(np.minimum(rows[..., 2:4], _LARGEST_LOGARITHM))
        return from_centres((rows[..., :2] + cells) * sizes, spans * sizes)
