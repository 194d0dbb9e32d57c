"""The bundle in an environment that has only tflite-runtime, NumPy and Pillow.

For each model: its script's score beside the report's, and what --check makes of other kernels and
of damaged weights. Scores are counted here, from what the script prints or gives.

    python benchmarks/board.py --python PYTHON [--python ...] [--out FOLDER] [NAME ...]
"""

import argparse
import contextlib
import hashlib
import io
import json
import re
import runpy
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import flatbuffers
import numpy as np
from ai_edge_litert import interpreter as litert
from ai_edge_litert import schema_py_generated as schema
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

SHARED = Path(__file__).resolve().parents[2] / "shared"
MODELS, DATA = SHARED / "models", SHARED / "data"
CELLS, HEARTS, PHOTOS = DATA / "blood_cells", DATA / "cardiac_mri", DATA / "coco_sample"
SAVE_MASKS = """
import runpy, sys, numpy
model = runpy.run_path(sys.argv[1])["load"](cpu=True)
numpy.savez_compressed(sys.argv[2], *map(model, sys.argv[3:]))
"""


def printed(python, script, *arguments):
    command = [python, "-I", script, "--cpu", *arguments]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    return [line.split("\t") for line in lines]


def accuracy(python, script):
    rows = printed(python, script, *sorted(CELLS.glob("test/*/*.jpg")))
    best = {path: name for path, name, _ in reversed(rows)}
    return 100 * np.mean([Path(path).parent.name == name for path, name in best.items()])


def dice(python, script):
    paths, saved = sorted(HEARTS.glob("test/images/*")), script.with_name("masks.npz")
    subprocess.run([python, "-I", "-c", SAVE_MASKS, script, saved, *paths], check=True)
    said = np.stack(list(np.load(saved).values()))
    truth = np.stack([Image.open(HEARTS / "test" / "masks" / f"{p.stem}.png") for p in paths])
    pairs = ((said == kind, truth == kind) for kind in range(1, truth.max() + 1))
    return np.mean([200 * (a & b).sum() / (a.sum() + b.sum()) for a, b in pairs])


def mean_average_precision(python, script):
    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO(next(PHOTOS.glob("annotations/*.json")))
        images = {Path(each["file_name"]).name: n for n, each in truth.imgs.items()}
        kinds = {each["name"]: n for n, each in truth.cats.items()}
        rows = printed(python, script, "--threshold=0", *sorted(PHOTOS.glob("images/val/*")))
        found = [
            [images[Path(path).name], x, y, right - x, bottom - y, score, kinds[name]]
            for path, name, *numbers in rows
            for score, x, y, right, bottom in [map(float, numbers)]
            if name in kinds
        ]
        judge = COCOeval(truth, truth.loadRes(np.array(found)), "bbox")
        judge.evaluate(), judge.accumulate(), judge.summarize()
    return 100 * judge.stats[0]


def mean_error(python, script):
    rows = printed(python, script, test := script.parent.parent / "test.npz")
    said = np.array([numbers.split() for *_, numbers in rows], float)
    return np.abs(said - np.load(test)["y"]).mean()


def regressor(folder):
    """Random features of 12 numbers, fitted by least squares to two smooth functions of them."""
    import keras

    rng = np.random.default_rng(0)
    x = rng.normal(size=(4500, 12)).astype(np.float32)
    y = np.column_stack([x[:, :4].sum(axis=1), 20 + 3 * np.abs(x[:, 4]) + x[:, 5]])
    first = [rng.normal(0, 0.3, (12, 256)), rng.normal(0, 0.3, 256)]
    features = np.column_stack([np.maximum(x[:4000] @ first[0] + first[1], 0), np.ones(4000)])
    fitted = np.linalg.solve(features.T @ features + 30 * np.eye(257), features.T @ y[:4000])
    layers = [keras.Input((12,)), keras.layers.Dense(256, "relu"), keras.layers.Dense(2)]
    model = keras.Sequential(layers)
    model.set_weights([*first, fitted[:-1], fitted[-1]])
    model.save(folder / "numbers.keras")
    np.savez(folder / "train.npz", x=x[:4000], y=y[:4000])
    np.savez(folder / "test.npz", x=x[4000:], y=y[4000:])
    return split(folder / "numbers.keras", folder, ".npz")


def split(model, data, suffix=""):
    return [model, "--data", data / f"train{suffix}", "--eval-data", data / f"test{suffix}"]


def detector(file):
    return lambda _: [MODELS / "detectors" / file, "--data", PHOTOS / "data.yaml"]


CASES = {
    "classifier": (lambda _: split(MODELS / "blood_mobilenet_v2.h5", CELLS), accuracy),
    "efficientnet": (lambda _: split(MODELS / "blood_efficientnet_b0.keras", CELLS), accuracy),
    "segmenter": (lambda _: split(MODELS / "cardiac_unet.keras", HEARTS), dice),
    "yolov8": (detector("yolov8n_320.tflite"), mean_average_precision),
    "ssd": (detector("ssd_mobilenet_v1_float.tflite"), mean_average_precision),
    "numbers": (regressor, mean_error),
}


def layers_of(model):
    """Of each layer with 8-bit weights: its weights, its bias and its output."""
    (graph,) = model.subgraphs
    for op in graph.operators:
        given = [graph.tensors[n] for n in op.inputs[1:3]]
        if [each.type for each in given] == [schema.TensorType.INT8, schema.TensorType.INT32]:
            arrays = [model.buffers[each.buffer].data for each in given]
            if all(each is not None for each in arrays):
                yield arrays[0].view(np.int8), arrays[1].view(np.int32), given[0]


def erase(weights, bias, tensor, rng):
    weights[: len(weights) // 4] = 0


def flip(weights, bias, tensor, rng):
    weights[rng.choice(len(weights), max(len(weights) // 50, 1), replace=False)] ^= -128


def drop_bias(weights, bias, tensor, rng):
    bias[:] = 0


def one_scale(weights, bias, tensor, rng):
    """As a device would, that knew nothing of a scale for each channel."""
    scales = tensor.quantization.scale
    each = weights.reshape(tensor.shape).swapaxes(tensor.quantization.quantizedDimension, -1)
    each[:] = np.clip(np.rint(each * (scales[0] / scales if scales[1:].size else 1.5)), -127, 127)


DAMAGE = {
    "a quarter of the weights 0": erase,
    "2% of their top bits flipped": flip,
    "no bias": drop_bias,
    "wrong scales": one_scale,
}
PLACES = 0, 0.25, 0.5, 0.75, 1  # of the damaged layer, among all


def damaged(content, damage, place):
    model = schema.ModelT.InitFromPackedBuf(bytearray(content))
    layers = list(layers_of(model))
    damage(*layers[round(place * (len(layers) - 1))], np.random.default_rng(0))
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def check(python, script):
    """The exit status, and the difference as a multiple of the tolerance."""
    done = subprocess.run([python, "-I", script, "--cpu", "--check"], capture_output=True)
    return done.returncode, float(re.search(rb"at (\S+) times", done.stdout)[1])


def check_with(content, python, script):
    """With its checksum made right, so that only its numbers can give it away, as on a device."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(shutil.copytree(script.parent, Path(scratch, "bundle")))
        next(folder.glob("*_int8.tflite")).write_bytes(content)
        stored = dict(np.load(path := next(folder.glob("*_check.npz"))))
        np.savez(path, **{**stored, "sha256": hashlib.sha256(content).hexdigest()})
        return check(python, folder / script.name)


def check_on_reference_kernels(script):
    plain = litert.Interpreter
    kernels = {"experimental_op_resolver_type": litert.OpResolverType.BUILTIN_REF}
    litert.Interpreter = lambda **model: plain(**model | kernels)
    with contextlib.redirect_stdout(io.StringIO()) as told:
        names = runpy.run_path(str(script))
        passed = names["check"](names["this_bundle"](), True)
    litert.Interpreter = plain
    return int(not passed), float(re.search(r"at (\S+) times", told.getvalue())[1])


def versions(python):
    code = "import platform, tflite_runtime as t; print(platform.python_version(), t.__version__)"
    found = subprocess.run([python, "-c", code], capture_output=True, text=True).stdout.split()
    return "Python {}, runtime {}".format(*found)


def measure(name, folder, pythons, flags):
    arguments, score = CASES[name]
    out = folder / name
    if not out.exists():
        command = [sys.executable, "-m", "edgeopt.cli", "rewrite", *arguments(folder), *flags]
        subprocess.run([*command, "-o", out, "--quiet"], check=True, stdout=subprocess.DEVNULL)
    scores = json.loads((out / "report.json").read_text())["accuracy"]["candidate"]
    script, content = next(out.glob("*_run.py")), next(out.glob("*_int8.tflite")).read_bytes()
    print(f"\n{name}: the report says {scores['score'] or scores['mean_absolute_error']:.3f}")
    print(f"  its script has {len(script.read_text().splitlines())} lines")
    verdict = "--check exits {} at {:.2f} times the tolerance".format
    for python in pythons:
        print(
            f"  {versions(python)}: {score(python, script):.3f}; {verdict(*check(python, script))}"
        )
    print(f"  reference kernels: {verdict(*check_on_reference_kernels(script))}")
    for what, damage in DAMAGE.items():
        found = [check_with(damaged(content, damage, at), pythons[0], script) for at in PLACES]
        times = ", ".join(f"{each:.2f}" for _, each in found)
        print(f"  {what}: {sum(status for status, _ in found)} of {len(found)} fail ({times})")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(CASES))
    parser.add_argument("--python", action="append", required=True)
    parser.add_argument("--out", type=Path, help="keeps the bundles, and uses those that are there")
    parser.add_argument("--flags", default="", help="for rewrite")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        (folder := options.out or Path(scratch)).mkdir(exist_ok=True)
        for name in options.names:
            measure(name, folder, options.python, options.flags.split())
