"""What every reader of data produces: columns of samples as they are stored, read on demand."""

from __future__ import annotations

import math
import re
import tempfile
import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from edgeopt.data.classes import ClassList
from edgeopt.data.layout import Layout, first_image, squeezed
from edgeopt.data.preprocess import Preprocess
from edgeopt.ir.node import Array, Shape
from edgeopt.scratch import writing_scratch

TRAINING_NAMES = ("train", "training")
HELD_OUT_NAMES = ("val", "valid", "validation", "dev", "test", "testing")  # best first


@dataclass(frozen=True)
class Picture:
    """Pixels (height, width, channels) as stored, and the values that are black and white."""

    values: Array
    black: float = 0
    white: float = 255


@dataclass(frozen=True, kw_only=True)
class Draft(Picture):
    """A large JPEG, decoded at a fraction of its size."""

    whole: Callable[[], Picture]


@dataclass(frozen=True)
class Column:
    """One input or target of every sample. A plain array is a model input as it stands."""

    length: int
    read: Callable[[int], Any]  # gives a Picture or an array
    name: Callable[[int], str] = "sample {}".format


@dataclass(frozen=True)
class DataSpec:
    """What the data has to suit. Shapes have no batch axis."""

    inputs: tuple[Shape, ...]
    outputs: tuple[Shape, ...] = ()
    input_names: tuple[str, ...] = ()
    classes: ClassList = field(default_factory=ClassList)
    ignore_label: int | None = None  # the value of a mask's pixels that no metric counts
    has_clips: bool = False  # an input is frames, one below the other
    models_classes: tuple[str, ...] = ()  # the names in the model's file

    @cached_property
    def map(self) -> Layout | None:
        """The finest of the model's outputs that could be a mask."""
        image = first_image(self.inputs)
        layouts = filter(None, (Layout.of_map(shape, image) for shape in self.outputs))
        return max(layouts, key=lambda layout: layout.height, default=None)

    @cached_property
    def may_detect(self) -> bool:
        """False for outputs that are only a classifier's vectors or a segmenter's maps."""
        image = first_image(self.inputs)
        maps = [Layout.of_map(s, image) for s in self.outputs if len(squeezed(s)) > 1]
        are_masks = all(maps) and len({each.channels for each in maps if each}) <= 1
        return not self.outputs or not are_masks

    def is_measurement(self, numbers: Array) -> bool:
        """Whether a number for each sample is a quantity to predict, and not a class."""
        gives_one_number = [math.prod(shape) for shape in self.outputs] == [1]
        return bool((numbers % 1).any()) or (gives_one_number and len(np.unique(numbers)) > 2)


@dataclass(frozen=True)
class SampleSource:
    inputs: tuple[Column, ...]
    kind: str = "unlabelled"  # or what the targets are: labels, masks, boxes, values, or a task's
    # A sample's target, cropped and padded as the host's steps do its picture. Not for labels.
    target: Callable[[int, Preprocess], Array] | None = None
    labels: Array | None = None  # a class index a sample, when `kind` is "labels"
    classes: tuple[str, ...] = ()
    class_ids: tuple[int, ...] = ()  # the label file's own numbers for `classes`, if it has such
    boxed_classes: tuple[int, ...] = ()  # those of which there is a box
    groups: Array | None = None  # the patient or volume of each sample, as a number
    held_out: Array | None = None  # true for the samples of a val/ or test/ part
    notes: tuple[str, ...] = ()  # what was decided or left out, for the report


class Spool:
    """Arrays kept in a temporary file, so that memory does not grow with their number."""

    def __init__(self) -> None:
        with writing_scratch():
            self._file = tempfile.TemporaryFile()  # noqa: SIM115 (lives as long as the spool)
        weakref.finalize(self, self._file.raw.close)  # what a full disk refused is not tried again
        self._lock = threading.Lock()
        self._entries: list[tuple[int, Shape, np.dtype[Any]]] = []
        self.nbytes = 0

    def __len__(self) -> int:
        return len(self._entries)

    def append(self, array: Array) -> None:
        with self._lock, writing_scratch():
            self._entries.append((self.nbytes, array.shape, array.dtype))
            self._file.seek(self.nbytes)
            self.nbytes += self._file.write(array.tobytes())
            self._file.flush()

    def __getitem__(self, index: int) -> Array:
        offset, shape, dtype = self._entries[index]
        array = np.empty(shape, dtype)
        with self._lock:
            self._file.seek(offset)
            self._file.readinto(array.reshape(-1).view(np.uint8).data)
        return array


def spread(length: int, count: int) -> list[int]:
    """Up to `count` distinct indices from all over a sequence; always the same ones."""
    return sorted(np.random.default_rng(0).choice(length, min(length, count), False).tolist())


def own_name(tensor: str) -> str:
    """A converter turns the input "image" into "serving_default_image:0"."""
    return re.sub(r"^serving_default_|:\d+$", "", tensor)
