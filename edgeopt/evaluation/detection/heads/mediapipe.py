"""BlazeFace and MediaPipe's others: pixels from each cell's centre, a size, keypoints; and logits.

Their anchors are not in the file, but they all have size 1, and the last maps give their places.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import permutations
from typing import Self

import numpy as np

from edgeopt.data.preprocess import Preprocess
from edgeopt.evaluation.branches import branch_ends
from edgeopt.evaluation.detection.boxes import from_centres, ranked
from edgeopt.evaluation.detection.head import BoxHead, Evidence, Table, WidthHeight, cells
from edgeopt.evaluation.detection.scoring import ScoreFormat
from edgeopt.evaluation.heads import origin
from edgeopt.ir.node import Array

_SMALLEST_SIZE = 4.0  # pixels, in the usual row. Other anchors' offsets are logarithms, about 0


@dataclass(frozen=True, kw_only=True)
class MediaPipe(BoxHead):
    name, usual, overlap = "MediaPipe's anchors", Preprocess.parse("pad,-1..1"), 0.3

    boxes: Table
    scores: ScoreFormat
    frame: WidthHeight
    maps: tuple[tuple[WidthHeight, int], ...]  # each with the anchors of a cell

    @classmethod
    def fitting(cls, seen: Evidence) -> Iterator[Self]:
        tables = [each for each in seen.tables() if not each[0].turned]
        for (boxes, numbers), (table, rows) in permutations(tables, 2):
            count, width = numbers.shape[1:]
            if count != rows.shape[1] or width < 4 or np.median(numbers[..., 2:4]) < _SMALLEST_SIZE:
                continue
            maps, scores = _maps(seen, boxes, width), ScoreFormat.of(table, rows)
            if scores and sum(w * h * anchors for (w, h), anchors in maps) == count:
                classes, frame = scores.classes, seen.frame
                yield cls(classes=classes, boxes=boxes, scores=scores, frame=frame, maps=maps)

    def candidates(self, outputs: Sequence[Array]) -> Array:
        rows = self.boxes.of(outputs)
        anchors = [((cells(size) + 0.5) / size).repeat(count, axis=0) for size, count in self.maps]
        centres = np.concatenate(anchors) + rows[:, :2] / self.frame
        return ranked(from_centres(centres, rows[:, 2:4] / self.frame), self.scores.read(outputs))

    def mark(self, logits: Sequence[Array], unread: Sequence[Array]) -> None:
        self.boxes.of(unread)[:, :4] = False
        self.scores.mark(logits, unread)

    def sureness(self, outputs: Sequence[Array]) -> tuple[Table, Array]:
        return self.boxes, self.scores.read(outputs).max(axis=1)

    @property
    def details(self) -> str:
        return str(self.scores)


def _maps(seen: Evidence, boxes: Table, width: int) -> tuple[tuple[WidthHeight, int], ...]:
    graph = seen.graph
    layers = (origin(graph, end) for end in branch_ends(graph, graph.outputs[boxes.output]))
    shapes = (each.output.shape for each in layers if each and each.output.rank == 4)
    return tuple(((w, h), channels // width) for _, h, w, channels in shapes)
