"""The whole job on the packaged model, from files that the other commands can be tried on."""

from __future__ import annotations

import io
import shlex
from pathlib import Path

import numpy as np

from edgeopt.api.rewriting import Rewrite, rewrite
from edgeopt.bundle.files import write_files
from edgeopt.bundle.folder import set_aside
from edgeopt.demo import shapes
from edgeopt.progress import say

_SAMPLES = 1000
_SEEDS = {"calibration.npz": 1, "test.npz": 2}  # training drew its pictures from neither


def run_demo(folder: Path) -> Rewrite:
    data, test, labels, model = write_materials(folder)
    flags = ["--data", data, "--eval-data", test, "--labels", labels, "--saliency", "-o", folder]
    say(shlex.join(map(str, ["edgeopt", "rewrite", model, *flags])))
    result = rewrite(model, data, eval_data=test, labels=labels, saliency=4)
    result.save(folder)
    return result


def write_materials(folder: Path) -> list[Path]:
    files = {name: _pictures(seed) for name, seed in _SEEDS.items()}
    files["labels.txt"] = "".join(f"{name}\n" for name in shapes.CLASSES).encode()
    files["shapes.h5"] = shapes.MODEL.read_bytes()
    present = (name for name in files if (folder / name).is_file())
    others = [name for name in present if (folder / name).read_bytes() != files[name]]
    write_files(folder, files, moves=set_aside(folder, others, ()))
    return [folder / name for name in files]


def _pictures(seed: int) -> bytes:
    images, labels = shapes.draw(_SAMPLES, seed)
    file = io.BytesIO()
    np.savez(file, x=images, y=labels)
    return file.getvalue()
