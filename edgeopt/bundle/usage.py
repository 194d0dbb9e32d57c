"""How a file is fed and read, as the check did it: for its metadata, and for the board."""

from __future__ import annotations

from dataclasses import dataclass, replace

from edgeopt.data.dataset import Dataset
from edgeopt.data.preprocess import Preprocess
from edgeopt.evaluation.detection.heads.postprocess import PostProcess
from edgeopt.evaluation.tasks.base import Task
from edgeopt.evaluation.tasks.deciding import Deciding
from edgeopt.evaluation.tasks.detection import Detection
from edgeopt.formats.tflite.metadata import METADATA, with_updated_metadata
from edgeopt.formats.tflite.new_metadata import DETECTIONS, TensorNote, with_new_metadata
from edgeopt.formats.tflite.writer import write_tflite
from edgeopt.ir.graph import Graph
from edgeopt.preprocessing.recorded import recording_steps


@dataclass(frozen=True)
class Usage:
    frames: Dataset  # as the file takes them. Only how they are prepared is looked at
    task: Task
    is_judged: bool = True  # otherwise there was no data, and made-up samples showed it

    @property
    def images(self) -> dict[int, Preprocess]:
        """By an input's number, what is left to do to a frame."""
        frames = self.frames
        return {n: own for n, own in enumerate(frames.preprocessing) if own and frames.layouts[n]}

    @property
    def names(self) -> tuple[str, ...]:
        """Empty where the classes have only numbers."""
        spec = self.frames.spec
        names = self.task.class_names or spec.classes.names or spec.models_classes
        return () if names == tuple(map(str, range(len(names)))) else names

    def written(self, graph: Graph) -> bytes:
        """The original's own metadata stays, if it has any: it may name an author and a licence."""
        graph = with_updated_metadata(graph, takes_pixels=bool(self.frames.as_bytes))
        graph = recording_steps(graph, self.images)
        source = replace(graph.source, classes=self.names or graph.source.classes)
        graph = replace(graph, source=source)
        if METADATA not in source.metadata:
            inputs = {number: _about_image(own) for number, own in self.images.items()}
            graph = with_new_metadata(graph, inputs, self._about_outputs(), self.names)
        return write_tflite(graph)

    def _about_outputs(self) -> dict[int, TensorNote]:
        task = self.task
        if isinstance(task, Detection) and isinstance(task.head, PostProcess):
            return dict(zip(task.head.outputs, DETECTIONS))
        if not isinstance(task, Deciding):
            return {}
        head = task.head
        if head.form == "indices":
            return {head.output: TensorNote(holds_classes=True)}
        return {head.output: TensorNote(scored_classes=head.units)}


def _about_image(own: Preprocess) -> TensorNote:
    steps = "; ".join(own.host_steps) or "resize with the bilinear filter"
    about = f"An image. The host has to {steps}."
    return TensorNote(description=about, normalization=(own.mean, own.std))
