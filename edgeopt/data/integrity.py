"""Whether a sample's file is all there, by its two ends: decoding every file would take minutes."""

from __future__ import annotations

import os
from math import prod
from typing import Any

import numpy as np
from PIL import Image
from PIL.TiffImagePlugin import STRIPBYTECOUNTS, STRIPOFFSETS, TILEBYTECOUNTS, TILEOFFSETS

from edgeopt.data.images import largest_level

_ENDINGS = {b"\xff\xd8\xff": b"\xff\xd9", b"\x89PN": b"IEND\xaeB`\x82", b"GIF": b"\x00;"}


def image_looks_whole(path: str) -> bool:
    """False where only decoding can tell, as with a JPEG that has other data after its end."""
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123 (a Path is slower)
        start = file.read(8)
        size = file.seek(0, os.SEEK_END)
        if ending := _ENDINGS.get(start[:3]):
            file.seek(max(size - len(ending), 0))
            return file.read(len(ending)) == ending
    if start.startswith(b"RIFF"):
        return int.from_bytes(start[4:], "little") + len(start) == size
    if start.startswith(b"BM"):
        return int.from_bytes(start[2:6], "little") == size
    if not start.startswith((b"II", b"MM", b"P5", b"P6")):
        return False
    with Image.open(path, formats=("TIFF", "PPM")) as image:
        return _end_of_pixels(image) <= size and getattr(image, "n_frames", 1) == 1


def volume_looks_whole(path: str, volume: Any) -> bool:
    voxels = volume.dataobj
    length = voxels.offset + prod(voxels.shape) * voxels.dtype.itemsize
    with open(path, "rb") as file:  # noqa: PTH123
        size = file.seek(-4, os.SEEK_END) + 4
        unpacked = int.from_bytes(file.read(), "little")  # gzip ends with it, to 32 bits
    return bool(unpacked == length % 2**32 if path.lower().endswith(".gz") else size >= length)


def _end_of_pixels(image: Any) -> int:
    if image.format == "PPM":
        depth = len(image.getbands()) * (2 if largest_level(image) > 255 else 1)
        return int(image.tile[0].offset + prod(image.size) * depth)
    tags = image.tag_v2
    starts = tags.get(STRIPOFFSETS) or tags[TILEOFFSETS]
    lengths = tags.get(STRIPBYTECOUNTS) or tags.get(TILEBYTECOUNTS) or 2**62
    return int(np.add(starts, lengths).max())
