"""Running a tool on an ImageNet classifier, and judging its file with no code of edgeopt's.

The classifiers take torch's preprocessing at 224 pixels.
"""

import resource
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from benchmarks.peers import commands
from benchmarks.reference import predictions
from benchmarks.verdict import PHOTOS, photos

MEAN, STD = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)
TORCH = SimpleNamespace(mean=255 * MEAN, std=255 * STD)
REWRITTEN = "*_int8*.tflite"


def drawn(seed):
    return np.random.default_rng(seed).permutation(photos("train")[0])[:200]


def inputs(pixels, model):
    """As the float model takes them: for ONNX, channels first."""
    images = (pixels - TORCH.mean) / TORCH.std
    return np.ascontiguousarray(images.transpose(0, 3, 1, 2)) if model.suffix == ".onnx" else images


def rewrite(method, model, seed, out):
    program = Path(sys.executable).with_name("edgeopt")
    flags = ["--preprocess", "torch", "--quantize", method, "--seed", seed, "--no-compile"]
    return [program, "rewrite", model, "--data", PHOTOS / "train", *flags, "-o", out]


def run(command, folder, pattern):
    """The file that the command leaves in the folder, if any, and its seconds and CPU seconds."""
    options = {"cwd": folder, "env": commands.environment(command), "capture_output": True}
    started = _clocks()
    done = subprocess.run(list(map(str, command)), text=True, **options)
    seconds, cpu_seconds = _clocks() - started
    if not (file := next(folder.glob(pattern), None)):
        print((done.stdout + done.stderr)[-600:], file=sys.stderr)
    return file, seconds, cpu_seconds


def _clocks():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return np.array([time.perf_counter(), usage.ru_utime + usage.ru_stime])


def float_file(model, work):
    """A Keras model goes through TensorFlow's converter."""
    if model.suffix == ".onnx":
        return model
    if not (file := work / f"{model.stem}_float.tflite").exists():
        commands.run(commands.converter(model, file))
    return file


def answers(file, camera_bytes=False):
    """For each test photo, the first class with the highest output."""
    pixels = photos("test")[0]
    if file.suffix != ".onnx":
        return np.array(list(predictions(file.read_bytes(), TORCH, pixels, camera_bytes)))
    import onnxruntime  # only after benchmarks/__init__.py has turned its telemetry off

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    # Round just where the file says. The fused int8 kernels saturate on x86 without VNNI.
    options.add_session_config_entry("session.disable_quant_qdq", "1")
    session = onnxruntime.InferenceSession(file, options)
    name = session.get_inputs()[0].name
    return np.array([session.run(None, {name: x[None]})[0].argmax() for x in inputs(pixels, file)])


def kept_and_lost(said, wanted):
    """The percentage of the float model's answers that are kept, and the points of top-1 lost."""
    truth = photos("test")[1]
    return 100 * np.mean(said == wanted), 100 * (np.mean(wanted == truth) - np.mean(said == truth))
