"""The command lines that run the peers, each as a process of its own."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx

HERE = Path(__file__).parent


def converter(model, out, data=None, mean=0, std=1, seeds=(0,)):
    calibration = ["--data", data, "--mean", mean, "--std", std, "--seeds", *seeds] if data else []
    return [sys.executable, "-m", "benchmarks.peers.converter", model, out, *calibration]


def converter_on_samples(model, samples, out):
    return [*converter(model, out), "--samples", samples]


def quantizer(float_file, samples, out):
    python = python_with("ai-edge-quantizer", "QUANTIZER_PYTHON")
    return [python, HERE / "quantizer.py", float_file, samples, out]


def runtime(model, samples, out):
    return [sys.executable, HERE / "runtime.py", model, samples, out]


def compression(model, samples, out):
    return [python_with("nncf", "NNCF_PYTHON"), HERE / "compression.py", model, samples, out]


def litert(float_file, folder):
    return [sys.executable, "-m", "benchmarks.peers.litert", float_file, folder]


def onnx2tf(model, samples, work):
    """To be run in `work`, which gets its files. The samples are model input, channels last."""
    np.save(work / "samples.npy", samples)
    # Version 1 would download a file of this name, to try its float model on.
    tried = "calibration_image_sample_data_20x128x128x3_float32.npy"
    np.save(work / tried, samples[:20, :128, :128])
    # It overwrites the model with a simplified one.
    (work / model.name).write_bytes(model.read_bytes())
    name, side = onnx.load(model).graph.input[0].name, samples.shape[1]
    flags = ["-ois", f"{name}:1,3,{side},{side}", "-n", "-oiqt"]
    flags += ["-cind", name, "samples.npy", "[[[[0,0,0]]]]", "[[[[1,1,1]]]]"]
    flags += ["-rtpo", "Erf"]  # or else its file needs TensorFlow's own kernel to run
    program = Path(python_with("onnx2tf", "ONNX2TF_PYTHON")).with_name("onnx2tf")
    return [program, "-i", model.name, "-o", ".", *flags]


def environment(command):
    """In which a command finds the programs beside it and these benchmarks, from any folder."""
    path = os.pathsep.join([str(Path(command[0]).parent), os.environ["PATH"]])
    return {**os.environ, "PATH": path, "PYTHONPATH": str(HERE.parents[1])}


def python_with(package, variable):
    if not os.environ.get(variable):
        sys.exit(f"Set {variable} to the Python of an environment with {package}.")
    return os.environ[variable]


def run(command):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr[-2000:])
