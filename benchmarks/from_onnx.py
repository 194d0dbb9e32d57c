"""From an ONNX classifier to int8, beside onnx2tf: time, ops that map, and answers kept.

python -m benchmarks.from_onnx MODEL.onnx... [--seeds N] [--methods NAME...]

The models are ImageNet classifiers with torch's preprocessing at 224 pixels. Set ONNX2TF_PYTHON to
the Python of an environment with onnx2tf, which is handed 200 unlabelled photos decoded.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

import edgeopt
from benchmarks import classifiers
from benchmarks.classifiers import TORCH, answers
from benchmarks.peers import commands


def with_edgeopt(method, model, seed, work):
    return classifiers.rewrite(method, model, seed, work), classifiers.REWRITTEN


def with_onnx2tf(_, model, seed, work):
    samples = (classifiers.drawn(seed) - TORCH.mean) / TORCH.std
    return commands.onnx2tf(model, samples, work), "*_full_integer_quant.tflite"


def measured(make, how, model, seed, wanted):
    """Seconds for the whole process, and the figures of the file, if it gave one."""
    with tempfile.TemporaryDirectory() as folder:
        command, pattern = make(how, model, seed, Path(folder))
        file, seconds, _ = classifiers.run(command, Path(folder), pattern)
        if not file:
            return seconds, None
        said = answers(file, camera_bytes=make is with_edgeopt)
        placed = [op["placement"] == "tpu" for op in edgeopt.analyze(file).report["ops"]]
        return seconds, (sum(placed), len(placed), *classifiers.kept_and_lost(said, wanted))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=lambda text: Path(text).resolve())
    parser.add_argument("--methods", nargs="*", default=["minmax", "tuned"])
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    tools = [(with_edgeopt, each) for each in args.methods]
    tools.append((with_onnx2tf, "onnx2tf"))
    print("| Model | Tool | s | Ops predicted on the TPU | Answers kept | Top-1 lost |")
    print("|---" * 6 + "|")
    for model in args.models:
        with tempfile.TemporaryDirectory() as folder:
            wanted = answers(classifiers.float_file(model, Path(folder)))
        for make, how in tools:
            runs = [measured(make, how, model, seed, wanted) for seed in range(args.seeds)]
            times, figures = zip(*runs)
            cells = "failed | |"
            if all(figures):
                rows = np.array(figures)
                kept, lost = (", ".join(f"{x:.1f}" for x in column) for column in rows.T[2:])
                cells = f"{rows[0, 0]:.0f} of {rows[0, 1]:.0f} | {kept} | {lost}"
            print(f"| {model.name} | {how} | {min(times):.1f} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
