"""onnxruntime's static quantizer as its guide uses it, from an ONNX file and an array of inputs.

python benchmarks/peers/runtime.py FLOAT.onnx SAMPLES.npy OUT.onnx
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnxruntime.quantization import CalibrationDataReader, quant_pre_process, quantize_static


class Samples(CalibrationDataReader):
    def __init__(self, name, images):
        self._feeds = ({name: x[None]} for x in images)

    def get_next(self):
        return next(self._feeds, None)


model, samples, out = sys.argv[1:]
with tempfile.TemporaryDirectory() as folder:
    prepared = Path(folder) / "prepared.onnx"
    quant_pre_process(model, prepared)
    reader = Samples(onnx.load(model).graph.input[0].name, np.load(samples))
    quantize_static(prepared, out, reader, per_channel=True)
