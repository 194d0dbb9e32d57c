"""MAPGI, Cogan and Cogan's preprocessing for endoscopy images, on pixels of 0..255."""

from __future__ import annotations

import math

import numpy as np

from edgeopt.data.placement import Region
from edgeopt.data.resizing import like
from edgeopt.ir.node import Array

TARGET_MEAN = 90
DARK_BORDER = 25  # the method leaves this threshold on a row's mean to its user
GREEN_MARGIN = 40  # how far green stands above red in the scope's position box; tissue is red
SMALLEST_BOX = 0.05  # of the corner that it sits in
MOST_GAMMA_ROUNDS = 20  # an image that is mostly pure black never reaches the target


def enhance(pixels: Array) -> tuple[Array, Region]:
    """MAPGI, with the part of the picture that it keeps."""
    masked = without_green_box(pixels)
    rows, columns = content(masked)
    kept = masked[rows, columns]
    before = luminance(kept)
    after = low_passed(gamma_corrected(before))
    # Adding the same amount to red, green and blue changes Y and leaves U and V.
    enhanced = kept.astype(np.float32)
    enhanced[..., :3] += (after - before)[..., None]
    start = rows.start or 0, columns.start or 0
    return like(pixels, enhanced), Region(pixels.shape[:2], start, kept.shape[:2])


def without_green_box(pixels: Array) -> Array:
    """Black out the box at the bottom left that shows where the endoscope is."""
    if pixels.shape[2] < 3:
        return pixels
    top = pixels.shape[0] // 2
    red, green, blue = np.moveaxis(pixels[top:, : pixels.shape[1] // 2, :3].astype(int), 2, 0)
    is_green = (green > red + GREEN_MARGIN) & (green > blue - GREEN_MARGIN // 2)
    if not is_green.size or is_green.mean() < SMALLEST_BOX:
        return pixels
    # The box has a drawing in it, so blank its whole rectangle and not only the green.
    rows, columns = (_span(n > n.max() / 2) for n in (is_green.sum(1), is_green.sum(0)))
    masked = pixels.copy()
    masked[top:][rows, columns] = 0
    return masked


def content(pixels: Array) -> tuple[slice, slice]:
    """The rows and columns that are left once dark ones are cut from all four sides."""
    light = luminance(pixels)
    return _span(light.mean(axis=1) > DARK_BORDER), _span(light.mean(axis=0) > DARK_BORDER)


def gamma_corrected(light: Array) -> Array:
    for _ in range(MOST_GAMMA_ROUNDS):
        mean = float(light.mean())
        if abs(mean - TARGET_MEAN) <= 1 or not 0 < mean < 255:
            break
        light = 255 * (light / 255) ** (math.log(TARGET_MEAN / 255) / math.log(mean / 255))
    return light


def low_passed(light: Array) -> Array:
    """Convolve with a 3x3 kernel of 0.1 around a centre of 1, divided by its sum."""
    padded = np.pad(light, 1, mode="edge")
    rows = padded[:-2] + padded[1:-1] + padded[2:]
    smooth: Array = (0.1 * (rows[:, :-2] + rows[:, 1:-1] + rows[:, 2:]) + 0.9 * light) / 1.8
    return smooth


def luminance(pixels: Array) -> Array:
    if pixels.shape[2] < 3:
        return pixels[..., 0].astype(np.float32)
    light: Array = pixels[..., :3] @ np.array([0.299, 0.587, 0.114], np.float32)
    return light.clip(0, 255)


def _span(kept: Array) -> slice:
    (indices,) = np.nonzero(kept)
    return slice(indices[0], indices[-1] + 1) if indices.size else slice(None)
