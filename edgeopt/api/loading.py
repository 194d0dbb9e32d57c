"""Reads a model for any function of the API, and remembers where it came from."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypedDict, Unpack

from edgeopt.api.result import Origin, Result
from edgeopt.bundle.files import StrPath
from edgeopt.errors import EdgeoptError
from edgeopt.formats.ends import UnknownEnd
from edgeopt.formats.load import CustomObjects, load_model, takes_weights
from edgeopt.formats.shapes import InputShapes
from edgeopt.ir.graph import Graph
from edgeopt.progress import say
from edgeopt.report.diagnostics import as_warnings
from edgeopt.report.records import ModelFile, ModelReport, TensorSpec


class Loading(TypedDict, total=False):
    """How to read a model. Every function that takes one takes these keywords."""

    input_shape: InputShapes | None
    trust_model: bool
    custom_objects: CustomObjects | None
    weights: StrPath | None
    outputs: str | Sequence[str] | None


def load(model: Any, **loading: Unpack[Loading]) -> Result:
    """Read a path, a live Keras 3, tf_keras or PyTorch model, or the bytes of a file.

    No code from a file runs unless `trust_model` is set.
    """
    if unknown := loading.keys() - Loading.__optional_keys__:
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    graph = load_model(
        model.graph if isinstance(model, Result) else model,
        input_shapes=loading.get("input_shape"),
        trust=loading.get("trust_model", False),
        custom_objects=loading.get("custom_objects"),
        weights=loading.get("weights"),
        outputs=_ends(loading),
    )
    origin = _origin_of(model, loading)
    return Result(graph, origin, model_report(graph, origin))


def model_report(graph: Graph, origin: Origin) -> ModelReport:
    return ModelReport(
        model=graph.source.name,
        source=origin.file,
        inputs=[TensorSpec.of(value) for value in graph.inputs],
        outputs=[TensorSpec.of(value) for value in graph.outputs],
        diagnostics=as_warnings("reading", graph.source.notes),
    )


def load_several(models: Sequence[Any], loading: Loading) -> list[Result]:
    """A weights file goes with the one Keras model among them, and `outputs` with those that have
    these names: a rewritten file may end there already.
    """
    takers = [loading.get("weights") is not None and takes_weights(each) for each in models]
    if sum(takers) > 1:
        raise EdgeoptError("--weights could go with more than one of these models. Convert each.")
    without: Loading = {**loading, "weights": None} if any(takers) else loading
    results, misses = [], 0
    for model, takes in zip(models, takers):
        own = loading if takes else without
        try:
            results.append(load(model, **own))
        except UnknownEnd:
            if (misses := misses + 1) == len(models):
                raise
            whole: Loading = {**own, "outputs": None}
            results.append(load(model, **whole))
            say(f"{results[-1].graph.source.name} lacks what --outputs names, and is taken whole.")
    return results


def paths_among(*given: object) -> Iterator[Path]:
    return (Path(each).absolute() for each in given if isinstance(each, str | os.PathLike))


def _ends(loading: Loading) -> Sequence[str]:
    texts = loading.get("outputs") or ()
    return [texts] if isinstance(texts, str) else texts


def _origin_of(model: Any, loading: Loading) -> Origin:
    if isinstance(model, Result):
        return replace(model.origin, arguments=()) if any(loading.values()) else model.origin
    inputs = tuple(paths_among(model, loading.get("weights"), loading.get("custom_objects")))
    if isinstance(model, bytes):
        return Origin(ModelFile(None, len(model), hashlib.sha256(model).hexdigest()), inputs)
    if not isinstance(model, str | os.PathLike):
        return Origin(ModelFile(), inputs)
    path = os.fspath(model)
    file = _model_file(path)
    if isinstance(loading.get("custom_objects"), Mapping):
        return Origin(file, inputs)
    return Origin(file, inputs, (f"./{path}" if path.startswith("-") else path, *_flags(loading)))


def _model_file(path: str) -> ModelFile:
    if not Path(path).is_file():
        return ModelFile(path)
    with Path(path).open("rb") as file:
        checksum = hashlib.file_digest(file, "sha256").hexdigest()
    return ModelFile(path, Path(path).stat().st_size, checksum)


def _flags(loading: Loading) -> Iterator[str]:
    shapes: Any = loading.get("input_shape") or {}
    if isinstance(shapes, Mapping):
        named = [(f"{name}=", shape) for name, shape in shapes.items()]
    else:
        named = [("", shape) for shape in (shapes if isinstance(shapes[0], Sequence) else [shapes])]
    for name, shape in named:
        yield from ("--input-shape", name + ",".join(str(side or 1) for side in shape))
    if loading.get("trust_model"):
        yield "--trust-model"
    if objects := loading.get("custom_objects"):
        yield from ("--custom-objects", str(objects))
    if weights := loading.get("weights"):
        yield from ("--weights", str(weights))
    for text in _ends(loading):
        yield from ("--outputs", text)
