"""What Vitis AI 3.5 needs in place of the int8 file, which it does not read.

What it knows of Keras is taken from the source of its quantizer and of its parser, xnnc.
"""

from __future__ import annotations

import io
import shlex
from collections.abc import Mapping

import numpy as np

from edgeopt.diagnostic import Remedy
from edgeopt.ir.node import Node
from edgeopt.ir.ops.layout import permutation
from edgeopt.ir.ops.names import POOLS, RESHAPES, RESIZES, Op
from edgeopt.ir.ops.reductions import axes
from edgeopt.ir.ops.spatial import kernel, strides, upsampling_of
from edgeopt.targets.target import Files, FloatModel, HandOver, Samples

_AS_THEY_ARE = (
    *(Op.CONV_2D, Op.DEPTHWISE_CONV_2D, Op.FULLY_CONNECTED, *POOLS, *RESHAPES),
    *(Op.RELU, Op.RELU6, Op.LEAKY_RELU, Op.PRELU, Op.HARD_SWISH, Op.LOGISTIC),
    *(Op.QUANTIZE, Op.DEQUANTIZE),
)
_MODEL, _COMMANDS, _TAIL = "vitis model", "vitis commands", "vitis tail"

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
quantized = quantizer.quantize_model(
    calib_dataset=inputs[0] if len(inputs) == 1 else inputs,
    # Unless told not to, Vitis puts other functions in their place, and the model gets worse.
    convert_sigmoid_to_hard_sigmoid=False,
    convert_leaky_relu_to_dpu_version=False,
    add_shape_info={has_unknown_layers},  # which its parser needs for layers that it does not know
)
quantized.save(name + "_vitis.h5")
PYTHON

vai_c_tensorflow2 -m "./${{NAME}}_vitis.h5" -a "$ARCH" -o . -n "$NAME"
"""


def reads(node: Node) -> bool:
    """Whether its parser knows the layers that the op is written as, on the DPU or not."""
    if node.activation not in ("NONE", Op.RELU, Op.RELU6):
        return False
    if any(value.shape[:1] != (1,) for value in (*node.variables, *node.outputs)):
        return False
    if node.op in (Op.ADD, Op.MUL, Op.CONCATENATION):
        return all(not each.is_constant and each.rank == node.output.rank for each in node.inputs)
    if not node.only_input_varies:
        return False
    match node.op:
        case Op.TRANSPOSE_CONV:
            return _has_the_usual_size(node)
        case Op.MEAN:
            return node.input.rank == 4 and set(axes(node)) <= {1, 2}
        case Op.PAD:
            return node.input.rank == 4 and not node.inputs[1].array[::3].any()
        case Op.SOFTMAX:
            return bool(node.attrs["beta"] == 1)
        case Op.TRANSPOSE:
            return permutation(node)[0] == 0
    return bool(upsampling_of(node)) if node.op in RESIZES else node.op in _AS_THEY_ARE


def _has_the_usual_size(node: Node) -> bool:
    """Any other is written with a crop."""
    spread = np.multiply(node.input.shape[1:3], strides(node))
    if node.attrs["padding"] == "VALID":
        spread += np.maximum(np.subtract(kernel(node), strides(node)), 0)
    return tuple(spread) == node.output.shape[1:3]


def _files(stem: str, model: FloatModel, calibration: Samples | None) -> Files:
    files = {_MODEL: (f"{stem}_float.h5", model.as_h5())}
    if model.tail:
        files[_TAIL] = f"{stem}_tail.tflite", model.tail
    if calibration is not None:
        arrays = io.BytesIO()
        np.savez(arrays, *(np.stack(column) for column in zip(*calibration)))
        files["vitis calibration"] = f"{stem}_calibration.npz", arrays.getvalue()
        script = _SCRIPT.format(name=shlex.quote(stem), has_unknown_layers=model.has_unknown_layers)
        files[_COMMANDS] = f"{stem}_vitis.sh", script.encode()
    return files


def _next_step(names: Mapping[str, str]) -> str | None:
    if _COMMANDS not in names:
        return None
    text = (
        f"Vitis AI does not read TFLite, so run {names[_COMMANDS]} with sh in its container. Those "
        "commands have not been run against Vitis."
    )
    if _TAIL in names:
        text += (
            f" {names[_MODEL]} ends at the cut: on the host, feed its outputs to {names[_TAIL]}."
        )
    return text


VITIS = HandOver(
    _files,
    _next_step,
    reads,
    for_unknown=Remedy("replace them, or register each with Vitis AI's runtime as a custom op"),
)
