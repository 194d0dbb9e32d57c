"""The command line."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from edgeopt.bundle.board.check import check
from edgeopt.bundle.board.model import Bundle, Model
from edgeopt.text import printable


def main(bundle: Bundle) -> int:
    parser = argparse.ArgumentParser(description="Prints a line for each answer, best first.")
    add = parser.add_argument
    add("files", nargs="*", metavar="FILE", help="an image or .npy for each input, or an .npz")
    add("--cpu", action="store_true", help="do not use the device")
    add("--check", action="store_true", help="compare with stored CPU results, and time it")
    if hasattr(bundle.answers, "threshold"):
        add("--threshold", type=float, help=f"the lowest score ({bundle.answers.threshold})")
    if hasattr(bundle.answers, "save"):
        add("--save", type=Path, metavar="FOLDER", help="for pictures of the answers, or numbers")
    parser.set_defaults(threshold=None, save=None)
    options = parser.parse_args()
    if options.check == bool(options.files):
        parser.error("give either files or --check")
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    doing = "check" if options.check else "load the model"
    try:
        if options.check:
            return 0 if check(bundle, options.cpu) else 1
        model, files = Model(bundle, options.cpu), options.files
        while files:
            doing, count = f"use {files[0]}", 1 if _is(files[0], ".npz") else len(bundle.inputs)
            for name, frames in _samples(files[:count], bundle.inputs):
                _answer(model, name, frames, options)
            files = files[count:]
    except Exception as error:  # decoders and interpreters raise every kind
        print(printable(f"Cannot {doing}: {error}"), file=sys.stderr)
        return 1 if options.check else 2
    return 0


def _samples(files: Sequence[str], inputs: Sequence[Any]) -> Iterator[tuple[str, Sequence[Any]]]:
    frames: Any = [np.load(each) if _is(each, ".npy", ".npz") else each for each in files]
    if _is(files[0], ".npz"):  # by the inputs' names, or else in order
        arrays, names = frames[0], [each.name for each in inputs]
        frames = [arrays[name] for name in (names if {*names} <= {*arrays} else arrays)]
    frames = frames[: len(inputs)]
    if isinstance(frames[0], np.ndarray) and inputs[0].is_batch(frames[0]):
        yield from ((f"{files[0]}[{n}]", each) for n, each in enumerate(zip(*frames)))
    else:
        yield files[0], frames


def _answer(model: Model, name: str, frames: Sequence[Any], options: argparse.Namespace) -> None:
    bundle, (outputs, placement) = model.bundle, model.run(frames)
    answer = model.read(outputs, placement, options.threshold)
    lines, others = bundle.answers.lines(answer), bundle.other_outputs
    if not lines:
        print(printable(f"Nothing found in {name}."), file=sys.stderr)
    for fields in lines + (others.lines(others.read(outputs, None, 0)) if others else []):
        print(*map(printable, (name, *fields)), sep="\t")
    if options.save:
        options.save.mkdir(parents=True, exist_ok=True)
        bundle.answers.save(answer, zip(bundle.inputs, frames), options.save / Path(name).name)


def _is(file: str, *suffixes: str) -> bool:
    return file.lower().endswith(suffixes)
