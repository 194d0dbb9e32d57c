"""Light augmentation. The teacher sees the changed image too, so no label can go wrong."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from edgeopt.ir.node import Array
from edgeopt.runtime.litert import Sample
from edgeopt.training.batches import Augment

if TYPE_CHECKING:
    from edgeopt.data.dataset import Dataset

_LARGEST_SHIFT = 0.08  # of a side


def augmentation(data: Dataset, labelled: bool) -> Augment | None:
    """Shifts images, and mirrors them unless true labels are in use: left and right may matter.

    A mask moves with its image. Other targets, such as boxes, cannot, so they rule it out.
    """
    if labelled and data.kind == "values":
        return None

    def augment(sample: Sample, label: Any, rng: np.random.Generator) -> tuple[Sample, Any]:
        shift = rng.uniform(-_LARGEST_SHIFT, _LARGEST_SHIFT, 2)
        mirrored = not labelled and rng.random() < 0.5
        inputs = [
            layout.to_tensor(_moved(layout.to_image(x), shift, mirrored)) if layout else x
            for x, layout in zip(sample, data.layouts)
        ]
        return inputs, _moved(label, shift, mirrored) if np.ndim(label) >= 2 else label

    return augment


def _moved(image: Array, shift: Array, mirrored: bool) -> Array:
    """What leaves on one side is made up on the other by reflection."""
    for axis, share in enumerate(shift):
        side = image.shape[axis]
        places = np.abs(np.arange(side) + round(share * side))
        places = np.minimum(places, 2 * (side - 1) - places)
        image = image.take(places[::-1] if mirrored and axis else places, axis)
    return image
