"""From the outputs to answers, as values, as lines of text and as files."""

from __future__ import annotations

import runpy
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageColor, ImageDraw

from edgeopt.bundle.board.model import beside
from edgeopt.data.placement import moved_corners, moved_mask
from edgeopt.evaluation.detection.head import BoxHead
from edgeopt.evaluation.heads import Head
from edgeopt.ir.node import Array

Fields = tuple[object, ...]  # of a line
Given = Iterable[tuple[Any, Any]]  # each input, with its frame

_MOST_PRINTED = 4096  # numbers of an output


@dataclass(frozen=True)
class Answer:
    index: int
    name: str
    score: float
    box: tuple[float, ...] = ()  # left, top, right and bottom, in the frame's pixels


@dataclass(frozen=True)
class Classes:
    """Answers, best first. Where the classes exclude each other, the best is always among them."""

    head: Head
    names: Sequence[str]
    threshold: float

    def read(self, outputs: list[Array], placement: Any, threshold: float) -> list[Answer]:
        scores = self.head.probabilities(self.head.rows(outputs[self.head.output]))[:, 0]
        count = max(np.sum(scores > threshold), int(self.head.exclusive))
        best = np.argsort(-scores, kind="stable")[:count].tolist()
        return [Answer(index, self.names[index], float(scores[index])) for index in best]

    def lines(self, answers: list[Answer]) -> list[Fields]:
        return [(each.name, f"{each.score:.3f}") for each in answers]


@dataclass(frozen=True)
class Masks:
    """Each pixel's class, at the frame's size; or a plane for each class, if they may overlap."""

    head: Head
    names: Sequence[str]

    def read(self, outputs: list[Array], placement: Any, threshold: float) -> Array:
        head, (part, place) = self.head, placement
        assert head.layout
        decided = head.decide(head.rows(outputs[head.output]))
        mask = decided.reshape(head.layout.height, head.layout.width, *decided.shape[1:])
        return moved_mask(mask, place, part)

    def lines(self, mask: Array) -> list[Fields]:
        areas = [(self.names[index], int(plane.sum())) for index, plane in self._planes(mask)]
        areas.sort(key=lambda each: -each[1])
        return [(name, f"{area} pixels") for name, area in areas if area]

    def save(self, mask: Array, given: Given, path: Path) -> None:
        pixels = _picture(given).copy()
        for index, plane in self._planes(mask):
            pixels[plane] = (pixels[plane] + np.array(_colour(index))) // 2
        Image.fromarray(pixels).save(f"{path}.png")

    def _planes(self, mask: Array) -> Iterator[tuple[int, Array]]:
        """Without the background."""
        for index in range(self.head.first_scored, len(self.names)):
            yield index, mask == index if self.head.exclusive else mask[..., index]


@dataclass(frozen=True)
class Boxes:
    """Answers with a box each, best first."""

    head: BoxHead
    names: Sequence[str]
    threshold: float

    def read(self, outputs: list[Array], placement: Any, threshold: float) -> list[Answer]:
        rows, (part, place) = self.head.detections(outputs, threshold), placement
        corners = moved_corners(rows[:, :4], place, part) * (part.whole[::-1] * 2)
        return [
            Answer(int(index), self.names[int(index)], score, tuple(box))
            for box, (index, score) in zip(corners.tolist(), rows[:, 4:].tolist())
            if box[0] < box[2] and box[1] < box[3]
        ]

    def lines(self, answers: list[Answer]) -> list[Fields]:
        return [(a.name, f"{a.score:.3f}", *(f"{side:.1f}" for side in a.box)) for a in answers]

    def save(self, answers: list[Answer], given: Given, path: Path) -> None:
        image = Image.fromarray(_picture(given))
        pen = ImageDraw.Draw(image)
        for each in reversed(answers):
            text = f"{ascii(each.name)[1:-1]} {each.score:.2f}"  # the default font has little else
            pen.rectangle(each.box, outline=_colour(each.index), width=2)
            pen.text((each.box[0] + 4, each.box[1] + 2), text, fill=_colour(each.index))
        image.save(f"{path}.png")


@dataclass(frozen=True)
class Numbers:
    """An array for each output, as the original model gave it."""

    outputs: dict[int, str]  # their places and names

    def read(self, outputs: list[Array], placement: Any, threshold: float) -> list[Array]:
        return [outputs[number] for number in self.outputs]

    def lines(self, arrays: list[Array]) -> list[Fields]:
        return [(name, _as_text(array)) for name, array in zip(self.outputs.values(), arrays)]

    def save(self, arrays: list[Array], given: Given, path: Path) -> None:
        np.savez(f"{path}.npz", *arrays)


def users_decoder(outputs: list[Array], file: str, function: str) -> Any:
    return _run_once(file)[function](outputs)


@lru_cache(maxsize=1)
def _run_once(file: str) -> dict[str, Any]:
    return runpy.run_path(str(beside(file)))


def _picture(given: Given) -> Any:
    return next(each.shown(frame) for each, frame in given if hasattr(each, "shown"))


def _as_text(array: Array) -> str:
    if array.size > _MOST_PRINTED:
        return f"{array.shape}, from {array.min():.6g} to {array.max():.6g}"
    return " ".join(f"{number:.6g}" for number in array.flat)


def _colour(index: int) -> Any:
    return ImageColor.getrgb(f"hsl({index * 137 % 360},100%,55%)")  # by the golden angle
