"""A model in a TFLite interpreter, of any package and age."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from edgeopt.ir.node import Array

# Pixels scaled to -1..1 lie exactly between two steps. Rounding ties down gives each its own byte.
_JUST_UNDER_HALF = 0.499


class Session:
    """One interpreter, for one thread at a time. It quantizes floats, and gives floats."""

    def __init__(self, runtime: Any, fast_kernels: bool, **model: Any) -> None:
        plain = dict(model)
        if hasattr(runtime, "OpResolverType"):
            kernels = runtime.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
            plain["experimental_op_resolver_type"] = kernels
        try:
            self.interpreter = runtime.Interpreter(**(model if fast_kernels else plain))
            self.interpreter.allocate_tensors()
        except RuntimeError:  # the fast kernels refuse some old files that the plain ones run
            self.interpreter = runtime.Interpreter(**plain)
            self.interpreter.allocate_tensors()
        self.inputs = self.interpreter.get_input_details()
        self.outputs = self.interpreter.get_output_details()

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        for detail, array in zip(self.inputs, inputs):
            self.interpreter.set_tensor(detail["index"], _quantized(array, detail))
        self.interpreter.reset_all_variables()
        self.interpreter.invoke()
        return [_dequantized(self.interpreter.get_tensor(y["index"]), y) for y in self.outputs]


def _quantized(array: Array, detail: dict[str, Any]) -> Array:
    scale, zero_point = detail["quantization"]
    if scale and array.dtype.kind == "f":
        limits = np.iinfo(detail["dtype"])
        steps = np.floor(array / np.float32(scale) + np.float32(zero_point + _JUST_UNDER_HALF))
        array = np.clip(steps, limits.min, limits.max)
    return np.asarray(array, detail["dtype"]).reshape(detail["shape"])


def _dequantized(array: Array, detail: dict[str, Any]) -> Array:
    scale, zero_point = detail["quantization"]
    return (array.astype(np.float32) - zero_point) * np.float32(scale) if scale else array
