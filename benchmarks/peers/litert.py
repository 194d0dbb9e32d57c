"""LiteRT alone, with an interpreter on each core: a float file over a folder of images.

python -m benchmarks.peers.litert MODEL.tflite FOLDER
"""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from benchmarks.reference import read_pixels


def answers(model, paths):
    interpreter = Interpreter(model_path=model, num_threads=1)
    interpreter.allocate_tensors()
    (given,), (taken,) = interpreter.get_input_details(), interpreter.get_output_details()
    found = []
    for path in paths:
        pixels = read_pixels([path], given["shape"][1])
        interpreter.set_tensor(given["index"], pixels.astype(np.float32))
        interpreter.invoke()
        found.append(interpreter.get_tensor(taken["index"]).argmax(axis=-1))
    return found


if __name__ == "__main__":
    model, paths = sys.argv[1], sorted(Path(sys.argv[2]).rglob("*.jpg"))
    with ThreadPoolExecutor(cores := len(os.sched_getaffinity(0))) as pool:
        list(pool.map(lambda core: answers(model, paths[core::cores]), range(cores)))
