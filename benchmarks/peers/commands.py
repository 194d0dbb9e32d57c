"""The command lines that run the peers, each as a process of its own."""

import os
import subprocess
import sys
from pathlib import Path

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


def python_with(package, variable):
    if not os.environ.get(variable):
        sys.exit(f"Set {variable} to the Python of an environment with {package}.")
    return os.environ[variable]


def run(command):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr[-2000:])
