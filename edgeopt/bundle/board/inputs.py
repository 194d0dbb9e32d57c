"""From a file, a Pillow image or an array to what one of the model's inputs takes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from edgeopt.data.images import in_own_range, open_image, picture_of
from edgeopt.data.layout import IMAGE_CHANNELS, Layout, as_numbers, holds_several, squeezed
from edgeopt.data.placement import Placement
from edgeopt.data.source import Picture
from edgeopt.data.steps import Fitting, rounded, with_channels
from edgeopt.errors import DataError
from edgeopt.ir.node import Array, Shape


@dataclass(frozen=True)
class ImageInput:
    """It takes a path, a Pillow image, or an array of (height, width, channels)."""

    name: str
    fitting: Fitting
    feed: Callable[[Array], Array]
    draft: int | None

    def prepared(self, frame: Any) -> tuple[Array, Placement]:
        frame = open_image(frame, self.draft) if isinstance(frame, (str, Path)) else frame
        pixels, (part, place) = self.fitting.fit(self._picture(frame))
        if "size" in getattr(frame, "info", ()):
            part = part.scaled_to(frame.info["size"][::-1])
        return self.feed(pixels), (part, place)

    def is_batch(self, array: Array) -> bool:
        return array.ndim > 3 or (array.ndim == 3 and array.shape[2] not in IMAGE_CHANNELS)

    def shown(self, frame: Any) -> Array:
        frame = open_image(frame) if isinstance(frame, (str, Path)) else frame
        return _in_colour(self.fitting.levelled(self._picture(frame), self.fitting.channels))

    def _picture(self, frame: Any) -> Picture:
        if isinstance(frame, Image.Image):
            return picture_of(frame, self.fitting.channels)
        if isinstance(frame, Picture):
            return Picture(np.atleast_3d(frame.values), frame.black, frame.white)
        values = np.atleast_3d(frame)
        if values.ndim == 3 and values.dtype in (np.uint8, np.uint16):
            return Picture(values, 0, np.iinfo(values.dtype).max)
        if values.ndim == 3 and self.fitting.levels:
            return in_own_range(values)
        raise DataError(f"it is {values.dtype} of {values.shape}, not an image of uint8 or uint16")


@dataclass(frozen=True)
class NumberInput:
    """It takes an array as the original model took it."""

    name: str
    shape: Shape
    arrange: Callable[[Array], Array] | None = None

    def prepared(self, values: Any) -> tuple[Array, None]:
        if isinstance(values, (str, Path, Image.Image)):
            raise DataError(f"the model takes an array of {self.shape}, prepared as in training")
        values = np.asarray(values)
        return as_numbers(self.arrange(values) if self.arrange else values, self.shape), None

    def is_batch(self, array: Array) -> bool:
        return array.ndim > 4 if self.arrange else holds_several(array, self.shape, None)


@dataclass(frozen=True)
class TensorInput:
    """It takes an array as the original model took it; or pixels, if there is an `image`."""

    name: str
    layout: Layout
    whole: Placement
    arrange: Callable[[Array], Array]  # from the original's axes to the file's
    shape: Shape  # the original's, if it took a clip
    image: ImageInput | None = None
    to_pixels: Callable[[Array], Array] | None = None  # undoes the original's scaling

    def prepared(self, given: Any) -> tuple[Array, Placement]:
        layout, image, given = self.layout, self.image, self._arranged(given)
        if image and not self._is_numbers(given):
            fed, placement = image.prepared(given)
            return layout.to_tensor(fed), placement
        values = NumberInput(self.name, layout.shape).prepared(given)[0]
        if image and self.to_pixels:
            values = layout.to_tensor(image.feed(self.to_pixels(layout.to_image(values))))
        return values, self.whole

    def is_batch(self, array: Array) -> bool:
        return holds_several(array, self.shape, self.layout)

    def shown(self, given: Any) -> Array:
        given = self._arranged(given)
        if self.image and not self._is_numbers(given):
            return self.image.shown(given)
        values = self.layout.to_image(given)
        return _in_colour(255 * (values - values.min()) / (np.ptp(values) or 1))

    def _arranged(self, given: Any) -> Any:
        if not isinstance(given, np.ndarray):
            return given
        given = self.arrange(given)
        is_tensor = squeezed(given.shape) == squeezed(self.layout.shape)
        return self.layout.to_image(given) if is_tensor and not self._is_numbers(given) else given

    def _is_numbers(self, given: Any) -> bool:
        return not self.image or (isinstance(given, np.ndarray) and given.dtype.kind == "f")


def _in_colour(pixels: Array) -> Array:
    return rounded(with_channels(pixels if pixels.shape[2] in (3, 4) else pixels[..., :1], 3))
