"""A trainable model as a file."""

from __future__ import annotations

import json
import warnings
from pathlib import Path

from edgeopt.formats.keras.writer import to_keras
from edgeopt.ir.graph import Graph
from edgeopt.scratch import scratch_folder


def keras_file(graph: Graph, flavour: str | None, suffix: str, basic: bool = False) -> bytes:
    model = to_keras(graph, flavour, basic)
    # Keras saves only to a path, and calls .h5 legacy when it does.
    with scratch_folder() as scratch, warnings.catch_warnings(action="ignore"):
        path = scratch / f"model{suffix}"
        model.save(str(path))
        if suffix == ".h5":
            _drop_optional(path)
        return path.read_bytes()


def _drop_optional(path: Path) -> None:
    """Older versions of Keras refuse this option of an input, even at its default."""
    import h5py

    with h5py.File(path, "r+") as file:
        model = json.loads(file.attrs["model_config"])
        for layer in model["config"]["layers"]:
            if layer["class_name"] == "InputLayer":
                layer["config"].pop("optional", None)
        file.attrs["model_config"] = json.dumps(model)
