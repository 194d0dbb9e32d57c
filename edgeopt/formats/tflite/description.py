"""A TFLite file's class names and properties, so that what is written is known as its original."""

from __future__ import annotations

import json
import re
from dataclasses import replace

from edgeopt.formats.properties import described, properties_in
from edgeopt.ir.graph import Graph, Source
from edgeopt.text import as_lines, on_one_line

_CLASSES = "edgeopt_classes"  # a line for each
_PROPERTIES = "edgeopt_properties"  # JSON
# They say how to read the outputs. Others can hold the paths of private data, and are not copied.
_STORED = "task", "end2end", "kpt_shape", "stride"
# The names of packed files.
_PROPERTY_FILE = r"meta(data)?\.(json|txt)$"
_LABEL_FILE = r"(?i)(label|class|dict).*\.txt$"


def metadata_with_description(source: Source) -> dict[str, bytes]:
    metadata = dict(source.metadata)
    if source.classes:
        metadata[_CLASSES] = as_lines(source.classes)
    if stored := {key: source.properties[key] for key in _STORED if key in source.properties}:
        metadata[_PROPERTIES] = json.dumps(stored).encode()
    return metadata


def with_description(graph: Graph) -> Graph:
    source, metadata = graph.source, dict(graph.source.metadata)
    stored = properties_in(metadata.pop(_PROPERTIES, b""))
    about = described(source, properties_in(_packed(source, _PROPERTY_FILE)) | stored)
    if not graph.inputs[0].is_float:  # its scale, or its first layer, has the scaling in it
        about = replace(about, scaling=None, channel_order=None)
    classes = _lines(metadata.pop(_CLASSES, b"")) or about.classes
    classes = classes or _lines(_packed(source, _LABEL_FILE).rstrip())
    return replace(graph, source=replace(about, metadata=metadata, classes=classes))


def _packed(source: Source, pattern: str) -> bytes:
    return next((data for name, data in source.packed.items() if re.search(pattern, name)), b"")


def _lines(content: bytes) -> tuple[str, ...]:
    return tuple(on_one_line(line.decode(errors="replace")) for line in content.splitlines())
