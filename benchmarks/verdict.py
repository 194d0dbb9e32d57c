"""How often the plain file name is given, against what each file really loses on the test split.

python -m benchmarks.verdict [--models NAME...] [--samples N...] [--seeds N] [--imagenet FOLDER]

Every run is a whole `rewrite`, on samples drawn from the train split. Nothing trains, so a file
that `auto` would go on to mend counts as withheld. Results are kept in --work, so an interrupted
run goes on where it stopped.
"""

import argparse
import hashlib
import json
from functools import cache
from itertools import product
from pathlib import Path

import numpy as np
from PIL import Image

import edgeopt
from benchmarks.reference import MODELS, SHARED, labelled, predictions

BUDGET = 1.0
PHOTOS = SHARED / "data" / "imagenet_sample"
IMAGENET = ("mobilenetv3_small_100", "mobilenetv2_100", "mobilenetv3_large_100", "efficientnet_b0")
WRONG_SCALING = {"0..255": "0..1", "0..1": "-1..1", "-1..1": "0..1", "torch": "-1..1"}
FIT = ("none", "minmax", "few samples")
DAMAGES = (*FIT, "wrong scaling", "unfit data")


@cache
def photos(split):
    """A photo is named for its class, and the classes are in sorted order."""
    classes = sorted(path.stem for path in PHOTOS.glob("*/*.jpg"))
    paths = sorted((PHOTOS / split).glob("*.jpg"))
    pixels = np.stack([Image.open(path).convert("RGB") for path in paths])
    return pixels, np.array([classes.index(path.stem) for path in paths])


class Subject:
    def __init__(self, name, imagenet):
        if model := MODELS.get(name):
            self.path = model.path
            self.scaling = {1: "0..255", 127.5: "-1..1", 255: "0..1"}[model.std]
            self.mean, self.std = model.mean, model.std
            self.train, self.test = (
                labelled(model.split(s), model.side) for s in ("train", "test")
            )
        else:
            self.path, self.scaling = imagenet / f"{name.removeprefix('imagenet_')}.keras", "torch"
            self.mean, self.std = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]]) * 255
            self.train, self.test = photos("train"), photos("test")
        self.model, self._scores = edgeopt.load(self.path), {}

    def lost(self, content):
        if not self._scores:
            self._scores["float"] = self._score(edgeopt.convert(self.model).tflite, False)
        if (key := hashlib.sha256(content).digest()) not in self._scores:
            self._scores[key] = self._score(content, True)
        return self._scores["float"] - self._scores[key]

    def _score(self, content, camera_bytes):
        pixels, truth = self.test
        said = np.stack(list(predictions(content, self, pixels, camera_bytes)))
        if truth.ndim == 1:
            return 100 * float(np.mean(said == truth))
        pairs = ((said == each, truth == each) for each in range(1, truth.max() + 1))
        return 100 * float(np.mean([2 * (a & b).sum() / (a.sum() + b.sum()) for a, b in pairs]))


def run(subject, damage, samples, with_labels, seed):
    rng = np.random.default_rng([seed, samples, with_labels])
    drawn = rng.permutation(len(subject.train[0]))[:samples]
    options = {"quantize": "tuned", "preprocess": subject.scaling, "seed": seed}
    if damage == "minmax":
        options["quantize"] = "minmax"
    elif damage == "few samples":
        options["samples"] = int(rng.choice([2, 4, 8, 16]))
    elif damage == "wrong scaling":
        options["preprocess"] = WRONG_SCALING[subject.scaling]
    elif damage == "unfit data":
        drawn = np.resize(drawn[: rng.choice([1, 3, 10])], samples)  # frames of a few scenes
    pixels, labels = (each[drawn] for each in subject.train)
    if damage == "unfit data":
        pixels = (pixels + rng.integers(-3, 4, pixels.shape, np.int16)).clip(0, 255).astype("uint8")
    result = edgeopt.rewrite(subject.model, (pixels, labels) if with_labels else pixels, **options)
    is_plain = result.verdict in ("passed", "inconclusive")
    return {
        "verdict": result.verdict,
        "plain": is_plain,
        "reason": result.report["reason"],
        "estimate": result.report["accuracy"]["estimate"],
        "lost": subject.lost(result.tflite) if is_plain or damage in FIT else None,
    }


def share(rows):
    return f"{sum(row['plain'] for row in rows)} of {len(rows)}"


def summarize(rows):
    fit = [row for row in rows if row["damage"] in FIT]
    print("| Samples | Labels | Under half | Between | Over twice | Wrong scaling | Unfit data |")
    print("|---" * 7 + "|")
    for key in sorted({(row["samples"], row["labels"]) for row in rows}):
        own = [row for row in rows if (row["samples"], row["labels"]) == key]
        bands = [[], [], []]
        for row in (row for row in own if row["damage"] in FIT):
            lost = round(row["lost"], 6)
            bands[(lost >= BUDGET / 2) + (lost > 2 * BUDGET)].append(row)
        bands += [[row for row in own if row["damage"] == each] for each in DAMAGES[len(FIT) :]]
        print(f"| {key[0]} | {'yes' if key[1] else 'no'} | {' | '.join(map(share, bands))} |")
    print("\n| Model | Files | Mean loss | Mean estimate | Median error |\n" + "|---" * 5 + "|")
    for name in dict.fromkeys(row["model"] for row in fit):
        near = [row for row in fit if row["model"] == name and row["lost"] < 10 * BUDGET]
        if near:
            lost, said = np.array([(row["lost"], row["estimate"]) for row in near]).T
            error = np.median(abs(said - lost))
            print(f"| {name} | {len(near)} | {lost.mean():.2f} | {said.mean():.2f} | {error:.2f} |")
    handed = [row for row in rows if row["plain"]]
    print("\nThe worst file with the plain name:", max(handed, key=lambda row: row["lost"]))


def main():
    names = [*MODELS, *(f"imagenet_{name}" for name in IMAGENET)]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=names, default=names)
    parser.add_argument("--samples", nargs="+", type=int, default=[50, 150, 500])
    parser.add_argument("--damages", nargs="+", choices=DAMAGES, default=DAMAGES)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--imagenet", type=Path, default=Path("build/imagenet"))
    parser.add_argument("--work", type=Path, default=Path("build/verdict"))
    args = parser.parse_args()
    args.work.mkdir(parents=True, exist_ok=True)
    rows = []
    for name in args.models:
        subject = None
        for case in product(args.damages, args.samples, (True, False), range(args.seeds)):
            damage, samples, with_labels, seed = case
            # These fail whatever the file is like, so labels and no labels take turns.
            if damage not in FIT and (names.index(name) + samples // 100 + seed) % 2 == with_labels:
                continue
            if not (kept := args.work / f"{'_'.join(map(str, (name, *case)))}.json").exists():
                subject = subject or Subject(name, args.imagenet)
                row = dict(zip(("model", "damage", "samples", "labels", "seed"), (name, *case)))
                kept.write_text(json.dumps(row | run(subject, *case)))
            rows.append(json.loads(kept.read_text()))
    summarize(rows)


if __name__ == "__main__":
    main()
