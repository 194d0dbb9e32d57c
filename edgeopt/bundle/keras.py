"""A trainable model as a file."""

from __future__ import annotations

import warnings

from edgeopt.formats.keras.writer import to_keras
from edgeopt.ir.graph import Graph
from edgeopt.scratch import scratch_folder


def keras_file(graph: Graph, flavour: str | None, suffix: str) -> bytes:
    model = to_keras(graph, flavour)
    # Keras saves only to a path, and calls .h5 legacy when it does.
    with scratch_folder() as scratch, warnings.catch_warnings(action="ignore"):
        path = scratch / f"model{suffix}"
        model.save(str(path))
        return path.read_bytes()
