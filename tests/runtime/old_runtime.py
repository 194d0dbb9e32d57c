"""Run by the old runtime's Python: each FILE.tflite on FILE.in.npz, into FILE.out.npz."""

import sys
from pathlib import Path

import numpy as np
from tflite_runtime.interpreter import Interpreter

for model in map(Path, sys.argv[1:]):
    print("Running", model.name, flush=True)
    interpreter = Interpreter(str(model))
    interpreter.allocate_tensors()
    with np.load(model.with_suffix(".in.npz")) as inputs:
        for detail, array in zip(interpreter.get_input_details(), inputs.values()):
            interpreter.set_tensor(detail["index"], array)
    interpreter.invoke()
    outputs = (interpreter.get_tensor(each["index"]) for each in interpreter.get_output_details())
    np.savez(model.with_suffix(".out.npz"), *outputs)
