"""What a layer computes can depend on the library that saved it."""

from __future__ import annotations

import re

from edgeopt.formats.keras.network import Json, Layer
from edgeopt.formats.keras.rules import ReaderState
from edgeopt.formats.keras.saved import Saved

_UNTOLD_BILINEAR = (
    "TensorFlow 1.14 and earlier upsampled bilinearly from pixel corners, and 1.15 from pixel "
    "centres. This file does not show which of them saved it, and was read from centres. If it "
    "was trained on 1.14 or earlier, save it again there as a functional Model, which does show."
)


def start_reading(model: Layer, saved: Saved) -> ReaderState:
    version = tuple(map(int, re.findall(r"\d+", saved.version)[:2]))
    reading = ReaderState(saved.keras3, version, saved.theano)
    leaves = list(model.leaves())
    formats = {leaf.config.get("data_format") for leaf in leaves if leaf.kind != "Flatten"}
    if formats - {None} == {"channels_first"}:
        reading.default_format = "channels_first"

    if version < (2, 4) and any(leaf.config.get("interpolation") == "bilinear" for leaf in leaves):
        corners = _is_before_tensorflow_1_15(leaves) if "tf" in saved.version else True
        reading.corner_bilinear = bool(corners)
        if corners is None:
            reading.notes.append(_UNTOLD_BILINEAR)
    return reading


def _is_before_tensorflow_1_15(leaves: list[Layer]) -> bool | None:
    """None where nothing tells: tf.keras gave one version number from 1.13 to 2.1.

    Only TensorFlow 1's initializers save a dtype, and 1.15 added `ragged` to its inputs.
    """
    initializers: list[Json] = [
        value["config"]
        for leaf in leaves
        for option, value in leaf.config.items()
        if option.endswith("_initializer") and isinstance(value, dict)
    ]
    inputs = [leaf.config for leaf in leaves if leaf.kind == "InputLayer"]
    if any("ragged" in each for each in inputs) or any(
        "dtype" not in each for each in initializers
    ):
        return False
    return True if inputs and initializers else None
