"""A model that has been read: what every function of the API takes, and what each gives back."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypedDict, Unpack

from edgeopt.bundle.files import StrPath, safe_stem, write_files
from edgeopt.errors import EdgeoptError
from edgeopt.formats.load import CustomObjects, load_model, takes_weights
from edgeopt.formats.shapes import InputShapes
from edgeopt.ir.graph import Graph
from edgeopt.report.document import Json, document
from edgeopt.report.records import TensorSpec
from edgeopt.scratch import scratch_folder


class Loading(TypedDict, total=False):
    """How to read a model. Every function that takes one takes these keywords."""

    input_shape: InputShapes | None
    trust_model: bool
    custom_objects: CustomObjects | None
    weights: StrPath | None


@dataclass(frozen=True)
class Origin:
    path: str | None = None  # as it was given; None for a model that came from memory
    bytes: int | None = None
    inputs: tuple[Path, ...] = ()  # the files that saving must never replace

    @property
    def source(self) -> Json:
        return {"path": self.path, "bytes": self.bytes}


class Result:
    """A model, with a report on it. Any function of the API takes one in place of a path."""

    def __init__(self, graph: Graph, origin: Origin) -> None:
        self.graph, self.origin = graph, origin

    @cached_property
    def report(self) -> Json:
        """Plain data that `json.dumps` takes."""
        graph = self.graph
        return document(
            "model",
            model=graph.source.name,
            source=self.origin.source,
            inputs=[TensorSpec.of(value) for value in graph.inputs],
            outputs=[TensorSpec.of(value) for value in graph.outputs],
            notes=graph.source.notes,
        )

    @cached_property
    def tflite(self) -> bytes:
        """The same function as a TFLite file: in float, unless the model came quantized."""
        from edgeopt.formats.tflite.metadata import with_updated_metadata
        from edgeopt.formats.tflite.writer import write_tflite

        if self.graph.is_quantized:
            return write_tflite(self.graph)
        return write_tflite(with_updated_metadata(as_runnable(self.graph), takes_pixels=False))

    def to_keras(self, flavour: str | None = None) -> Any:
        """A new, trainable float model: "keras" or "tf_keras", by default as it came."""
        from edgeopt.formats.keras.writer import to_keras
        from edgeopt.passes.learned_ranges import clipped
        from edgeopt.passes.lower import canonicalize

        graph = self.graph
        return to_keras(clipped(canonicalize(graph) if graph.is_from_tflite else graph), flavour)

    def save(self, folder: StrPath) -> list[Path]:
        """Write the result's files into the folder, and return their paths."""
        files = self._files()
        write_files(Path(folder), files, self.origin.inputs)
        return [Path(folder, name) for name in files]

    def _files(self) -> dict[str, bytes]:
        return {f"{self._stem}{'' if self.graph.is_quantized else '_float'}.tflite": self.tflite}

    @property
    def _stem(self) -> str:
        return safe_stem(self.graph.source.name)

    def __repr__(self) -> str:
        return f"<edgeopt.{type(self).__name__} of {self.graph.source.name!r}>"


def load(model: Any, **loading: Unpack[Loading]) -> Result:
    """Read a path, a live Keras 3 or tf_keras model, or the bytes of a file.

    No code from a file runs unless `trust_model` is set.
    """
    if unknown := loading.keys() - Loading.__optional_keys__:
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    origin = model.origin if isinstance(model, Result) else _origin_of(model, loading)
    graph = load_model(
        model.graph if isinstance(model, Result) else model,
        input_shapes=loading.get("input_shape"),
        trust=loading.get("trust_model", False),
        custom_objects=loading.get("custom_objects"),
        weights=loading.get("weights"),
    )
    return Result(graph, origin)


def load_several(models: Sequence[Any], loading: Loading) -> list[Result]:
    """A weights file goes with the one Keras model among them."""
    if loading.get("weights") is None:
        return [load(each, **loading) for each in models]
    takers = [takes_weights(each) for each in models]
    if sum(takers) > 1:
        raise EdgeoptError("--weights could go with more than one of these models. Convert each.")
    without: Loading = {**loading, "weights": None} if any(takers) else loading
    return [load(each, **(loading if takes else without)) for each, takes in zip(models, takers)]


def as_runnable(graph: Graph) -> Graph:
    """With BatchNorm folded and activations fused, as any converter would leave it."""
    from edgeopt.passes.learned_ranges import clipped
    from edgeopt.passes.lower import canonicalize, runnable

    return runnable(clipped(canonicalize(graph)))


def keras_file(model: Any, suffix: str) -> bytes:
    """Keras saves only to a path, and calls .h5 legacy when it does."""
    with scratch_folder() as scratch, warnings.catch_warnings(action="ignore"):
        path = scratch / f"model{suffix}"
        model.save(str(path))
        return path.read_bytes()


def paths_among(*given: object) -> Iterator[Path]:
    return (Path(each).absolute() for each in given if isinstance(each, str | os.PathLike))


def _origin_of(model: Any, loading: Loading) -> Origin:
    inputs = tuple(paths_among(model, loading.get("weights"), loading.get("custom_objects")))
    if isinstance(model, str | os.PathLike):
        size = os.path.getsize(model) if os.path.isfile(model) else None  # noqa: PTH113, PTH202
        return Origin(os.fspath(model), size, inputs)
    return Origin(None, len(model) if isinstance(model, bytes) else None, inputs)
