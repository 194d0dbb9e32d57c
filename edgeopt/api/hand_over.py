"""The files that a target's own tools need beside the int8 model."""

from __future__ import annotations

from edgeopt.api.result import keras_file
from edgeopt.data.dataset import Dataset
from edgeopt.formats.keras.writer import to_keras
from edgeopt.ir.graph import Graph
from edgeopt.passes.lower import lower
from edgeopt.targets.target import Files, Target


def hand_over(target: Target, stem: str, graph: Graph, calibration: Dataset | None) -> Files:
    def float_model(flavour: str, suffix: str) -> bytes:
        return keras_file(to_keras(lower(graph, target), flavour), suffix)

    return target.hand_over.files(stem, float_model, calibration) if target.hand_over else {}
