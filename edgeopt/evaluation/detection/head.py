"""What every detector's head has, and what heads are recognised by."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, ClassVar, Literal, Self

import numpy as np

from edgeopt.data.preprocess import Preprocess
from edgeopt.evaluation.detection.boxes import CLASS, SCORE, from_centres, survivors
from edgeopt.ir.graph import Graph
from edgeopt.ir.node import Array, Shape

WidthHeight = tuple[int, int]  # in the order of a box's numbers
# A user's, for one image's outputs: corners (boxes, 4), and scores (boxes, classes).
Decode = Callable[[list[Array]], Any]

FEWEST_ROWS = 20  # of a head that has a row for each place
_MOST = 0.9  # of the rows have to be boxes; some that no object trained are wild
_MARGIN = 0.25  # of the frame, by which a centre may lie outside it
_LEAST_SPREAD = 0.05  # of the centres, in the frame; pixels would make shares seem all in a corner
_LEAST_SIZE = 0.004  # of the usual box, in the frame; a segmenter's probabilities are far less
_LEAST_COVER = 0.03  # of a grid's rows are in each ninth of the frame
_NEXT_CELL = 0.25  # of the frame, within which a grid's next row usually is
_FAINT = 0.1  # most rows are background, and score less
_ROUNDING = 0.02  # by which 8 bits may take a probability past 0 or 1
_STRIDES = ((8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32), (16, 32), (8, 16, 32, 64, 128))


@dataclass(frozen=True)
class Evidence:
    """A model, and its outputs for a few images."""

    graph: Graph
    outputs: Sequence[Array]  # each with the images where the batch was
    frame: WidthHeight
    named_classes: int = 0  # how many the file or --labels names
    decode: Decode | None = None

    def tables(self) -> Iterator[tuple[Table, Array]]:
        """Each way to read an output as rows, with the rows of all the images."""
        for number, output in enumerate(self.outputs):
            if is_table(output.shape):
                count, first, *_, last = output.shape
                yield Table(number), output.reshape(count, -1, last)
                yield Table(number, turned=True), output.reshape(count, first, -1).swapaxes(1, 2)


@dataclass(frozen=True)
class Table:
    """An output that holds a row for each box."""

    output: int
    turned: bool = False  # or a column

    def of(self, outputs: Sequence[Array]) -> Array:
        """A view, where the output is contiguous."""
        output = outputs[self.output]
        if self.turned:
            return output.reshape(output.shape[1], -1).T
        return output.reshape(-1, output.shape[-1])


@dataclass(frozen=True)
class BoxFormat:
    order: Literal["corners", "corners, y first", "centre and size"]
    unit: WidthHeight  # the whole frame: (1, 1) unless they are in pixels
    has_grid: bool = field(default=False, compare=False)  # each row keeps to a place of its own

    @classmethod
    def fitting(
        cls, numbers: Array, frame: WidthHeight, spread: bool = True
    ) -> Iterator[BoxFormat]:
        """Those under which these are boxes in the frame. Corners, which few pass for, first."""
        for unit in ((1, 1), frame):
            found = [cls("corners", unit), cls("corners, y first", unit)]
            found.append(cls("centre and size", unit))
            if fits := [each for each in found if are_boxes(each.corners(numbers), spread)]:
                for each in fits:
                    yield cls(each.order, unit, spread and _are_on_a_grid(each.corners(numbers)))
                return

    def corners(self, numbers: Array) -> Array:
        if self.order == "centre and size":
            numbers = from_centres(numbers[..., :2], numbers[..., 2:4])
        order = [1, 0, 3, 2] if self.order == "corners, y first" else [0, 1, 2, 3]
        return np.asarray(numbers[..., order] / np.array(self.unit * 2, np.float32))

    def __str__(self) -> str:
        return f"{self.order} in {'0..1' if self.unit == (1, 1) else 'pixels'}"


@dataclass(frozen=True, kw_only=True)
class BoxHead(ABC):
    """Turns a detector's outputs into boxes."""

    name: ClassVar[str]
    usual: ClassVar[Preprocess | None] = None  # how this family is fed, if it has a custom
    overlap: ClassVar[float] = 0.6  # over which the weaker of two boxes goes; 1 if the model did so

    classes: int

    @classmethod
    @abstractmethod
    def fitting(cls, seen: Evidence) -> Iterator[Self]:
        """Each reading that the shapes and the numbers allow, the likeliest first."""

    @abstractmethod
    def candidates(self, outputs: Sequence[Array]) -> Array:
        """One image's boxes before suppression, best first."""

    def scoring(self, outputs: Sequence[Array], least: float = 0.0) -> Array:
        """The candidates from this score on, that are of one of its classes."""
        rows = self.candidates(outputs)
        is_known = (rows[:, CLASS] >= 0) & (rows[:, CLASS] < self.classes)
        return np.asarray(rows[is_known & (rows[:, SCORE] >= least)])

    def detections(self, outputs: Sequence[Array], least: float = 0.0) -> Array:
        rows = self.scoring(outputs, least)
        return np.asarray(rows[self.survivors(rows)])

    def survivors(self, rows: Array) -> Array:
        """The positions of the candidates that suppression keeps."""
        return survivors(rows, self.overlap)

    @abstractmethod
    def mark(self, logits: Sequence[Array], unread: Sequence[Array]) -> None:
        """In a mask for each output: sets what it gives a sigmoid, and clears what it reads."""

    def sureness(self, outputs: Sequence[Array]) -> tuple[Table, Array] | None:
        """The output whose rows may hold more than a box, and each row's best score."""
        return None

    @property
    def is_evident(self) -> bool:
        """Whether only a detector would fit it. A segmenter's numbers can look like boxes."""
        return True

    @property
    def details(self) -> str:
        return ""

    def __str__(self) -> str:
        classes = f"{self.classes} class{'' if self.classes == 1 else 'es'}"
        return ", ".join(filter(None, [self.name, classes, self.details]))


def is_table(shape: Shape) -> bool:
    return len(shape) == 3 or (len(shape) == 4 and shape[2] == 1)


def are_boxes(corners: Array, spread: bool = True) -> bool:
    """With `spread`, all over the frame, as a head's rows for every place are."""
    starts, ends = corners.reshape(-1, 2, 2).transpose(1, 0, 2)
    centres = (starts + ends) / 2
    is_box = (ends >= starts).all(axis=1) & (np.abs(centres - 0.5) < 0.5 + _MARGIN).all(axis=1)
    has_extent = centres[is_box].std(axis=0).min() > _LEAST_SPREAD if is_box.any() else False
    has_size = np.median(ends - starts) > _LEAST_SIZE
    return bool(is_box.mean() > _MOST and has_size and (has_extent or not spread))


def _are_on_a_grid(corners: Array) -> bool:
    """Of (images, rows, 4): whatever the image, the rows go over the whole frame in small steps."""
    centres = (corners[..., :2] + corners[..., 2:]).mean(axis=0) / 2
    ninths = np.histogramdd(centres, bins=3, range=[(0, 1), (0, 1)])[0] / len(centres)
    step = np.median(np.abs(np.diff(centres, axis=0)).max(axis=1))
    return bool(ninths.min() > _LEAST_COVER and step < _NEXT_CELL)


def are_probabilities(numbers: Array) -> bool:
    return bool(numbers.size and numbers.min() > -_ROUNDING and numbers.max() < 1 + _ROUNDING)


def are_scores(numbers: Array) -> bool:
    """Probabilities, of which in most rows even the highest is faint."""
    return are_probabilities(numbers) and bool(np.median(numbers.max(axis=-1)) < _FAINT)


def leading_probabilities(rows: Array) -> int:
    """How many columns are, before the first that is not: a mask's coefficient, or a keypoint."""
    flat = rows.reshape(-1, rows.shape[-1])
    within = (flat.min(axis=0) > -_ROUNDING) & (flat.max(axis=0) < 1 + _ROUNDING)
    return int(within.cumprod().sum())


def cells(size: WidthHeight) -> Array:
    """The column and the row of each cell of a map, row by row."""
    return np.indices(size[::-1], np.float32).reshape(2, -1)[::-1].T


@lru_cache(maxsize=64)
def grid(frame: WidthHeight, strides: tuple[int, ...]) -> tuple[Array, Array]:
    """The cells of a map for each stride, and their sizes as shares of the frame."""
    maps = [cells((-(-frame[0] // stride), -(-frame[1] // stride))) for stride in strides]
    sizes = np.repeat(strides, list(map(len, maps)))[:, None] / frame
    return np.concatenate(maps), sizes.astype(np.float32)


def strides_for(rows: int, frame: WidthHeight) -> tuple[int, ...] | None:
    """The usual pyramid that has so many cells."""
    return next((each for each in _STRIDES if len(grid(frame, each)[0]) == rows), None)
