"""What the host does to a stored picture before the model sees it."""

from __future__ import annotations

import numpy as np
from PIL import Image

from edgeopt.data import mapgi
from edgeopt.data.layout import Layout
from edgeopt.data.preprocess import Preprocess
from edgeopt.data.source import Picture
from edgeopt.errors import DataError
from edgeopt.ir.node import Array

REFRAMING = frozenset({"mapgi", "crop", "pad"})  # the steps that a mask has to follow


def to_pixels(picture: Picture, layout: Layout, preprocess: Preprocess) -> Array:
    """Pixels of 0..255 at the model's size.

    Deep images stay in float, so that the cost of rounding them to bytes is measured too.
    """
    pixels = _with_channels(_levelled(picture, preprocess), layout.channels)
    if "mapgi" in preprocess.steps:
        pixels = mapgi.enhance(pixels)
    pixels = _to_aspect(pixels, layout, preprocess)
    return resized(pixels, layout.height, layout.width, preprocess.resize)


def reframed(mask: Array, picture: Picture, layout: Layout, preprocess: Preprocess) -> Array:
    """The mask, cropped and padded as its picture is."""
    pixels = _with_channels(_levelled(picture, preprocess), layout.channels)
    mask = resized(mask[..., None], pixels.shape[0], pixels.shape[1], "nearest")
    if "mapgi" in preprocess.steps:
        mask = mask[mapgi.content(mapgi.without_green_box(pixels))]
    return _to_aspect(mask, layout, preprocess)[..., 0]


def resized(image: Array, height: int, width: int, method: str) -> Array:
    if image.shape[:2] == (height, width):
        return image
    if method == "nearest":
        rows = (2 * np.arange(height) + 1) * image.shape[0] // (2 * height)
        columns = (2 * np.arange(width) + 1) * image.shape[1] // (2 * width)
        return np.asarray(image.take(rows, axis=0).take(columns, axis=1))
    size, resample = (width, height), Image.Resampling[method.upper()]
    if image.dtype == np.uint8 and image.shape[2] == 3:
        return np.asarray(Image.fromarray(image).resize(size, resample))
    planes = [Image.fromarray(plane).resize(size, resample) for plane in np.moveaxis(image, 2, 0)]
    return np.asarray(np.dstack([np.asarray(plane) for plane in planes]).clip(0, 255))


def rounded(pixels: Array) -> Array:
    """To the nearest byte."""
    if pixels.dtype == np.uint8:
        return pixels
    return np.asarray(np.rint(pixels).clip(0, 255), np.uint8)


def _levelled(picture: Picture, preprocess: Preprocess) -> Array:
    values = picture.values
    black, white = preprocess.window or (picture.black, picture.white)
    if preprocess.window:
        values = values.astype(np.float32).clip(black, white)
    if "saturate" in preprocess.steps:
        black, white = np.percentile(values, (1, 99))
    elif "stretch" in preprocess.steps:
        black, white = float(values.min()), float(values.max())
    if values.dtype == np.uint8 and (black, white) == (0, 255):
        return values
    scale = 255 / (white - black) if white > black else 0
    pixels: Array = ((values.astype(np.float32) - black) * scale).clip(0, 255)
    return pixels.astype(np.float32)


def _with_channels(pixels: Array, channels: int) -> Array:
    match pixels.shape[2], channels:
        case stored, wanted if stored == wanted:
            return pixels
        case 1, 3:
            return pixels.repeat(3, axis=2)
        case 4, 3:
            return pixels[..., :3]
        case 3 | 4, 1:
            return mapgi.like(pixels, mapgi.luminance(pixels)[..., None])
    raise DataError(f"it has {pixels.shape[2]} channels, and the model takes {channels}")


def _to_aspect(image: Array, layout: Layout, preprocess: Preprocess) -> Array:
    height, width = image.shape[:2]
    ratios = height / layout.height, width / layout.width
    if "crop" in preprocess.steps:
        rows, columns = (max(1, round(n * min(ratios))) for n in (layout.height, layout.width))
        top, left = (height - rows) // 2, (width - columns) // 2
        return image[top : top + rows, left : left + columns]
    if "pad" in preprocess.steps:
        rows = round(layout.height * max(ratios)) - height
        columns = round(layout.width * max(ratios)) - width
        return np.pad(image, [(n // 2, n - n // 2) for n in (rows, columns, 0)])
    return image
