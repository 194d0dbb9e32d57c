"""From an ONNX classifier to int8, beside onnx2tf: time, ops that map, and answers kept.

python -m benchmarks.from_onnx MODEL.onnx... --onnx2tf PROGRAM... [--seeds N] [--methods NAME...]

The models are ImageNet classifiers with torch's preprocessing at 224 pixels. Each onnx2tf needs an
environment of its own. All calibrate on 200 unlabelled photos; onnx2tf is handed them decoded.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import onnx

import edgeopt
from benchmarks import classifiers
from benchmarks.classifiers import MEAN, STD, answers


def with_edgeopt(method, model, seed, work):
    return classifiers.rewrite(method, model, seed, work), classifiers.REWRITTEN


def with_onnx2tf(program, model, seed, work):
    draw = classifiers.drawn(seed).astype(np.float32) / 255
    np.save(work / "draw.npy", draw)
    # Version 1 would download a file of this name, to try its float model on.
    np.save(work / "calibration_image_sample_data_20x128x128x3_float32.npy", draw[:20, :128, :128])
    name = onnx.load(model).graph.input[0].name
    scaling = [str(each.reshape(1, 1, 1, 3).tolist()) for each in (MEAN, STD)]
    flags = ["-ois", f"{name}:1,3,224,224", "-n", "-oiqt", "-cind", name, "draw.npy", *scaling]
    flags += ["-rtpo", "Erf"]  # or else its file needs TensorFlow's own kernel to run
    # It overwrites the model with a simplified one.
    (work / model.name).write_bytes(model.read_bytes())
    return [program, "-i", model.name, "-o", work, *flags], "*_full_integer_quant.tflite"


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
    parser.add_argument("--onnx2tf", nargs="*", default=[])
    parser.add_argument("--methods", nargs="*", default=["minmax", "tuned"])
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    tools = [(with_edgeopt, each) for each in args.methods]
    tools += [(with_onnx2tf, each) for each in args.onnx2tf]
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
