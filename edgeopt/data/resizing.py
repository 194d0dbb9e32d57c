"""The filters that training scripts resize with. Images are (height, width, channels)."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np
from PIL import Image

from edgeopt.ir.node import Array

Size = tuple[int, int]  # height and width
Resize = Callable[[Array, Size], Array]

SAMPLING = ("nearest", "tensorflow")  # they skip pixels, so a smoothed draft would change them


def resizer(name: str) -> Resize:
    own: dict[str, Resize] = {"nearest": nearest, "tensorflow": interpolated}
    return own.get(name) or partial(filtered, name=name.upper())


def filtered(image: Array, size: Size, name: str) -> Array:
    """By one of Pillow's filters, which average over all that a pixel covers."""
    if image.shape[:2] == size:
        return image
    how = size[::-1], getattr(Image, name)
    if image.dtype == np.uint8 and image.shape[2] == 3:
        return np.asarray(Image.fromarray(image).resize(*how))
    planes = [np.asarray(Image.fromarray(each).resize(*how)) for each in np.moveaxis(image, 2, 0)]
    return np.asarray(np.dstack(planes).clip(0, 255))


def interpolated(image: Array, size: Size) -> Array:
    """Bilinear as in TensorFlow and OpenCV: between the four nearest pixels, however far apart."""
    values = image
    for axis, (old, new) in enumerate(zip(image.shape, size)):
        places = ((np.arange(new) + 0.5) * old / new - 0.5).clip(0, old - 1)
        before, after = (values.take(f(places).astype(int), axis) for f in (np.floor, np.ceil))
        share = (places % 1).astype(np.float32).reshape((-1, 1, 1)[: 3 - axis])
        values = before * (1 - share) + after * share
    return like(image, values)


def nearest(image: Array, size: Size) -> Array:
    if image.shape[:2] == size:
        return image
    rows, columns = ((2 * np.arange(n) + 1) * old // (2 * n) for old, n in zip(image.shape, size))
    return np.asarray(image.take(rows, axis=0).take(columns, axis=1))


def like(pixels: Array, values: Array) -> Array:
    """The values as pixels of the same type."""
    whole = values.round() if pixels.dtype == np.uint8 else values
    return whole.clip(0, 255).astype(pixels.dtype)
