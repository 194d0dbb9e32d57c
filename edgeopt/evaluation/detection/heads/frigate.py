"""A YOLO as Frigate reads it on a Coral: box bins before their softmax, and class logits.

Frigate drops scores under 0.4. Here they count as far down as the file's bytes reach, so that no
loss hides there.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from edgeopt.data.preprocess import Preprocess
from edgeopt.evaluation.detection.boxes import CLASS, best_first, softmax, survivors
from edgeopt.evaluation.detection.head import (
    BoxHead,
    Evidence,
    WidthHeight,
    are_probabilities,
    grid,
)
from edgeopt.ir.node import Array, Shape
from edgeopt.ir.pointwise import logistic

STRIDES, BINS = (8, 16, 32), 16
# A region that is larger than the camera's frame has it in that corner, on black.
FRAMING = "pad,top-left"
# The -4..4 that Frigate advises, with a zero point of 0: it subtracts that in 8 bits, and with any
# below 0 the best scores would wrap round.
LOGITS = -4.0, 127 / 32
_FAINTEST = -3.9  # a logit; the background lies on the floor just under it


@dataclass(frozen=True, kw_only=True)
class Frigate(BoxHead):
    name, usual, overlap = "Frigate's yolo-generic", Preprocess.parse(f"0..1,{FRAMING}"), 0.4

    bins: int  # which of the two outputs
    frame: WidthHeight

    @classmethod
    def of_shapes(cls, shapes: Sequence[Shape], frame: WidthHeight) -> Self | None:
        """Frigate tells the two apart by their widths."""
        rows = len(grid(frame, STRIDES)[0])
        widths = [shape[2] for shape in shapes if len(shape) == 3 and shape[1] == rows]
        if not len(shapes) == len(widths) == 2 or widths.count(4 * BINS) != 1 or 1 in widths:
            return None
        bins = widths.index(4 * BINS)
        return cls(classes=widths[1 - bins], bins=bins, frame=frame)

    @classmethod
    def fitting(cls, seen: Evidence) -> Iterator[Self]:
        head = cls.of_shapes([each.shape for each in seen.outputs], seen.frame)
        if head and not are_probabilities(seen.outputs[1 - head.bins]):
            yield head

    def candidates(self, outputs: Sequence[Array]) -> Array:
        """A row has only its best class."""
        bins, logits = outputs[self.bins][0], outputs[1 - self.bins][0]
        best = logits.max(axis=1)
        alive = np.flatnonzero(best > _FAINTEST)
        corners = corners_of(bins[alive], *(each[alive] for each in grid(self.frame, STRIDES)))
        return best_first(corners, logits[alive].argmax(axis=1), logistic(best[alive]))

    def survivors(self, rows: Array) -> Array:
        """A box suppresses those of any class."""
        return survivors(rows * (np.arange(rows.shape[1]) != CLASS), self.overlap)

    def mark(self, logits: Sequence[Array], unread: Sequence[Array]) -> None:
        logits[1 - self.bins][:] = True
        for each in unread:
            each[:] = False


def corners_of(bins: Array, cells: Array, sizes: Array) -> Array:
    distances = softmax(bins.reshape(-1, 4, BINS)) @ np.arange(BINS, dtype=np.float32)
    return np.asarray((np.tile(cells + 0.5, 2) + distances * [-1, -1, 1, 1]) * np.tile(sizes, 2))
