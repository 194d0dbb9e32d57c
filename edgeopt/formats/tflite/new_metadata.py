"""Writes TFLite Support metadata for a model that has none, with its labels packed behind it.

It is one more buffer of the model, which the compiler and every runtime pass over.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from edgeopt.flatbuffer import Table, build
from edgeopt.formats.tflite.metadata import METADATA, NORMALIZATION
from edgeopt.ir.graph import Graph
from edgeopt.ir.node import Value
from edgeopt.text import as_lines

_IDENTIFIER, _PARSER_VERSION = b"M001", "1.0.0"
_LABEL_FILES = "labels.txt", "edgeopt_labels.txt"  # the second, if the original packed the first
# The numbers of metadata_schema.fbs: kinds of content, of colours, of boxes and of label files.
_FEATURE, _IMAGE, _BOX = 1, 2, 3
_COLOURS = {3: 1, 1: 2}  # by the number of channels
_BOUNDARIES = 1
_AXIS_LABELS, _VALUE_LABELS = 2, 3


@dataclass(frozen=True)
class TensorNote:
    name: str | None = None  # if not the tensor's own
    description: str | None = None
    normalization: tuple[Sequence[float], Sequence[float]] | None = None  # of an image
    scored_classes: int = 0  # along its channels. A lone score is for the last class
    holds_classes: bool = False  # as their numbers
    holds_boxes: bool = False  # top, left, bottom and right, in 0..1


# The outputs of TFLite_Detection_PostProcess, under the names that the Task Library looks for.
DETECTIONS = (
    TensorNote("location", holds_boxes=True),
    TensorNote("category", holds_classes=True),
    TensorNote("score"),
    TensorNote("number of detections"),
)


def with_new_metadata(
    graph: Graph,
    inputs: Mapping[int, TensorNote],
    outputs: Mapping[int, TensorNote],
    names: Sequence[str],
) -> Graph:
    """The notes go by number. Labels that belong to no one output are the whole model's."""
    source = graph.source
    file = _LABEL_FILES[_LABEL_FILES[0] in source.packed] if names else None
    scored = max((each.scored_classes for each in outputs.values()), default=0)
    packed = {**source.packed, file: as_lines(names[-scored:])} if file else source.packed
    ends = [
        [_tensor(value, notes.get(n, TensorNote()), file) for n, value in enumerate(values)]
        for values, notes in ((graph.inputs, inputs), (graph.outputs, outputs))
    ]
    is_loose = file and not any(
        each.scored_classes or each.holds_classes for each in outputs.values()
    )
    subgraph = Table(None, None, *ends, [_file(file, _VALUE_LABELS)] if is_loose else None)
    model = Table(None, "Written by edgeopt.", None, [subgraph], None, None, None, _PARSER_VERSION)
    metadata = {**source.metadata, METADATA: build(model, _IDENTIFIER)}
    return replace(graph, source=replace(source, metadata=metadata, packed=packed))


def _tensor(value: Value, note: TensorNote, labels: str | None) -> Table:
    content, units, stats, files = Table(_FEATURE, Table()), None, None, None
    if note.normalization:
        channels = value.shape[-1] if value.rank == 4 else 0
        content = Table(_IMAGE, Table(_COLOURS.get(channels, 0)))
        units = [
            Table(NORMALIZATION, Table(*(np.array(x, np.float32) for x in note.normalization)))
        ]
    if note.holds_boxes:
        content = Table(_BOX, Table(np.array([1, 0, 3, 2], np.uint32), _BOUNDARIES))
    if value.quant:
        limits = np.iinfo(value.dtype)
        stats = Table(*np.array([[limits.max], [limits.min]], np.float32))
    if labels and (note.scored_classes or note.holds_classes):
        files = [_file(labels, _VALUE_LABELS if note.holds_classes else _AXIS_LABELS)]
    return Table(note.name or value.name, note.description, None, content, units, stats, files)


def _file(name: str | None, kind: int) -> Table:
    return Table(name, "The names of the classes, one a line.", kind)
