"""A lazy sequence of model inputs, with their labels or masks beside it."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import overload

import numpy as np

from edgeopt.data import steps
from edgeopt.data.boxes.names import numbered_as
from edgeopt.data.layout import Layout, as_numbers
from edgeopt.data.preprocess import Preprocess
from edgeopt.data.resizing import SAMPLING
from edgeopt.data.source import DataSpec, Draft, Picture, SampleSource
from edgeopt.errors import DataError
from edgeopt.ir.node import Array

Sample = tuple[Array, ...]  # a float32 array for each model input, without the batch axis
ForEachInput = tuple[Preprocess | None, ...]

CACHE_BYTES = 256 * 2**20


class PixelCache:
    """The decoded images and targets that were used last, up to a size. Safe across threads."""

    def __init__(self, capacity: int = CACHE_BYTES) -> None:
        self.capacity = capacity
        self.nbytes = 0
        self._arrays: OrderedDict[Hashable, Array] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: Hashable, decode: Callable[[], Array]) -> Array:
        with self._lock:
            if key in self._arrays:
                self._arrays.move_to_end(key)
                return self._arrays[key]
        array = np.array(decode(), order="C")  # a view would keep a larger array alive
        array.flags.writeable = False
        with self._lock:
            if key not in self._arrays:
                self._arrays[key] = array
                self.nbytes += array.nbytes
            while self.nbytes > self.capacity:
                self.nbytes -= self._arrays.popitem(last=False)[1].nbytes
        return array


@dataclass(frozen=True, eq=False, repr=False)
class Dataset(Sequence[Sample]):
    """Views made by `subset` and `with_preprocess` are cheap, and share one cache."""

    source: SampleSource
    spec: DataSpec
    indices: Array  # into the source
    stored_as_pixels: tuple[bool, ...]  # for each input; otherwise as the model takes it
    preprocessing: ForEachInput  # None: plain pixels, and float arrays as they stand
    made_by: ForEachInput  # the preprocessing that the float arrays have had
    as_bytes: frozenset[int] = frozenset()  # inputs given as RGB bytes, after the host's steps
    states: int = 0  # how many of the last inputs are what the model carries between samples
    task: str | None = None  # what the user said that the outputs are
    head: object = None  # what reads a detector's outputs, once that is settled
    cache: PixelCache = field(default_factory=PixelCache)

    @staticmethod
    def of(source: SampleSource, spec: DataSpec) -> Dataset:
        pixels = tuple(isinstance(column.read(0), Picture) for column in source.inputs)
        plain = (None,) * len(pixels)
        data = Dataset(source, spec, np.arange(source.inputs[0].length), pixels, plain, plain)
        data[0]  # a shape that does not suit the model is reported now
        return data

    def __len__(self) -> int:
        return len(self.indices)

    def __repr__(self) -> str:
        return f"<Dataset of {len(self)} samples, {self.kind}>"

    def __iter__(self) -> Iterator[Sample]:
        return (self[position] for position in range(len(self)))

    @overload
    def __getitem__(self, position: int) -> Sample: ...
    @overload
    def __getitem__(self, position: slice) -> Dataset: ...
    def __getitem__(self, position: int | slice) -> Sample | Dataset:
        if isinstance(position, slice):
            return replace(self, indices=self.indices[position])
        index = int(self.indices[position])
        return tuple(self._input(index, number) for number in range(len(self.source.inputs)))

    def subset(self, positions: Sequence[int] | Array) -> Dataset:
        return replace(self, indices=self.indices[np.asarray(positions, int)])

    def with_preprocess(self, preprocess: Preprocess | Mapping[int, Preprocess | None]) -> Dataset:
        """The same images, prepared another way: all inputs alike, or some by their number.

        Float arrays are model input as they stand, so for them the first call only records
        what made them. Calls on that view then convert them, by way of their pixels.
        """
        if isinstance(preprocess, Preprocess):
            preprocess = dict.fromkeys(range(len(self.made_by)), preprocess)
        each = tuple(preprocess.get(n, own) for n, own in enumerate(self.preprocessing))
        if self.spec.has_clips and any(one and "mapgi" in one.steps for one in each):
            raise DataError(
                "--preprocess mapgi crops an image, and would cut across a clip's frames. "
                "Enhance each frame before you store the clips."
            )
        made_by = tuple(first or now for first, now in zip(self.made_by, each))
        return replace(self, preprocessing=each, made_by=made_by)

    def with_classes_of(self, other: Dataset) -> Dataset:
        """Numbered as the other is: test data may lack a class, or the labels.txt beside that."""
        if self.kind == "boxes":
            return replace(self, source=numbered_as(self.source, other.source))
        own, labels = self.classes, self.source.labels
        has_own_order = list(own) != sorted(own)
        if labels is None or has_own_order or not set(own) <= set(other.classes):
            return self
        numbers = np.array([other.classes.index(name) for name in own])
        source = replace(self.source, labels=numbers[labels], classes=other.classes)
        return replace(self, source=source)

    def for_evaluation(self) -> Dataset:
        """The val/ or test/ part where the data has one, and otherwise everything."""
        return self.subset(np.flatnonzero(self.held_out)) if self.held_out.any() else self

    @property
    def kind(self) -> str:
        return self.source.kind

    @property
    def classes(self) -> tuple[str, ...]:
        return self.source.classes

    @property
    def notes(self) -> tuple[str, ...]:
        return self.source.notes

    @property
    def labels(self) -> Array | None:
        return None if self.source.labels is None else self.source.labels[self.indices]

    @property
    def groups(self) -> Array:
        """A number for each sample, the same for those of one patient or volume."""
        return self.indices if self.source.groups is None else self.source.groups[self.indices]

    @property
    def held_out(self) -> Array:
        flags = self.source.held_out
        return np.zeros(len(self), bool) if flags is None else flags[self.indices]

    @cached_property
    def layouts(self) -> tuple[Layout | None, ...]:
        """For each input, how it holds an image; None for one that preprocessing leaves alone."""
        mixed, own = any(self.stored_as_pixels), len(self.spec.inputs) - self.states
        return tuple(
            Layout.of(shape) if number < own and (pixels or not mixed) else None
            for number, (shape, pixels) in enumerate(zip(self.spec.inputs, self.stored_as_pixels))
        )

    def name(self, position: int) -> str:
        return self.source.inputs[0].name(int(self.indices[position]))

    def picture(self, position: int) -> Array:
        """The first image input as the model sees it, in RGB, stretched to 0..1 for showing."""
        number, layout = next((n, layout) for n, layout in enumerate(self.layouts) if layout)
        image = layout.to_image(self[position][number])
        pixels = scaling.undo(image) if (scaling := self.preprocessing[number]) else image
        return steps.stretched(pixels)

    def target(self, position: int) -> Array | None:
        """A class index; a mask of them at the output's size, -1 where ignored; values; or boxes.

        Boxes are rows of left, top, right and bottom as shares of the model's input, the class
        index, and 1 for a crowd.
        """
        index = int(self.indices[position])
        if self.source.labels is not None:
            return np.asarray(self.source.labels[index])
        if not (read := self.source.target):
            return None
        host = next(filter(None, self.preprocessing), Preprocess())
        reframes = steps.REFRAMING & {*host.steps}
        framing = (host.steps, host.window, host.top_left) if reframes else None
        return self.cache.get((read, index, framing), lambda: read(index, host))

    def _input(self, index: int, number: int) -> Array:
        layout, made_by = self.layouts[number], self.made_by[number]
        wanted, as_bytes = self.preprocessing[number], number in self.as_bytes
        host = wanted or Preprocess()
        if layout and self.stored_as_pixels[number]:
            key = (number, index, host.steps, host.window, host.resize, host.fill, host.top_left)
            pixels = self.cache.get(key, lambda: self._pixels(index, number, layout, host))
        elif layout and made_by and (as_bytes or wanted not in (None, made_by)):
            pixels = made_by.undo(layout.to_image(self._values(index, number)))
        else:
            return self._values(index, number)
        return layout.to_tensor(steps.rounded(pixels) if as_bytes else host.apply(pixels))

    def _pixels(self, index: int, number: int, layout: Layout, host: Preprocess) -> Array:
        picture = self.source.inputs[number].read(index)
        if not isinstance(picture, Picture):
            raise self._unfit(index, number, "it is not an image, unlike the first sample")
        if picture.values.dtype.kind == "f" and not np.isfinite(picture.white - picture.black):
            raise self._unfit(index, number, "it holds NaN or infinity")
        if isinstance(picture, Draft) and host.resize in SAMPLING:
            picture = picture.whole()
        try:
            return steps.Fitting.of(host, layout).fit(picture)[0]
        except DataError as error:
            raise self._unfit(index, number, str(error)) from error

    def _values(self, index: int, number: int) -> Array:
        values, shape = self.source.inputs[number].read(index), self.spec.inputs[number]
        if isinstance(values, Picture):
            raise self._unfit(index, number, "it holds pixels, unlike the first sample")
        layout = Layout.of(shape)
        try:
            return as_numbers(layout.reordered(values) if layout else values, shape)
        except DataError as error:
            raise self._unfit(index, number, str(error)) from error

    def _unfit(self, index: int, number: int, reason: str) -> DataError:
        return DataError(f"Cannot use {self.source.inputs[number].name(index)}: {reason}.")
