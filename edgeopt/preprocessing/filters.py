"""Which resizing filters the labels might tell from the usual one."""

from __future__ import annotations

import numpy as np

from edgeopt.data.dataset import Dataset
from edgeopt.data.preprocess import Preprocess
from edgeopt.data.source import spread

_OF_LOADERS = ("tensorflow", "nearest", "bicubic")  # those that some loader takes unasked
_SAMPLES = 4
# In pixel levels, as a root mean square. Compressing a JPEG again changes about as much, so such a
# rival is not worth the time that the labels take to try it.
_LEAST_DIFFERENCE = 3.0


def rival_filters(own: Preprocess, data: Dataset, number: int) -> list[Preprocess]:
    """None if a filter was named, or there is nothing to resize or to judge by."""
    if not own.may_choose_filter or data.kind == "unlabelled" or not data.stored_as_pixels[number]:
        return []
    some = data.subset(spread(len(data), _SAMPLES))

    def pixels(feeding: Preprocess) -> np.ndarray:
        return np.array([x[number] for x in some.with_preprocess({number: feeding.unscaled})])

    usual, rivals = pixels(own), map(own.resized_by, _OF_LOADERS)
    return [each for each in rivals if np.mean((pixels(each) - usual) ** 2) > _LEAST_DIFFERENCE**2]
