"""The same function in another file format."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

from edgeopt.api.loading import Loading, load, model_report
from edgeopt.api.result import Result
from edgeopt.bundle.files import StrPath, write_file
from edgeopt.bundle.folder import describe
from edgeopt.bundle.keras import keras_file
from edgeopt.errors import EdgeoptError, ModelError


def convert(model: Any, output: StrPath | None = None, **loading: Unpack[Loading]) -> Result:
    """Write the float model as a .tflite or a .keras file. Without `output`, use `.tflite`."""
    path = None if output is None else Path(output)
    if path and path.suffix not in (".tflite", ".keras"):
        raise EdgeoptError(f"Cannot write {path}: the name must end in .tflite or .keras.")
    result = load(model, **loading)
    if result.graph.is_quantized:
        raise ModelError(
            f"{result.graph.source.name} is quantized, and converting keeps a model in float. "
            "Start from the float model, or repair this one with `edgeopt rewrite`."
        )
    if path:
        is_keras = path.suffix == ".keras"
        content = keras_file(result.trainable, "keras", ".keras") if is_keras else result.tflite
        write_file(path, content, result.origin.inputs)
        files = [describe("float", path.name, content)]
        result.record = replace(model_report(result.graph, result.origin), files=files)
    return result
