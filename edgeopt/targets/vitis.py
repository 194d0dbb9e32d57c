"""What Vitis AI needs in place of the int8 file, which it does not read."""

from __future__ import annotations

import io
import shlex
from collections.abc import Mapping

import numpy as np

from edgeopt.targets.target import Files, FloatModel, HandOver, Samples

_SCRIPT = """\
#!/bin/sh
# These commands have NOT been run against Vitis AI: they follow its user guide, UG1414.
# Run this file in Vitis AI's TensorFlow 2 container. Vitis quantizes the float model again, by
# its own rules, so measure its result. Set ARCH to your board's arch.json.
set -e
cd "$(dirname "$0")"
NAME={name}
ARCH="${{ARCH:-/opt/vitis_ai/compiler/arch/DPUCZDX8G/ZCU104/arch.json}}"

python - "$NAME" <<'PYTHON'
import sys

import numpy as np
import tensorflow as tf
from tensorflow_model_optimization.quantization.keras import vitis_quantize

name = sys.argv[1]
model = tf.keras.models.load_model(name + "_float.h5", compile=False)
inputs = list(np.load(name + "_calibration.npz").values())
quantizer = vitis_quantize.VitisQuantizer(model, quantize_strategy="pof2s")
quantized = quantizer.quantize_model(calib_dataset=inputs[0] if len(inputs) == 1 else inputs)
quantized.save(name + "_vitis.h5")
PYTHON

vai_c_tensorflow2 -m "./${{NAME}}_vitis.h5" -a "$ARCH" -o . -n "$NAME"
"""


def _files(stem: str, float_model: FloatModel, calibration: Samples | None) -> Files:
    # Vitis runs on Keras 2.
    files = {"vitis model": (f"{stem}_float.h5", float_model("tf_keras", ".h5"))}
    if calibration is not None:
        arrays = io.BytesIO()
        np.savez(arrays, *(np.stack(column) for column in zip(*calibration)))
        files["vitis calibration"] = f"{stem}_calibration.npz", arrays.getvalue()
        script = _SCRIPT.format(name=shlex.quote(stem))
        files["vitis commands"] = f"{stem}_vitis.sh", script.encode()
    return files


def _next_step(names: Mapping[str, str]) -> str | None:
    if "vitis commands" not in names:
        return None
    return (
        f"Vitis AI does not read TFLite, so run {names['vitis commands']} with sh in its "
        "container. Those commands have not been run against Vitis."
    )


VITIS = HandOver(_files, _next_step)
