"""Samples that come as arrays: in memory, or in .npy and .npz files."""

from __future__ import annotations

import re
import shutil
import zipfile
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from edgeopt.data.classes import number_labels
from edgeopt.data.files import as_stored, reading
from edgeopt.data.layout import Layout, holds_several
from edgeopt.data.masks import with_masks
from edgeopt.data.source import (
    HELD_OUT_NAMES,
    TRAINING_NAMES,
    Column,
    DataSpec,
    SampleSource,
    own_name,
    spread,
)
from edgeopt.errors import DataError
from edgeopt.ir.node import Array, Shape
from edgeopt.scratch import scratch_folder
from edgeopt.text import listed

INPUT_KEYS = ("x", "images", "image", "imgs", "inputs", "input", "data", "pixel_values", "arr_0")
TARGET_KEYS = ("y", "labels", "label", "masks", "mask", "targets", "target")
LARGEST_ARCHIVE = 64 * 2**30  # bytes, unpacked
PROBED = 32

Reader = Callable[[int], Array]


def inputs_and_target(item: Any, spec: DataSpec) -> tuple[list[Any], Any]:
    """Take apart x, (x, y), (x, y, weights) or a dict, where x may hold several inputs."""
    count = len(spec.inputs)
    if isinstance(item, Mapping):
        return _by_name(item, spec)
    parts = item if isinstance(item, tuple | list) else [item]
    if parts and isinstance(parts[0], Mapping):
        inputs, rest = _by_name(parts[0], spec)[0], parts[1:]
    elif parts and isinstance(parts[0], tuple | list) and len(parts[0]) == count:
        inputs, rest = list(parts[0]), parts[1:]
    else:
        inputs, rest = list(parts[:count]), parts[count:]
    if len(inputs) != count:
        raise DataError(
            f"The model has {count} inputs, and the data gives {len(inputs)}. "
            "Give a tuple with an array for each, or a dict or .npz by input name."
        )
    return inputs, next(iter(rest), None)


def is_batch(array: Array, shape: Shape) -> bool:
    return holds_several(array, shape, Layout.of(shape))


def from_arrays(item: Any, spec: DataSpec, held_out: Any = None) -> SampleSource:
    first = _batches(item, spec)
    second = [array[:0] for array in first] if held_out is None else _batches(held_out, spec)
    size, length = len(first[0]), len(first[0]) + len(second[0])

    def joined(one: Array, other: Array) -> Reader:
        return lambda index: one[index] if index < size else other[index - size]

    source = from_readers(list(map(joined, first, second)), length, spec)
    return replace(source, held_out=np.arange(length) >= size if 0 < size < length else None)


def _batches(item: Any, spec: DataSpec) -> list[Array]:
    """An array of all samples for each input, and one for the targets if there are any."""
    inputs, target = inputs_and_target(item, spec)
    arrays = [as_array(x) for x in inputs]
    batched = is_batch(arrays[0], spec.inputs[0])
    if target is not None:
        arrays.append(as_array(target))
    arrays = [np.atleast_1d(array) if batched else array[None] for array in arrays]
    if len({len(array) for array in arrays}) > 1:
        lengths = " and ".join(str(len(array)) for array in arrays)
        raise DataError(f"The arrays hold {lengths} samples. They must hold the same number.")
    return arrays


def from_readers(readers: list[Reader], length: int, spec: DataSpec) -> SampleSource:
    """A source from a reader for each input, and perhaps one more for the targets."""
    if not length:
        raise DataError("The data is empty: it holds no sample.")
    inputs = tuple(_input(read, length, shape) for read, shape in zip(readers, spec.inputs))
    source = SampleSource(inputs, classes=spec.classes.names)
    if len(readers) == len(inputs):
        return source

    targets = Column(length, lambda index: np.asarray(readers[-1](index)))
    probed = [np.squeeze(targets.read(index)) for index in spread(length, PROBED)]
    if probed[0].ndim >= 2:
        if (spec.map or not spec.outputs) and all(map(_is_mask, probed)):
            return with_masks(source, targets, spec)
    elif labels := _labels(np.array([np.squeeze(targets.read(i)) for i in range(length)]), spec):
        indices, names = number_labels(labels, spec.classes, spec.outputs, numbers_are_indices=True)
        return replace(source, kind="labels", labels=indices, classes=names)
    return replace(source, kind="values", target=lambda index, _: targets.read(index))


def as_array(value: Any) -> Array:
    if hasattr(value, "detach"):  # a torch tensor, perhaps on a GPU or with a gradient
        value = value.detach().cpu()
        value = value.float() if str(value.dtype) == "torch.bfloat16" else value  # numpy has none
    try:
        array = np.asarray(value)
    except (ValueError, TypeError) as error:
        raise DataError(f"The data holds a {type(value).__name__} that is no array.") from error
    if array.dtype == object and all(isinstance(entry, str | bytes) for entry in array.flat):
        return array.astype(str)  # a pandas column, or TensorFlow's strings
    if array.dtype == object:
        raise DataError(
            f"Cannot take samples from a {type(value).__name__}. Give a path, arrays, "
            "a pair (x, y), an iterable of those, or a tf.data.Dataset."
        )
    return array


def from_file(path: Path, spec: DataSpec) -> SampleSource:
    """A .npy or .npz file, mapped rather than read."""
    with reading(path):
        if path.suffix.lower() == ".npy":
            return from_arrays(np.load(path, mmap_mode="r"), spec)
        with zipfile.ZipFile(path) as archive:
            members = {m.filename.removesuffix(".npy"): m for m in archive.infolist()}
            named = [_by_name(keys, spec) for keys in _parts(list(members))]
            parts = [[*inputs, target] if target else inputs for inputs, target in named]
            parts = [keys for keys in parts if len(keys) == len(parts[0])]
            used = [key for keys in parts for key in keys]
            if sum(members[key].file_size for key in used) > LARGEST_ARCHIVE:
                raise DataError(f"{path} unpacks to over {LARGEST_ARCHIVE >> 30} GiB.")
            first, *held_out = (tuple(_mapped(archive, members[k]) for k in keys) for keys in parts)
    source = from_arrays(first, spec, *held_out)
    notes = [f"Held-out samples: {listed(parts[1])}."] if held_out else []
    if unused := [key for key in members if key not in used]:
        notes.append(f"Read {listed(used)} from {path.name}, and left out {listed(unused)}.")
    return replace(source, notes=(*notes, *source.notes))


def _mapped(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Array:
    with scratch_folder() as folder:
        unpacked = folder / "array.npy"
        with archive.open(member) as packed, unpacked.open("wb") as file:
            shutil.copyfileobj(packed, file)
        array: Array = np.load(unpacked, mmap_mode="r")
    return array


def _parts(keys: list[str]) -> list[dict[str, str]]:
    """Keys such as x_train and val_images by their plain names: training, then held out."""

    def of(part: str) -> dict[str, str]:
        marked = re.compile(f"^{part}_|_{part}$", re.IGNORECASE)
        return {marked.sub("", key): key for key in keys if marked.search(key)}

    found = [next(filter(None, map(of, names)), None) for names in (TRAINING_NAMES, HELD_OUT_NAMES)]
    return [part for part in found if part] or [{key: key for key in keys}]


def _by_name(item: Mapping[str, Any], spec: DataSpec) -> tuple[list[Any], Any]:
    count = len(spec.inputs)
    lowered = {str(key).lower(): key for key in item}
    names = [own_name(name).lower() for name in spec.input_names]
    numbered = [f"arr_{i}" for i in range(count + 1)]
    exact = [name.lower() for name in spec.input_names]
    choices = [exact, names, numbered[:-1], *([key] for key in INPUT_KEYS)]
    keys = next((c for c in choices if len(c) == count and set(c) <= lowered.keys()), None)
    rest = [key for key in lowered if key not in TARGET_KEYS]
    if keys is None and not len(rest) == count == 1:
        wanted = listed(spec.input_names) or "x"
        raise DataError(
            f"Cannot tell which of {listed(item, 8)} feeds which model input. "
            f"Name them {wanted}, and the labels y."
        )
    keys = keys or rest
    targets = [key for key in (*TARGET_KEYS, numbered[-1]) if key in lowered and key not in keys]
    return [item[lowered[key]] for key in keys], item[lowered[targets[0]]] if targets else None


def _input(read: Reader, length: int, shape: Shape) -> Column:
    layout = Layout.of(shape)
    dtype = read(0).dtype
    if dtype.kind not in "biuf":
        raise DataError(f"The samples hold {dtype.name}, and a model takes numbers.")
    probed = map(read, spread(length, PROBED))
    # Pixels that went through a list or a table come back as wider integers.
    if layout and dtype.kind == "i" and all(0 <= a.min() <= a.max() <= 255 for a in probed):
        return Column(length, lambda index: as_stored(_as_bytes(read(index)), layout))
    return Column(length, lambda index: as_stored(np.asarray(read(index)), layout))


def _as_bytes(array: Array) -> Array:
    if not 0 <= array.min() <= array.max() <= 255:
        raise DataError(
            "Only some of the integer samples stay within 0..255. Give them as float32."
        )
    return array.astype(np.uint8)


def _labels(targets: Array, spec: DataSpec) -> list[str]:
    """The targets as class labels; none if they are measurements or several labels a sample."""
    if targets.dtype.kind in "US":
        return list(targets.astype(str).tolist()) if targets.ndim == 1 else []
    if not np.isfinite(targets).all() or (targets % 1).any():
        return []
    targets = targets.astype(int)
    if targets.ndim == 2:
        is_one_hot = targets.min() == 0 and (targets.sum(axis=1) == 1).all()
        return list(map(str, targets.argmax(axis=1))) if is_one_hot else []
    return [] if spec.is_measurement(targets) else list(map(str, targets))


def _is_mask(target: Array) -> bool:
    if target.ndim == 3:  # one-hot, with the classes last or first
        binary = np.isin(target, (0, 1)).all()
        return bool(binary and any((target.sum(axis=axis) == 1).all() for axis in (2, 0)))
    return target.ndim == 2 and (target.dtype.kind != "f" or bool((target % 1 == 0).all()))
