"""Whole processes side by side: seconds and peak memory, for edgeopt and its peers.

python -m benchmarks.speed [--models NAME...] [--jobs NAME...] [--repeats N]

Besides the reference models it times untrained ones that nothing was tuned on, and a public file.
It needs GNU time.
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from benchmarks.peers import commands
from benchmarks.reference import MODELS, Model, random_draw

EDGEOPT = Path(sys.executable).with_name("edgeopt")
UNTRAINED = {"tiny_cnn": 32, "resnet50": 224, "densenet201": 224, "unet_512": 512}
PUBLIC = {
    "deeplab_tflite": Model("wild/deeplabv3_metadata.tflite", "blood_cells", 257, 127.5, 127.5)
}

BUILD = """
import sys, keras
from keras import layers
from edgeopt import zoo
name, side, path = sys.argv[1], int(sys.argv[2]), sys.argv[3]
shape = (side, side, 3)
keras.utils.set_random_seed(0)
build = {
    "tiny_cnn": lambda: keras.Sequential([
        keras.Input(shape), layers.Conv2D(16, 3, activation="relu"), layers.MaxPooling2D(),
        layers.Flatten(), layers.Dense(8, activation="softmax")]),
    "resnet50": lambda: keras.applications.ResNet50(weights=None, classes=8),
    "densenet201": lambda: keras.applications.DenseNet201(weights=None, classes=8),
    "unet_512": lambda: zoo.unet(shape, classes=2, filters=8),
}
build[name]().save(path)
"""
API = "import sys, edgeopt; model, data, out = sys.argv[1:]; edgeopt.{}"
QUANTIZE_ALONE = """
import sys, numpy, edgeopt
samples = numpy.load(sys.argv[2])
result = edgeopt.rewrite(sys.argv[1], samples, eval_data=samples[:1], quantize="minmax")
open(sys.argv[3], "wb").write(result.tflite)
"""

JOBS = [
    "converter",
    "minmax",
    "minmax, API",
    "tuned",
    "tuned, API",
    "ai-edge-quantizer",
    "quantize alone",
    "analyze",
    "analyze, API",
    "convert",
    "convert, API",
    "LiteRT",
    "eval",
    "eval, API",
]


def prepared(name, work):
    if name not in UNTRAINED:
        return (MODELS | PUBLIC)[name]
    if not (path := work.resolve() / f"{name}.keras").exists():
        commands.run([sys.executable, "-c", BUILD, name, UNTRAINED[name], path])
    return Model(path, "blood_cells", UNTRAINED[name], 0, 255)


def command(job, name, model, work):
    train, out, scaling = model.split("train"), work / "out", f"mean={model.mean},std={model.std}"
    # The reference models run as users would run them. The others have no accuracy to keep.
    flags = [] if name in MODELS else ["--preprocess", scaling, "--max-drop", 100]
    scaled = "" if name in MODELS else f"preprocess={scaling!r}"
    keywords = scaled and f"{scaled}, max_drop=100"

    def api(call, data=train, out=out):
        return [sys.executable, "-c", API.format(call), model.path, data, out]

    match job:
        case "converter" if name in PUBLIC:
            return None  # it cannot start from a TFLite file
        case "converter":
            return commands.converter(model.path, work / "x.tflite", train, model.mean, model.std)
        case "minmax, API" | "tuned, API":
            return api(
                f"rewrite(model, data, quantize={job.split(',')[0]!r}, {keywords}).save(out)"
            )
        case "analyze, API":
            return api("analyze(model).report")
        case "convert, API":
            return api("convert(model).save(out)", out=work / "x.tflite")
        case "eval, API":
            return api(f"evaluate(model, data, {scaled}).report", model.split("test"))
        case "LiteRT":
            file = model.path if name in PUBLIC else float_file(name, model, work)
            return [sys.executable, "-m", "benchmarks.peers.litert", file, model.split("test")]
        case "ai-edge-quantizer" | "quantize alone" if name in PUBLIC:
            return None  # the peer needs a signature, which this file lacks
        case "ai-edge-quantizer":
            return commands.quantizer(*float_and_samples(name, model, work), work / "x.tflite")
        case "quantize alone":
            inputs = float_and_samples(name, model, work)
            return [sys.executable, "-c", QUANTIZE_ALONE, *inputs, work / "x.tflite"]
        case "analyze":
            return [EDGEOPT, "analyze", model.path]
        case "convert":
            return [EDGEOPT, "convert", model.path, "-o", work / "x.tflite"]
        case "eval":
            return [EDGEOPT, "eval", model.path, "--data", model.split("test"), *flags[:2]]
    return [EDGEOPT, "rewrite", model.path, "--data", train, "--quantize", job, "-o", out, *flags]


def float_file(name, model, work):
    if not (file := work / f"{name}_float.tflite").exists():
        commands.run(commands.converter(model.path, file))
    return file


def float_and_samples(name, model, work):
    samples = (random_draw(model.split("train"), model.side, 0) - model.mean) / model.std
    np.save(work / "samples.npy", samples.astype(np.float32))
    return float_file(name, model, work), work / "samples.npy"


def timed(arguments):
    """Seconds and peak MB. A missed budget exits with 1, and is a finished job all the same."""
    started = time.perf_counter()
    # GNU time starts the job: a child of this process would count this one's memory as its own.
    done = subprocess.run(["time", "-qf", "%M", *map(str, arguments)], capture_output=True)
    seconds = time.perf_counter() - started
    if done.returncode > ("rewrite" in arguments) or b"Traceback" in done.stderr:
        sys.exit(done.stderr.decode())
    return seconds, int(done.stderr.split()[-1]) / 1024


def main():
    names = [*MODELS, *UNTRAINED, *PUBLIC]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=names, default=names)
    parser.add_argument("--jobs", nargs="+", choices=[*JOBS, "auto", "qat"], default=JOBS)
    parser.add_argument("--repeats", type=int, default=1, help="the fastest run counts")
    parser.add_argument("--work", type=Path, default=Path("build/speed"))
    args = parser.parse_args()
    args.work.mkdir(parents=True, exist_ok=True)
    print("--help: {:.2f} s, {:.0f} MB\n".format(*timed([EDGEOPT, "--help"])))
    print("| Model | " + " | ".join(args.jobs) + " |\n|" + "---|" * (len(args.jobs) + 1))
    for name in args.models:
        model, cells = prepared(name, args.work), []
        for job in args.jobs:
            arguments = command(job, name, model, args.work)
            runs = [timed(arguments) for _ in range(args.repeats)] if arguments else []
            cells.append("{:.2f} s, {:.0f} MB".format(*min(runs)) if runs else "")
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
