"""Which part of a frame goes where in the model's input, and how boxes and masks follow it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from edgeopt.data.resizing import Resize, Size, nearest
from edgeopt.ir.node import Array


@dataclass(frozen=True)
class Region:
    """A part of a picture. Each pair is down and across, in pixels."""

    whole: Size
    start: Size
    size: Size

    @property
    def slices(self) -> tuple[slice, ...]:
        return tuple(slice(start, start + side) for start, side in zip(self.start, self.size))

    @property
    def shares(self) -> Array:
        """Its start and its size, to suit a box's left, top, right and bottom."""
        return np.tile(np.divide([self.start, self.size], self.whole)[:, ::-1], 2)

    def holding(self, image: Array, resize: Resize, fill: int) -> Array:
        """The whole picture, with the image resized into this part."""
        picture = np.full((*self.whole, image.shape[2]), fill, image.dtype)
        picture[self.slices] = resize(image, self.size)
        return picture

    def within(self, outer: Region) -> Region:
        """If its picture is that part of a larger one."""
        top, left = (a + b for a, b in zip(self.start, outer.start))
        return Region(outer.whole, (top, left), self.size)

    def scaled_to(self, whole: Size) -> Region:
        """The same part of the picture at another resolution."""
        start = np.multiply(self.start, whole) // self.whole
        stop = np.rint(np.add(self.start, self.size) * whole / self.whole).astype(int)
        return Region(whole, tuple(start), tuple(np.maximum(stop - start, 1)))


Placement = tuple[Region, Region]  # the part of the frame that is used, and its place in the input


def squashed(frame: Size, size: Size) -> Placement:
    """The whole frame fills the input."""
    return Region(frame, (0, 0), frame), Region(size, (0, 0), size)


def cropped(frame: Size, size: Size) -> Placement:
    """The centre of the frame fills the input."""
    return _largest(size, frame), Region(size, (0, 0), size)


def padded(frame: Size, size: Size, top_left: bool) -> Placement:
    """The whole frame keeps its aspect ratio, between borders."""
    place = _largest(frame, size)
    return Region(frame, (0, 0), frame), Region(size, (0, 0), place.size) if top_left else place


def moved_corners(corners: Array, source: Region, target: Region) -> Array:
    """From shares of the source's picture to shares of the target's, and no further than it."""
    (start, size), (new_start, new_size) = source.shares, target.shares
    return np.asarray(new_start + ((corners - start) / size).clip(0, 1) * new_size)


def moved_mask(mask: Array, source: Region, target: Region) -> Array:
    """From the source's picture, at any resolution, to the target's. What is added is 0."""
    part = nearest(np.atleast_3d(mask), source.whole)[source.slices]
    return target.holding(part, nearest, 0).reshape(target.whole + mask.shape[2:])


def _largest(shape: Size, whole: Size) -> Region:
    """The largest part of the whole that has this aspect ratio, in its centre."""
    ratio = max(shape[0] / whole[0], shape[1] / whole[1])
    height, width = (max(1, round(side / ratio)) for side in shape)
    return Region(whole, ((whole[0] - height) // 2, (whole[1] - width) // 2), (height, width))
