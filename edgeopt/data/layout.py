"""Where a tensor keeps an image's rows, columns and channels."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from edgeopt.errors import DataError
from edgeopt.ir.node import Array, Shape

IMAGE_CHANNELS = (1, 3, 4)
_STACKED = 4  # planes in front of a square are channels if its side is this many times their number
SMALLEST_FLAT_IMAGE = 14 * 14
LARGEST_EMBEDDING = 4096
# A mask has at least this share of the image's rows, and its proportions to within this share.
_COARSEST_MASK, _PROPORTIONS = 1 / 4, 0.15


@dataclass(frozen=True)
class Layout:
    height: int
    width: int
    channels: int
    shape: Shape  # the tensor's own, without the batch axis
    channels_first: bool = False

    @staticmethod
    def of(shape: Shape) -> Layout | None:
        """How an input of this shape, without the batch axis, would hold an image."""
        match shape:
            case (c, h, w) if c <= max(IMAGE_CHANNELS) < w and h > 1:
                return Layout(h, w, c, shape, channels_first=True)
            case (c, h, w) if _STACKED * c <= h == w > 1:  # slices, or the bands of a spectrum
                return Layout(h, w, c, shape, channels_first=True)
            case (h, w, c) if min(h, w) > 1:
                return Layout(h, w, c, shape)
            case (h, w) if min(h, w) > max(IMAGE_CHANNELS):
                return Layout(h, w, 1, shape)
            case (n,) if n >= SMALLEST_FLAT_IMAGE and math.isqrt(n) ** 2 == n:
                return Layout(math.isqrt(n), math.isqrt(n), 1, shape)
        return None

    @staticmethod
    def of_map(shape: Shape, image: Layout | None, transposed: bool = False) -> Layout | None:
        """How an output would hold a value or several for each place in the input image.

        Where its shape suits both orders equally, one that was `transposed` has channels first.
        """
        if image is None:
            return None
        area, sides = image.height * image.width, (image.height, image.width)
        match shape:
            case (c, h, w) if _similar(h, w, image) and (
                not _similar(c, h, image)
                or (_skew(h, w, image), not transposed) < (_skew(c, h, image), transposed)
            ):
                return Layout(h, w, c, shape, channels_first=True)
            case (h, w, c) if _similar(h, w, image):
                return Layout(h, w, c, shape)
            case (c, t, h, w) if (t * h, w) == sides and (transposed or (c * t, h) != sides):
                return Layout(t * h, w, c, shape, channels_first=True)
            case (t, h, w, c) if (t * h, w) == sides:
                return Layout(t * h, w, c, shape)  # a volume, like the input: frame below frame
            case (n, c) if n == area:
                return Layout(image.height, image.width, c, shape)
            case (n,) if n == area > LARGEST_EMBEDDING:
                return Layout(image.height, image.width, 1, shape)
            case (h, w) if _similar(h, w, image):
                return Layout(h, w, 1, shape)
        return None

    def to_image(self, tensor: Array) -> Array:
        """The tensor as (height, width, channels)."""
        if self.channels_first:
            return np.moveaxis(tensor.reshape(self.channels, self.height, self.width), 0, -1)
        return tensor.reshape(self.height, self.width, self.channels)

    def to_tensor(self, image: Array) -> Array:
        ordered = np.moveaxis(image, -1, 0) if self.channels_first else image
        return np.ascontiguousarray(ordered).reshape(self.shape)

    def reordered(self, array: Array) -> Array:
        """With its channels moved, if it is this image with them at the other end."""
        if array.ndim != 3 or array.shape == self.shape:
            return array
        moved = np.moveaxis(array, -1, 0) if self.channels_first else np.moveaxis(array, 0, -1)
        return moved if moved.shape == self.shape else array


@dataclass(frozen=True)
class ClipLayout:
    shape: Shape  # the original's four axes, without the batch
    channel_axis: int

    @property
    def order(self) -> Shape:
        """Its axes, as frames, rows, columns and channels."""
        return (*(axis for axis in range(4) if axis != self.channel_axis), self.channel_axis)

    @property
    def frames(self) -> Shape:
        return tuple(self.shape[axis] for axis in self.order)

    @property
    def tall(self) -> Shape:
        count, height, width, channels = self.frames
        return count * height, width, channels

    def to_tall(self, clip: Array) -> Array:
        """Frame below frame, from the original's order of axes or from channels last."""
        if squeezed(clip.shape) == squeezed(self.shape):
            return clip.reshape(self.shape).transpose(self.order).reshape(self.tall)
        if squeezed(clip.shape) == squeezed(self.frames):
            return clip.reshape(self.tall)
        raise DataError(
            f"it has shape {clip.shape}, and the model takes {self.frames[0]} frames at once, as "
            f"{self.shape}"
        )


def first_image(shapes: tuple[Shape, ...]) -> Layout | None:
    return next(filter(None, map(Layout.of, shapes)), None)


def holds_several(array: Array, shape: Shape, layout: Layout | None) -> bool:
    """Whether the first axis counts samples of this shape. Images may have any size."""
    if array.shape == shape or array.ndim == 0:
        return False
    if squeezed(array.shape[1:]) == squeezed(shape):
        return True
    if squeezed(array.shape) == squeezed(shape):
        return False
    if layout is None or layout.shape != shape:
        return array.ndim > len(shape)
    if array.ndim == 3:  # one colour image, or several grey ones
        is_planes = len(array) == layout.channels > 1
        return array.shape[2] not in IMAGE_CHANNELS and not is_planes
    return array.ndim > 3


def as_numbers(values: Array, shape: Shape) -> Array:
    """An array that is model input as it stands."""
    is_flat = len(squeezed(shape)) <= 1 and values.size == np.prod(shape)
    if squeezed(values.shape) != squeezed(shape) and not is_flat:
        raise DataError(
            f"it has shape {values.shape}, and the model takes {shape}. Float arrays are "
            "model input as they stand; only uint8 images are resized"
        )
    floats: Array = values.astype(np.float32).reshape(shape)
    if not np.isfinite(floats).all():
        raise DataError("it holds NaN or infinity")
    return floats


def squeezed(shape: Shape) -> Shape:
    return tuple(n for n in shape if n != 1)


def _similar(height: int, width: int, image: Layout) -> bool:
    """A map of the image's proportions, and fine enough to be a mask, not a detector's grid."""
    rows, columns = height / image.height, width / image.width
    is_fine = min(height, width) > 1 and rows >= _COARSEST_MASK
    return is_fine and math.isclose(rows, columns, rel_tol=_PROPORTIONS)


def _skew(height: int, width: int, image: Layout) -> float:
    return abs(math.log(height * image.width / (width * image.height)))
