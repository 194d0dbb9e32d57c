"""The models that are timed, each with its data."""

import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.classifiers import TORCH
from benchmarks.detectors import models as detectors
from benchmarks.peers import commands
from benchmarks.reference import MODELS, read_pixels
from benchmarks.verdict import PHOTOS

UNTRAINED = {"tiny_cnn": 32, "resnet50": 224, "densenet201": 224, "unet_512": 512}
DETECTORS = {"yolov8n": 320, "yolox_nano": 416, "nanodet": 320, "fastestdet": 352}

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


@dataclass(frozen=True)
class Subject:
    path: Path
    side: int
    mean: float | tuple
    std: float | tuple
    train: Path
    test: Path | None = None  # labelled, for `eval`
    preprocess: str | None = None
    max_drop: float | None = None
    decode: str | None = None

    def samples(self):
        """200 inputs for a peer, which is spared reading and decoding them."""
        folder = self.train.parent / "images" / "train" if self.train.is_file() else self.train
        paths = np.random.default_rng(0).permutation(sorted(folder.rglob("*.jpg")))
        modes = [Image.open(path).mode for path in paths[:300]]
        usual = max(set(modes), key=modes.count)  # COCO has a few grey photos
        alike = [path for path, mode in zip(paths, modes) if mode == usual]
        return ((read_pixels(alike[:200], self.side) - self.mean) / self.std).astype(np.float32)


def reference(model):
    splits = model.split("train"), model.split("test")
    return Subject(model.path, model.side, model.mean, model.std, *splits)


def untrained(name, work):
    if not (path := work / f"{name}.keras").exists():
        commands.run([sys.executable, "-c", BUILD, name, UNTRAINED[name], path])
    # No labels: at chance, it would set off a search for a better scaling.
    return Subject(path, UNTRAINED[name], 0, 255, PHOTOS / "train", preprocess="0..1", max_drop=100)


def detector(name):
    model = detectors.MODELS[name]
    decode = model.flags[1] if model.flags else None
    data = detectors.DATA / "data.yaml"
    return Subject(model.path, DETECTORS[name], model.mean, model.std, data, decode=decode)


def subject(name, work):
    """By one of NAMES, or by the path of an ImageNet classifier."""
    if name in MODELS:
        return reference(MODELS[name])
    if name in UNTRAINED:
        return untrained(name, work)
    if name in DETECTORS:
        return detector(name)
    path = Path(name).resolve()
    return Subject(path, 224, TORCH.mean, TORCH.std, PHOTOS / "train", preprocess="torch")


NAMES = [*MODELS, *UNTRAINED, *DETECTORS]
