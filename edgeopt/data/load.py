"""The one way in for data, whatever form it has."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from edgeopt.data.arrays import from_arrays, from_file
from edgeopt.data.classes import ClassList, find_classes, read_classes, spelling
from edgeopt.data.dataset import Dataset
from edgeopt.data.files import is_sample
from edgeopt.data.folders import list_folder
from edgeopt.data.listing import Listing
from edgeopt.data.source import ModelShapes, SampleSource
from edgeopt.data.streams import from_stream
from edgeopt.data.tables import TABLE_SUFFIXES, list_table
from edgeopt.errors import DataError


def open_data(
    source: Any,
    input_shapes: Sequence[Sequence[int]],
    output_shapes: Sequence[Sequence[int]] = (),
    *,
    input_names: Sequence[str] = (),
    classes: str | os.PathLike[str] | Sequence[str] | None = None,
    ignore_label: int | None = None,
) -> Dataset:
    """Open a path, arrays, an iterable or a tf.data.Dataset for a model of these shapes.

    The shapes include the batch axis. Those of the outputs settle how masks and numeric labels
    are read. `classes` gives the names in output order, or a labels.txt that does.
    """
    signature = ModelShapes(
        tuple(tuple(shape[1:]) for shape in input_shapes),
        tuple(tuple(shape[1:]) for shape in output_shapes),
        tuple(input_names),
    )
    if isinstance(source, Dataset):
        return source
    if isinstance(classes, str | os.PathLike):
        given = read_classes(Path(classes))
    else:
        given = ClassList(tuple(map(str, () if classes is None else classes)))
    try:
        return Dataset.of(_open(source, signature, given, ignore_label), signature)
    except OSError as error:
        raise DataError(f"Cannot read the data: {error}.") from error


def _open(
    source: Any, signature: ModelShapes, given: ClassList, ignore: int | None
) -> SampleSource:
    if _is_path(source):
        return _open_path(Path(source).expanduser(), signature, given, ignore)
    if callable(source) and not isinstance(source, Iterable):
        source = source()  # a converter's representative_dataset
    if listing := _as_listing(source):
        return listing.to_source(signature, given, ignore)
    if isinstance(source, Image.Image):
        source = [source]
    if isinstance(source, tuple) and len(source) == 2 and _is_ragged(source[0], signature):
        source = list(zip(*source)) if len(source[0]) == len(source[1]) else source
    if _is_arrays(source, signature):
        return from_arrays(source, signature, given, ignore)
    return from_stream(source, signature, given, ignore)


def _open_path(
    path: Path, signature: ModelShapes, given: ClassList, ignore: int | None
) -> SampleSource:
    suffix = path.suffix.lower()
    homes = [path.parent]
    if path.is_dir():
        listing, homes = list_folder(path, signature)
    elif not path.exists():
        raise DataError(f"There is no data at {path}: no such file or folder.")
    elif suffix in (".npy", ".npz"):
        return from_file(path, signature, given, ignore)
    elif suffix in TABLE_SUFFIXES:
        listing = list_table(path, signature)
    elif is_sample(path.name):
        listing = Listing([[str(path)]])
    else:
        step = "Save it as CSV UTF-8" if suffix in (".xlsx", ".xls", ".ods") else "Unpack archives"
        raise DataError(
            f"Cannot take samples from {path}. The data is a folder of images, a CSV of paths "
            f"and labels, a NIfTI volume, or a .npy or .npz file. {step} first."
        )
    given = given if given.names else find_classes(*homes)
    is_one_class = path.is_dir() and spelling(homes[0].name) in map(spelling, given.names)
    if is_one_class and not listing.labels:
        listing.labels = [homes[0].name] * len(listing.inputs[0])
    return listing.to_source(signature, given, ignore)


def _as_listing(source: Any) -> Listing | None:
    """A list of paths, alone or paired with a list of labels or of masks' paths."""
    paired = isinstance(source, tuple) and len(source) == 2 and not _is_path(source[0])
    paths = source[0] if paired else source
    if not isinstance(paths, list | tuple) or not paths or not all(map(_is_path, paths)):
        return None
    listing = Listing([[os.fspath(path) for path in paths]])
    targets = [str(target) for target in source[1]] if paired else []
    if paired and len(targets) != len(paths):
        raise DataError(f"There are {len(paths)} paths, but {len(targets)} labels.")
    if targets and all(map(is_sample, targets)):
        return replace(listing, masks=targets)
    return replace(listing, labels=targets)


def _is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


def _is_ragged(inputs: Any, signature: ModelShapes) -> bool:
    """A list with an entry for each sample, which may differ in size, not one for each input."""
    return isinstance(inputs, list) and len(signature.inputs) == 1 and len(inputs) > 1


def _is_arrays(source: Any, signature: ModelShapes) -> bool:
    """Whole arrays, rather than something that yields samples or batches."""
    if isinstance(source, list):
        if not 1 < len(source) <= len(signature.inputs) + 1 or not all(map(_is_array, source)):
            return False
        first, last = np.shape(source[0]), np.shape(source[-1])
        is_labelled = first[:1] == last[:1] and len(last) < min(3, len(first))  # [x, y]
        return len(signature.inputs) > 1 or (is_labelled and len(first) != 3)
    if isinstance(source, tuple):
        return 0 < len(source) <= len(signature.inputs) + 2
    iterable = isinstance(source, Iterable) or hasattr(source, "__getitem__")
    return isinstance(source, Mapping) or _is_array(source) or not iterable


def _is_array(value: Any) -> bool:
    return hasattr(value, "__array__")
