"""Where a resize reads along one axis, and with what weights.

Places are counted in float32, as the kernels count them: a nearest pixel hangs on the last bit.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from edgeopt.formats.building.checks import choose, require
from edgeopt.formats.limits import MAX_FOLDED_SIZE
from edgeopt.ir.node import FLOAT, Array
from edgeopt.ir.ops.names import Op
from edgeopt.ir.ops.spatial import repeats_evenly

CROP = "tf_crop_and_resize"

# Where output x lies in the input.
_PLACES: dict[str, Callable[[Array, Sampling], Any]] = {
    "align_corners": lambda x, s: x * (s.side - 1) / max(s.size - 1, 1),
    "asymmetric": lambda x, s: x / s.factor,
    "half_pixel": lambda x, s: (x + 0.5) / s.factor - 0.5,
    "half_pixel_symmetric": lambda x, s: (
        # onnxruntime has the first term in float32, which NumPy 1 keeps only for an array.
        s.side / 2 * (1 - s.size / (np.atleast_1d(s.factor) * s.side))
        + (x.astype(float) + 0.5) / s.factor
        - 0.5
    ).astype(FLOAT),
    "pytorch_half_pixel": lambda x, s: (x + 0.5) / s.factor - 0.5 if s.size > 1 else x,
    "tf_half_pixel_for_nn": lambda x, s: (x + 0.5) / s.factor,
    CROP: lambda x, s: (
        s.start * (s.side - 1) + x * (s.end - s.start) * (s.side - 1) / (s.size - 1)
        if s.size > 1
        else x + (s.start + s.end) / 2 * (s.side - 1)
    ),
}
_TIE = 1e-6  # a place so near the middle lies on it, as onnxruntime has it
_ROUNDINGS: dict[str, Callable[[Array], Any]] = {
    "ceil": np.ceil,
    "floor": np.floor,
    "round_prefer_ceil": lambda x: np.floor(x + 0.5 + _TIE),
    "round_prefer_floor": lambda x: np.ceil(x - 0.5 - _TIE),
}
_RADII = {"nearest": 0, "linear": 1, "cubic": 2}
_FLOAT_ERROR = 3e-7  # of a place, for each pixel of the side


@dataclass(frozen=True)
class Sampling:
    """From a side to a size, by the attributes of ONNX's Resize."""

    side: int
    size: int
    factor: np.float32
    mode: str
    coordinates: str
    rounding: str
    cubic_a: float = -0.75
    excludes_outside: bool = False
    antialias: bool = False
    start: float = 0.0  # of a crop, as a share of the side
    end: float = 1.0

    @cached_property
    def places(self) -> Array:
        require(self.size <= MAX_FOLDED_SIZE, f"a side of {self.size:,}")
        find = choose("coordinate_transformation_mode", self.coordinates, _PLACES)
        places = np.asarray(find(np.arange(self.size, dtype=FLOAT), self), float)
        if not np.isfinite(places).all():
            raise ValueError("it reads from places that are not numbers")
        return places

    @property
    def is_outside(self) -> Array:
        """Where a crop has left the image."""
        return ((self.places < 0) | (self.places > self.side - 1)) & (self.coordinates == CROP)

    @cached_property
    def points(self) -> Array | None:
        """The place of each output, if it blends no more than the two pixels beside that."""
        if not choose("mode", self.mode, _RADII):
            places = choose("nearest_mode", self.rounding, _ROUNDINGS)(self.places)
        elif self.mode == "linear" and self._stretch == 1:
            places = self.places
        else:
            return None
        return np.asarray(np.clip(places, 0, self.side - 1))

    def is_like(
        self, op: Op, align_corners: bool = False, half_pixel_centers: bool = False
    ) -> bool:
        """Whether TFLite's op with these options reads at the same points."""
        if self.points is None:
            return False
        aligned, half = align_corners and self.size > 1, np.float32(0.5 * half_pixel_centers)
        step = np.float32(self.side - aligned) / np.float32(self.size - aligned)
        places = ((np.arange(self.size, dtype=FLOAT) + half) * step).astype(float)
        if op == Op.RESIZE_BILINEAR:
            gap = np.abs(np.clip(places - half, 0, self.side - 1) - self.points)
            return bool(gap.max() <= _FLOAT_ERROR * self.side)
        is_repeat = not (align_corners or half_pixel_centers or self.size % self.side)
        if is_repeat and not repeats_evenly(self.side, self.size):
            return False
        nearest = np.floor(places + 0.5 * align_corners).clip(max=self.side - 1)
        return bool((nearest == self.points).all())

    def matrix(self) -> Array:
        """[outputs, inputs]. A tap past an edge reads the edge."""
        radius = int(np.ceil(max(choose("mode", self.mode, _RADII), 1) / self._stretch))
        require(self.size * max(self.side, radius) <= MAX_FOLDED_SIZE, "sides so large")
        places = (self.places if self.points is None else self.points)[:, None]
        taps = np.floor(places).astype(int) + np.arange(1 - radius, radius + 1)
        weights = self._kernel(np.abs(taps - places) * self._stretch)
        if self.excludes_outside:
            weights *= (taps >= 0) & (taps < self.side)
        matrix = np.zeros((self.size, self.side), FLOAT)
        where = np.arange(self.size)[:, None], taps.clip(0, self.side - 1)
        np.add.at(matrix, where, np.nan_to_num(weights / weights.sum(axis=1, keepdims=True)))
        return matrix

    @property
    def _stretch(self) -> float:
        return min(float(self.factor), 1.0) if self.antialias and self.mode != "nearest" else 1.0

    def _kernel(self, distance: Array) -> Array:
        if self.mode != "cubic":
            return np.asarray(np.maximum(1 - distance, 0))
        near = np.polyval([self.cubic_a + 2, -self.cubic_a - 3, 0, 1], distance)
        far = self.cubic_a * np.polyval([1, -5, 8, -4], distance)
        return np.select([distance <= 1, distance < 2], [near, far])
