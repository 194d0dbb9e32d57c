"""Clips and volumes, which a rewritten model takes as one tall image: frame below frame."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from edgeopt.data.arrays import from_readers
from edgeopt.data.layout import ClipLayout
from edgeopt.data.masks import with_masks
from edgeopt.data.preprocess import Preprocess
from edgeopt.data.source import Column, DataSpec, SampleSource
from edgeopt.errors import DataError
from edgeopt.ir.node import Array


def as_tall_images(
    source: SampleSource, spec: DataSpec, clips: Mapping[int, ClipLayout]
) -> tuple[SampleSource, DataSpec]:
    """For samples that were opened in the original's shapes. `clips` goes by input number."""
    columns, shapes = list(source.inputs), list(spec.inputs)
    for number, clip in clips.items():
        column, shapes[number] = columns[number], clip.tall
        tall = from_readers([partial(_tall, column, clip)], column.length, DataSpec((clip.tall,)))
        columns[number] = replace(tall.inputs[0], name=column.name)
    source = replace(source, inputs=tuple(columns))
    spec = replace(spec, inputs=tuple(shapes), has_clips=bool(clips))
    return (_with_tall_masks(source, spec) if clips else source), spec


def _with_tall_masks(source: SampleSource, spec: DataSpec) -> SampleSource:
    """A whole number for each voxel was taken for plain values, while the model had no image."""
    if source.kind != "values" or not source.target or not spec.map:
        return source
    target, first = source.target, source.target(0, Preprocess()).squeeze()
    if first.ndim != 3 or first.size != spec.map.height * spec.map.width or (first % 1).any():
        return source
    tall = spec.map.height, spec.map.width
    masks = Column(source.inputs[0].length, lambda i: target(i, Preprocess()).reshape(tall))
    return with_masks(source, masks, spec)


def _tall(column: Column, clip: ClipLayout, index: int) -> Array:
    stored: Array = column.read(index)
    try:
        return clip.to_tall(stored)
    except DataError as error:
        raise DataError(f"Cannot use {column.name(index)}: {error}.") from error
