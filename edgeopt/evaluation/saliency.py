"""Which parts of an image a model's answer rests on, before and after a rewrite.

Gradients would show only a float model. This hides random parts of the image instead, as RISE
(Petsiuk et al., 2018) does, so it sees the written int8 file itself, and any kind of output.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from edgeopt.data.dataset import Dataset
from edgeopt.data.resizing import resizer
from edgeopt.data.steps import stretched
from edgeopt.ir.graph import Graph
from edgeopt.ir.node import Array
from edgeopt.progress import track
from edgeopt.runtime.litert import Runner, in_parallel

GRID = 7
MASKS = 256
_HIDDEN_SHARE = 0.35


@dataclass(frozen=True)
class Saliency:
    name: str
    image: Array  # (height, width, channels), from 0 to 1
    before: Array  # (GRID, GRID), from 0 to 1
    after: Array
    correlation: float | None  # None where hiding parts changes nothing


def saliency_maps(
    original: Graph, data: Dataset, written: bytes, data_in_file: Dataset, count: int, seed: int
) -> list[Saliency]:
    """Both models see the same masks, so what differs between two maps is the models' doing."""
    hidden = np.random.default_rng(seed).random((MASKS, GRID, GRID, 1)) < _HIDDEN_SHARE
    models = (Runner(original), data), (Runner(written), data_in_file)
    number = next(n for n, layout in enumerate(data.layouts) if layout)
    maps = []
    for position in track(_varied(data, count), "Mapping saliency"):
        before, after = (_map(*model, position, number, hidden) for model in models)
        alike = np.corrcoef(before.flat, after.flat)[0, 1] if before.any() and after.any() else None
        maps.append(Saliency(data.name(position), data.picture(position), before, after, alike))
    return maps


def _varied(data: Dataset, count: int) -> list[int]:
    """One of each class first."""
    firsts = [] if data.labels is None else np.unique(data.labels, return_index=True)[1].tolist()
    return list(dict.fromkeys([*firsts, *range(min(count, len(data)))]))[:count]


def _map(runner: Runner, data: Dataset, position: int, number: int, hidden: Array) -> Array:
    """Each cell's share in how far the outputs move, by least squares over the masks."""
    sample, layout = data[position], data.layouts[number]
    assert layout
    image, whole = layout.to_image(sample[number]), runner(*sample)
    to_grey = image.mean(axis=(0, 1)) - image

    def change(index: int) -> float:
        cover = resizer("bilinear")(hidden[index].astype(np.float32), image.shape[:2])
        covered = layout.to_tensor(image + cover * to_grey)
        outputs = runner(*sample[:number], covered, *sample[number + 1 :])
        pairs = zip(outputs, whole)
        return sum(np.abs(a.astype(float) - b).sum() / (np.abs(b).sum() or 1) for a, b in pairs)

    changes = np.nan_to_num(np.fromiter(in_parallel(change, MASKS), float))
    cells = hidden.reshape(MASKS, -1)
    shares = np.linalg.lstsq(cells - cells.mean(axis=0), changes - changes.mean())[0]
    return stretched(np.maximum(shares, 0)).reshape(GRID, GRID)
