"""From an image's file to its stored values."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from edgeopt.data.source import Picture
from edgeopt.errors import DataError
from edgeopt.ir.node import Array

# Named so that a file under a false suffix never reaches a plugin that runs another program.
FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "GIF", "PPM")
_DRAFT_MARGIN = 4  # a JPEG decoded at this multiple of the final size resizes to nearly the same
_ORIENTATION, _ON_ITS_SIDE = 274, (5, 6, 7, 8)  # in EXIF


def draft_side(height: int, width: int) -> int:
    """For an input of this size."""
    return _DRAFT_MARGIN * max(height, width)


def open_image(path: str | Path, draft: int | None = None) -> Image.Image:
    """Upright. A JPEG may shrink, to sides of at least `draft`: its info then has its "size"."""
    with Image.open(path, formats=FORMATS) as image:
        if image.format == "TIFF" and getattr(image, "n_frames", 1) > 1:
            raise DataError(f"{path} holds several pages. Save each as a file, or all as NIfTI.")
        if image.format == "PPM" and image.mode == "I":  # Pillow stretches its levels to 16 bits
            step = largest_level(image) / 65535
            return Image.fromarray(np.rint(np.asarray(image) * step).astype(np.uint16))
        size = image.size
        if draft and image.draft(None, (draft, draft)) and image.size != size:
            is_turned = image.getexif().get(_ORIENTATION) in _ON_ITS_SIDE
            image.info["size"] = size[::-1] if is_turned else size
        image.load()  # a TIFF turns itself
        upright = ImageOps.exif_transpose(image)
        upright.format = image.format
        return upright


def picture_of(image: Image.Image, channels: int) -> Picture:
    if image.mode.startswith("I;16") or (image.mode == "I" and image.format in ("PNG", "PPM")):
        return Picture(np.asarray(image).astype(np.uint16)[..., None], 0, 65535)
    if image.mode in ("I", "F"):
        return in_own_range(np.asarray(image)[..., None])
    if image.mode == "P":
        image = image.convert("RGBA")
    mode = {1: "L", 3: "RGB", 4: "RGBA"}[channels]
    return Picture(np.atleast_3d(np.asarray(image if image.mode == mode else image.convert(mode))))


def in_own_range(values: Array) -> Picture:
    if values.dtype == np.uint8:
        return Picture(values)
    return Picture(values, float(values.min()), float(values.max()))


def largest_level(image: Any) -> int:
    """Of a PGM or PPM file that is not yet decoded. Pillow tells only its decoder."""
    decoder, _, _, arguments = image.tile[0]
    return int(arguments[-1]) if decoder != "raw" else 65535 if image.mode == "I" else 255
