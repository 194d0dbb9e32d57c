"""What the host does to a stored picture before the model sees it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from edgeopt.data.layout import Layout
from edgeopt.data.mapgi import enhance, luminance
from edgeopt.data.placement import (
    Placement,
    cropped,
    moved_corners,
    moved_mask,
    padded,
    squashed,
)
from edgeopt.data.preprocess import Preprocess
from edgeopt.data.resizing import Resize, Size, like, resizer
from edgeopt.data.source import Picture
from edgeopt.errors import DataError
from edgeopt.ir.node import Array

REFRAMING = frozenset({"mapgi", "crop", "pad"})  # the steps that masks and boxes have to follow


@dataclass(frozen=True)
class Fitting:
    """The steps from a frame to pixels of 0..255 at the model's size."""

    size: Size
    channels: int
    place: Callable[[Size, Size], Placement]
    resize: Resize
    fill: int = 0
    levels: tuple[Callable[[Picture], Picture], ...] = ()  # which values are black and white

    @staticmethod
    def of(preprocess: Preprocess, layout: Layout) -> Fitting:
        """Each step is a function, so that a board's script holds only those that it takes."""
        steps, window = preprocess.steps, preprocess.window
        levels: list[Callable[[Picture], Picture]] = []
        if window:
            levels.append(partial(windowed, black=window[0], white=window[1]))
        if "saturate" in steps or "stretch" in steps:
            levels.append(between_percentiles if "saturate" in steps else between_extremes)
        place: Callable[[Size, Size], Placement] = cropped if "crop" in steps else squashed
        return (EnhancingFitting if "mapgi" in steps else Fitting)(
            (layout.height, layout.width),
            layout.channels,
            partial(padded, top_left=preprocess.top_left) if "pad" in steps else place,
            resizer(preprocess.resize),
            preprocess.fill,
            tuple(levels),
        )

    def fit(self, picture: Picture) -> tuple[Array, Placement]:
        """The pixels, with the part of the frame that they show and its place among them."""
        return self._placed(self.levelled(picture, self.channels))

    def levelled(self, picture: Picture, channels: int) -> Array:
        """From 0 to 255. Deep images stay in float until they are fed."""
        for step in self.levels:
            picture = step(picture)
        values, black, white = picture.values, picture.black, picture.white
        if values.dtype != np.uint8 or (black, white) != (0, 255):
            scale = 255 / (white - black) if white > black else 0
            values = ((values.astype(np.float32) - black) * scale).clip(0, 255)
        return with_channels(values, channels)

    def placement(self, frame: Size, picture: Callable[[], Picture]) -> Placement:
        return self.place(frame, self.size)

    def _placed(self, pixels: Array) -> tuple[Array, Placement]:
        part, place = self.place(pixels.shape[:2], self.size)
        return place.holding(pixels[part.slices], self.resize, self.fill), (part, place)


@dataclass(frozen=True)
class EnhancingFitting(Fitting):
    """The steps from a frame to pixels of 0..255 at the model's size, by way of MAPGI."""

    def fit(self, picture: Picture) -> tuple[Array, Placement]:
        pixels, kept = enhance(self.levelled(picture, self.channels))
        pixels, (part, place) = self._placed(pixels)
        return pixels, (part.within(kept), place)

    def placement(self, frame: Size, picture: Callable[[], Picture]) -> Placement:
        """Only the pixels tell what it crops."""
        return self.fit(picture())[1]


def reframed(
    mask: Array, picture: Picture, layout: Layout, preprocess: Preprocess, size: Layout
) -> Array:
    """The mask at `size`, cropped and padded as its picture is. What is added is class 0."""
    fitting = Fitting.of(preprocess, layout)
    part, place = fitting.placement(picture.values.shape[:2], lambda: picture)
    return moved_mask(mask, part, place.scaled_to((size.height, size.width)))


def reframed_boxes(
    boxes: Array, size: Size, picture: Callable[[], Picture], layout: Layout, preprocess: Preprocess
) -> Array:
    """From shares of a picture of this height and width to shares of the model's input."""
    placement = Fitting.of(preprocess, layout).placement(size, picture)
    return with_corners(boxes, moved_corners(boxes[:, :4], *placement))


def with_corners(boxes: Array, corners: Array) -> Array:
    """The boxes in new places, clipped to the frame, and without those that have left it."""
    moved = np.hstack([corners.clip(0, 1), boxes[:, 4:]]).astype(np.float32)
    return np.asarray(moved[(moved[:, 2:4] > moved[:, :2]).all(axis=1)])


def stretched(values: Array) -> Array:
    """From 0 to 1."""
    return np.asarray((values - values.min()) / (np.ptp(values) or 1), np.float32)


def rounded(pixels: Array) -> Array:
    """To the nearest byte."""
    if pixels.dtype == np.uint8:
        return pixels
    return np.asarray(np.rint(pixels).clip(0, 255), np.uint8)


def windowed(picture: Picture, black: float, white: float) -> Picture:
    return Picture(picture.values.astype(np.float32).clip(black, white), black, white)


def between_extremes(picture: Picture) -> Picture:
    return Picture(picture.values, float(picture.values.min()), float(picture.values.max()))


def between_percentiles(picture: Picture) -> Picture:
    return Picture(picture.values, *np.percentile(picture.values, (1, 99)).tolist())


def with_channels(pixels: Array, channels: int) -> Array:
    stored = pixels.shape[2]
    if stored == channels or (stored, channels) == (4, 3):
        return pixels[..., :channels]
    if (stored, channels) == (1, 3):
        return pixels.repeat(3, axis=2)
    if stored in (3, 4) and channels == 1:
        return like(pixels, luminance(pixels)[..., None])
    raise DataError(f"it has {stored} channels, and the model takes {channels}")
