"""Any other head, through a function of the user's."""

from __future__ import annotations

import runpy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from edgeopt.errors import EdgeoptError
from edgeopt.evaluation.detection.boxes import ranked
from edgeopt.evaluation.detection.head import BoxFormat, BoxHead, Decode, Evidence
from edgeopt.ir.node import Array


@dataclass(frozen=True, kw_only=True)
class Custom(BoxHead):
    name, overlap = "your decoder", 0.5

    decode: Decode
    format: BoxFormat

    @classmethod
    def fitting(cls, seen: Evidence) -> Iterator[Self]:
        if not seen.decode:
            return
        images = ([each[None] for each in outputs] for outputs in zip(*seen.outputs))
        corners, scores = zip(*(_decoded(seen.decode, outputs) for outputs in images))
        boxes = np.concatenate(corners)
        for each in BoxFormat.fitting(boxes, seen.frame, spread=False) if len(boxes) else ():
            if each.order == "corners":
                yield cls(classes=scores[0].shape[1], decode=seen.decode, format=each)

    def candidates(self, outputs: Sequence[Array]) -> Array:
        corners, scores = _decoded(self.decode, outputs)
        return ranked(self.format.corners(corners), scores)

    def mark(self, logits: Sequence[Array], unread: Sequence[Array]) -> None:
        for each in unread:
            each[:] = False

    @property
    def details(self) -> str:
        return str(self.format)


@dataclass(frozen=True)
class FileDecoder:
    """One that can go to a board."""

    function: Decode
    name: str
    source: bytes  # of its file

    def __call__(self, outputs: list[Array]) -> Any:
        return self.function(outputs)


def load_decoder(named: str | Decode) -> Decode:
    """The function that FILE.py:FUNCTION names. The file is run."""
    if callable(named):
        return named
    file, _, function = str(named).rpartition(":")
    if not function.isidentifier() or not Path(file).expanduser().is_file():
        raise EdgeoptError(f"--decode takes FILE.py:FUNCTION, and {named!r} names no such file.")
    try:
        found = runpy.run_path(str(Path(file).expanduser())).get(function)
    except Exception as error:
        raise EdgeoptError(f"--decode cannot run {file}: {error!r}") from error
    if not callable(found):
        raise EdgeoptError(f"--decode: {file} has no function named {function}.")
    return FileDecoder(found, function, Path(file).expanduser().read_bytes())


def _decoded(decode: Decode, outputs: Sequence[Array]) -> tuple[Array, Array]:
    wanted = "It takes the list of one image's outputs, and gives boxes (N, 4) and scores (N, C)."
    try:
        given = decode([each.copy() for each in outputs])
        corners, scores = (np.asarray(each, np.float32) for each in given)
    except Exception as error:
        raise EdgeoptError(f"The decoder failed with {error!r}. {wanted}") from error
    scores = scores[:, None] if scores.ndim == 1 else scores
    if scores.ndim != 2 or corners.shape != (len(scores), 4):
        raise EdgeoptError(f"The decoder gave {corners.shape} and {scores.shape}. {wanted}")
    if scores.min(initial=0) < -0.1 or scores.max(initial=0) > 1.1:
        raise EdgeoptError("The decoder gave scores outside 0..1. Apply the sigmoid in it.")
    return corners, scores
