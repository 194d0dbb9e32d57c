"""Samples that can only be iterated: generators, lists, tf.data and Keras data sets."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Iterator, Sized
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
from PIL import Image

from edgeopt.data.arrays import Reader, as_array, from_readers, inputs_and_target, is_batch
from edgeopt.data.images import picture_of
from edgeopt.data.source import DataSpec, SampleSource, Spool
from edgeopt.errors import DataError
from edgeopt.ir.node import Array, Shape
from edgeopt.progress import track

# An iterable that does not tell its length may have no end.
MOST_SAMPLES = 50_000
MOST_BYTES = 4 * 2**30
REPEATS_THAT_END_IT = 256


def from_stream(items: Iterable[Any], spec: DataSpec, ends: bool = False) -> SampleSource:
    """Go through the items once, and keep their samples on disk. `ends` if they surely do."""
    batches = length_of(items)
    spools: list[Spool] = []
    seen: set[bytes] = set()
    repeats, notes = 0, []
    for sample in _samples(track(islice(items, batches), "Reading the data", batches), spec):
        spools = spools or [Spool() for _ in sample]
        if len(sample) != len(spools):
            raise DataError(f"Sample {len(spools[0])} is not labelled as the ones before it are.")
        for spool, array in zip(spools, sample):
            spool.append(array)
        if ends or batches is not None:
            continue
        digest = hashlib.sha256(b"".join(array.tobytes() for array in sample)).digest()
        repeats = repeats + 1 if digest in seen else 0
        seen.add(digest)
        if repeats == REPEATS_THAT_END_IT:
            notes.append(f"The data repeats after {len(spools[0]) - repeats} samples.")
            break
        if len(spools[0]) == MOST_SAMPLES or sum(s.nbytes for s in spools) > MOST_BYTES:
            notes.append(f"Only the first {len(spools[0])} samples of the iterable were read.")
            break
    length = len(spools[0]) if spools else 0
    readers: list[Reader] = [spool.__getitem__ for spool in spools]
    length -= repeats if repeats == REPEATS_THAT_END_IT else 0
    source = from_readers(readers, length, spec)
    names = _class_names(items)
    if source.kind == "labels" and source.classes == tuple(map(str, range(len(names)))):
        source = replace(source, classes=names)
    return replace(source, notes=(*notes, *source.notes))


def _class_names(items: Any) -> tuple[str, ...]:
    """Those that torchvision's and Keras's readers of folders keep, in the order of the labels."""
    while type(items).__name__ in ("DataLoader", "Subset"):
        items = items.dataset
    if getattr(items, "target_transform", None):  # it may renumber them
        return ()
    names = getattr(items, "class_names", None) or getattr(items, "classes", None)
    if not isinstance(names, list):
        return ()
    # A name such as "10" would pass for a label of the other data in the run.
    return tuple(names) if all(isinstance(x, str) and not x.isdecimal() for x in names) else ()


def length_of(items: Iterable[Any]) -> int | None:
    """Keras's image iterators go round for ever, but their length is one pass."""
    try:
        return len(items) if isinstance(items, Sized) else None
    except (TypeError, NotImplementedError):  # tf.data, when it is endless or cannot tell
        return None


def _samples(items: Iterable[Any], spec: DataSpec) -> Iterator[list[Array]]:
    """Each sample's inputs and target, whether the items are samples or batches."""
    batched: set[Shape] = set()  # a last batch of three grey images is no image in planes
    for item in items:
        inputs, target = inputs_and_target(item, spec)
        arrays = [_input(x) for x in inputs] + ([] if target is None else [as_array(target)])
        if arrays[0].shape[1:] not in batched and not is_batch(arrays[0], spec.inputs[0]):
            yield arrays
            continue
        batched.add(arrays[0].shape[1:])
        if len(arrays[0]) == 1:  # its label may come without the batch axis
            yield [array[0] if array.shape[:1] == (1,) else array for array in arrays]
        elif all(array.shape[:1] == arrays[0].shape[:1] for array in arrays):
            yield from ([np.asarray(part) for part in sample] for sample in zip(*arrays))
        else:
            shapes = " and ".join(str(array.shape) for array in arrays)
            raise DataError(f"A batch holds arrays of shapes {shapes}, whose lengths differ.")


def _input(value: Any) -> Array:
    if isinstance(value, Image.Image):
        return picture_of(value, 1 if value.mode in ("1", "L") else 3).values
    return as_array(value)
