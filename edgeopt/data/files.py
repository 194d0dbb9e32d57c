"""Reading one sample's file: an image, an array, or a slice of a volume."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image

from edgeopt.data.images import FORMATS, draft_side, in_own_range, open_image, picture_of
from edgeopt.data.integrity import image_looks_whole, volume_looks_whole
from edgeopt.data.layout import IMAGE_CHANNELS, Layout, squeezed
from edgeopt.data.source import Column, Draft, Picture, Spool
from edgeopt.errors import DataError, EdgeoptError
from edgeopt.ir.node import Array, Shape
from edgeopt.text import listed

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".tif", ".tiff"),
    *(".webp", ".gif", ".pgm", ".ppm"),
)
VOLUME_SUFFIXES = (".nii", ".nii.gz")
SUFFIXES = (*IMAGE_SUFFIXES, *VOLUME_SUFFIXES, ".npy")
LARGEST_VOLUME = 2**31  # voxels
_PNG_TAIL = 2**17  # bytes, which hold any metadata that follows the pixels
_PNG_METADATA = (b"eXIf", b"Raw profile type exif", b"XML:com.adobe.xmp")
_COLOUR_FIELDS: list[Any] = [("colour", np.uint8, 3), ("alpha", np.uint8)]
_PALETTE_FIELDS = [*_COLOUR_FIELDS, ("index", np.uint8)]


def is_sample(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def is_volume(name: str) -> bool:
    return name.lower().endswith(VOLUME_SUFFIXES)


def stem(path: str) -> str:
    """The path without its suffix, which has two parts in `.nii.gz`."""
    return path[:-7] if path.lower().endswith(".nii.gz") else path.rpartition(".")[0]


@contextmanager
def reading(path: str | Path) -> Iterator[None]:
    """Name the file when its decoder fails; decoders raise errors of every kind."""
    try:
        yield
    except EdgeoptError:
        raise
    except Exception as error:
        raise DataError(f"Cannot read {path}: {error}. Repair the file or remove it.") from error


class Files:
    """The samples in a list of files: one an image, and one for each slice of a volume."""

    def __init__(self, paths: Sequence[str]) -> None:
        _require_readable(paths)
        self.paths = paths
        self.counts = np.array([_volume(p).shape[2] if is_volume(p) else 1 for p in paths])
        self._starts = np.cumsum(self.counts) - self.counts
        self._spool: Spool | None = None
        self._unpacked: dict[str, tuple[int, float, float]] = {}
        self._lock = threading.Lock()

    def as_inputs(self, shape: Shape) -> Column:
        layout = Layout.of(shape)
        if not all(path.lower().endswith(".npy") for path in self.paths) and (
            layout is None
            or (layout.channels not in IMAGE_CHANNELS and not is_volume(self.paths[0]))
        ):
            raise DataError(
                f"The model takes a tensor of shape {shape}, which an image cannot fill. "
                "Give its inputs as arrays, in a .npy or .npz file."
            )
        return Column(int(self.counts.sum()), lambda i: self._input(i, layout), self.name)

    def as_masks(self) -> Column:
        return Column(int(self.counts.sum()), self._mask, self.name)

    def name(self, index: int) -> str:
        path, offset = self._locate(index)
        return f"{path}, slice {offset}" if is_volume(path) else path

    def _locate(self, index: int) -> tuple[str, int]:
        file = int(np.searchsorted(self._starts, index, side="right")) - 1
        return self.paths[file], index - int(self._starts[file])

    def _input(self, index: int, layout: Layout | None) -> Picture | Array:
        path, offset = self._locate(index)
        with reading(path):
            if path.lower().endswith(".npy") or layout is None:
                return as_stored(np.load(path), layout)
            if is_volume(path):
                return self._slice(path, offset)
        return _image(path, layout.channels, draft_side(layout.height, layout.width))

    def _mask(self, index: int) -> Array:
        """A mask's stored values; one in colour or with alpha has named fields."""
        path, offset = self._locate(index)
        with reading(path):
            if path.lower().endswith(".npy"):
                return np.asarray(np.load(path))
            if is_volume(path):
                return self._slice(path, offset).values
            image = open_image(path)
            if image.mode not in ("P", "LA", "RGB", "RGBA", "CMYK"):
                return np.asarray(image.convert("L") if image.mode == "1" else image)
            planes = np.asarray(image.convert("RGBA"))
            if image.mode == "P":
                return np.dstack([planes, np.asarray(image)]).view(_PALETTE_FIELDS)[..., 0]
            return planes.view(_COLOUR_FIELDS)[..., 0]

    def _slice(self, path: str, offset: int) -> Picture:
        # A compressed volume cannot be read from the middle, so each is unpacked once, to disk.
        with self._lock:
            spool = self._spool = self._spool or Spool()
            if path not in self._unpacked:
                voxels = np.asanyarray(_volume(path).dataobj)
                voxels = voxels.reshape(*voxels.shape[:3], -1)
                first = len(spool)
                for z in range(voxels.shape[2]):
                    spool.append(voxels[:, :, z])
                whole = in_own_range(voxels)
                self._unpacked[path] = first, whole.black, whole.white
            first, black, white = self._unpacked[path]
        return Picture(spool[first + offset], black, white)


class Header(NamedTuple):
    """An image's size when upright, and the EXIF orientation that makes it so."""

    height: int
    width: int
    orientation: int = 1


def read_header(path: str) -> Header:
    with reading(path):
        if not path.lower().endswith(IMAGE_SUFFIXES):
            raise DataError(f"{path} is not an image, and boxes are read for images only.")
        with Image.open(path, formats=FORMATS) as image:
            # Pillow would decode every PNG, in case its EXIF came last.
            is_plain = image.format == "PNG" and not _ends_with_metadata(path)
            exif = Image.Image.getexif(image) if is_plain else image.getexif()
            orientation = exif.get(ExifTags.Base.Orientation, 1)
            # Pillow gives a TIFF's size upright already.
            on_its_side = orientation in (5, 6, 7, 8) and image.format != "TIFF"
            height, width = image.size if on_its_side else image.size[::-1]
    return Header(height, width, orientation)


def _ends_with_metadata(path: str) -> bool:
    with Path(path).open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - _PNG_TAIL))
        tail = file.read()
    return any(mark in tail for mark in _PNG_METADATA)


def _image(path: str, channels: int, draft: int | None = None) -> Picture:
    with reading(path):
        picture = picture_of(image := open_image(path, draft), channels)
    if "size" in image.info:
        return Draft(picture.values, whole=lambda: _image(path, channels))
    return picture


def as_stored(array: Array, layout: Layout | None) -> Picture | Array:
    """Unsigned 8- and 16-bit arrays are pixels; any other array is model input as it stands."""
    if layout is None or array.dtype not in (np.uint8, np.uint16):
        return array
    if squeezed(array.shape) != squeezed(layout.shape):
        layout = Layout.of(array.shape[1:] if array.ndim == 4 and len(array) == 1 else array.shape)
    return Picture(layout.to_image(array), 0, np.iinfo(array.dtype).max) if layout else array


def _require_readable(paths: Sequence[str]) -> None:
    """Every file, so that whether a run stops does not depend on which samples it draws."""
    faults = {}
    for path in paths:
        try:
            with reading(path):
                _try_reading(path)
        except DataError as error:
            faults[path] = error
    if faults:
        first, *others = faults
        more = f" These cannot be read either: {listed(others)}." if others else ""
        raise DataError(f"{faults[first]}{more}") from faults[first]


def _try_reading(path: str) -> None:
    if path.lower().endswith(".npy"):
        np.load(path, mmap_mode="r")
    elif is_volume(path):
        if not volume_looks_whole(path, volume := _volume(path)):
            np.asanyarray(volume.dataobj)
    elif not image_looks_whole(path):
        open_image(path, 1)


def _volume(path: str) -> Any:
    import nibabel

    with reading(path):
        volume: Any = nibabel.load(path)
    if len(volume.shape) not in (3, 4) or not 0 < np.prod(volume.shape) <= LARGEST_VOLUME:
        raise DataError(
            f"{path} has shape {volume.shape}. A volume has three axes, or four with the "
            f"channels last, and at most {LARGEST_VOLUME:,} voxels."
        )
    return volume
