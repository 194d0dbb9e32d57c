"""What every function of the API gives back, and takes in place of a path."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from click import unstyle

from edgeopt.bundle.files import StrPath, safe_stem, write_files
from edgeopt.formats.keras.writer import to_keras
from edgeopt.formats.tflite.metadata import with_updated_metadata
from edgeopt.formats.tflite.writer import write_tflite
from edgeopt.ir.graph import Graph
from edgeopt.ir.ops.names import Op
from edgeopt.passes.learned_ranges import clipped
from edgeopt.passes.lower import canonicalize, runnable
from edgeopt.preprocessing.axes import channels_first, channels_first_images, channels_last
from edgeopt.report.document import Document, Json, plain
from edgeopt.report.records import ModelFile


@dataclass(frozen=True)
class Origin:
    file: ModelFile
    inputs: tuple[Path, ...]  # the files that saving must never replace
    arguments: tuple[str, ...] = ()  # that make a command read this very model, if one can


class Result:
    """A model, with a report on it. Any function of the API takes one in place of a path."""

    def __init__(self, graph: Graph, origin: Origin, record: Document) -> None:
        self.graph, self.origin = graph, origin
        self.record = record  # typed, for the views

    @cached_property
    def report(self) -> Json:
        """Plain data that `json.dumps` takes."""
        report: Json = plain(self.record)
        return report

    @cached_property
    def tflite(self) -> bytes:
        """The same function as a TFLite file: in float, unless the model came quantized."""
        if self.graph.is_quantized:
            return write_tflite(self.graph)
        folded = runnable(clipped(canonicalize(self.graph)))  # as any converter would leave it
        return write_tflite(with_updated_metadata(folded, takes_pixels=False))

    @property
    def trainable(self) -> Graph:
        """A Keras model keeps its own layers, unless it has them between transposes."""
        has_transposes = any(node.op == Op.TRANSPOSE for node in self.graph.nodes)
        if not (self.graph.is_from_tflite or has_transposes):
            return clipped(self.graph)
        canonical = canonicalize(channels_last(self.graph))
        return channels_first(clipped(canonical), channels_first_images(self.graph))

    def to_keras(self, flavour: str | None = None) -> Any:
        """A new, trainable float model: "keras" or "tf_keras", by default as it came."""
        return to_keras(self.trainable, flavour)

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

    def _summary(self) -> str:
        return repr(self)

    def __str__(self) -> str:
        """What the command prints."""
        return unstyle(self._summary()).rstrip()

    def __repr__(self) -> str:
        return f"<edgeopt.{type(self).__name__} of {self.graph.source.name!r}>"
