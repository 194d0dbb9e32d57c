"""NNCF's post-training quantization, from an ONNX file and an array of inputs.

python benchmarks/peers/compression.py FLOAT.onnx SAMPLES.npy OUT.onnx

It needs an environment with nncf, onnx and onnxruntime.
"""

import sys

import nncf
import numpy as np
import onnx

model, samples, out = sys.argv[1:]
model, images = onnx.load(model), np.load(samples)
name = model.graph.input[0].name
data = nncf.Dataset(images, lambda x: {name: x[None]})
# Asymmetric activations, as TFLite has them: the preset for networks with more than ReLU.
preset = nncf.QuantizationPreset.MIXED
onnx.save(nncf.quantize(model, data, preset=preset, subset_size=len(images)), out)
