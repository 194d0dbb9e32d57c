"""Normalization, rescaling, and the layers that act only in training."""

from __future__ import annotations

from typing import Any

import numpy as np

from edgeopt.formats.building.arithmetic import (
    affine,
    over_rms,
    standardized,
    standardized_in_groups,
)
from edgeopt.formats.building.checks import axes_of, numbers, require, whole_numbers
from edgeopt.formats.building.shaping import along
from edgeopt.formats.keras.layout import channel_axis
from edgeopt.formats.keras.rules import Call, reads
from edgeopt.ir.node import Array, Value
from edgeopt.ir.ops.names import Op

_KERAS_EPSILON = 1e-7
_RANDOM_DROPOUT = (
    "The model calls dropout with training=True, and the device draws no random numbers. The "
    "result drops nothing, so repeated runs of it give no estimate of uncertainty."
)


@reads("BatchNormalization", "BatchNormalizationV1", "SyncBatchNormalization", weighted=True)
def batch_norm(
    c: Call,
    x: Value,
    *,
    axis: Any = -1,
    epsilon: float = 1e-3,
    momentum: float = 0.99,
    center: bool = True,
    scale: bool = True,
    trainable: bool = True,
    mode: int = 0,
    renorm: bool = False,
) -> Value:
    axes = axes_of(x, axis)
    require(len(axes) == 1, f"axis={axis}")
    require(mode == 0, f"mode={mode}")
    require(c.reading.version >= (1, 1), "statistics from before Keras 1.1")
    require(not (c.training and trainable), "training=True, which uses each batch's statistics")
    size = x.shape[axes[0]]
    gamma = c.take(size) if scale else np.ones(size)
    beta = c.take(size) if center else np.zeros(size)
    mean, variance = c.take(size), c.take(size)
    if (variance + epsilon <= 0).any():
        raise ValueError("its variance is not positive")
    if renorm:
        c.weights.clear()  # three more averages, which only training reads
    attrs = {"epsilon": float(epsilon), "momentum": float(momentum), "frozen": not trainable}
    parameters = gamma, beta, mean, variance
    return along(c.b, x, axes[0], lambda x: c.b.op(Op.BATCH_NORM, x, *parameters, **attrs))


def _spread(x: Value, axes: list[int], array: Array) -> Array:
    """An array over some of x's axes, shaped to broadcast against x."""
    sides = [side if axis in axes else 1 for axis, side in enumerate(x.shape)]
    return array.reshape(sides[min(axes, default=x.rank) :])


def _parameter(c: Call, x: Value, axes: list[int]) -> Array:
    """Keras reshapes it, and does not transpose it, where the axes are out of order.

    Some releases then store it with its axes sorted.
    """
    as_given, in_order = (tuple(x.shape[axis] for axis in each) for each in (axes, sorted(axes)))
    is_sorted = bool(c.weights) and np.shape(c.weights[0]) == in_order
    return _spread(x, axes, c.take(*(in_order if is_sorted else as_given)))


def _scaled_and_centred(c: Call, y: Value, axes: list[int], scale: bool, center: bool) -> Value:
    if scale:
        y = c.b.mul(y, _parameter(c, y, axes))
    return c.b.add(y, _parameter(c, y, axes)) if center else y


@reads("LayerNormalization", weighted=True)
def layer_norm(
    c: Call,
    x: Value,
    *,
    axis: Any = -1,
    epsilon: float = 1e-3,
    center: bool = True,
    scale: bool = True,
    rms_scaling: bool = False,
) -> Value:
    require(not rms_scaling, "rms_scaling=True")
    axes = axes_of(x, axis)
    return _scaled_and_centred(c, standardized(c.b, x, axes, epsilon), axes, scale, center)


@reads("RMSNormalization", weighted=True)
def rms_norm(c: Call, x: Value, *, axis: Any = -1, epsilon: float = 1e-6) -> Value:
    axes = axes_of(x, sorted(whole_numbers(axis)))
    return _scaled_and_centred(c, over_rms(c.b, x, axes, epsilon), axes, True, False)


@reads("GroupNormalization", weighted=True)
def group_norm(
    c: Call,
    x: Value,
    *,
    groups: int,
    axis: int = -1,
    epsilon: float = 1e-3,
    center: bool = True,
    scale: bool = True,
) -> Value:
    def normalize(x: Value) -> Value:
        y = standardized_in_groups(c.b, x, x.channels if groups == -1 else groups, epsilon)
        return _scaled_and_centred(c, y, [x.rank - 1], scale, center)

    return along(c.b, x, axis, normalize)


@reads("LayerScale", weighted=True)
def layer_scale(c: Call, x: Value, *, init_values: float, projection_dim: int) -> Value:
    """ConvNeXt's own layer."""
    return c.b.mul(x, c.take(projection_dim))


@reads("Normalization", weighted=True)
def normalization(
    c: Call,
    x: Value,
    *,
    axis: Any = -1,
    mean: Any = None,
    variance: Any = None,
    invert: bool = False,
) -> Value:
    axes = sorted(axes_of(x, [] if axis is None else axis))
    if mean is None:
        mean, variance = _parameter(c, x, axes), _parameter(c, x, axes)
        c.take()  # the number of samples seen
    else:
        sides = [x.shape[axis] for axis in axes]
        mean, variance = (
            _spread(x, axes, np.resize(given, sides) if given.size == 1 else given)
            for given in (numbers(mean), numbers(variance))
        )
    deviation = np.maximum(np.sqrt(variance), _KERAS_EPSILON)
    if invert:
        return affine(c.b, x, deviation, mean)
    return affine(c.b, affine(c.b, x, offset=-mean), 1 / deviation)


@reads("Rescaling")
def rescaling(c: Call, x: Value, *, scale: Any, offset: Any = 0.0) -> Value:
    per_channel = np.ndim(scale) == 1 and c.reading.keras3
    require(not per_channel or channel_axis(c, None) == -1, "a channels_first scale")
    return affine(c.b, x, scale, offset)


def tell_of_dropout(c: Call, *rates: Any) -> None:
    if c.training and any(rates) and _RANDOM_DROPOUT not in c.reading.notes:
        c.reading.notes.append(_RANDOM_DROPOUT)


@reads("Dropout", "FixedDropout", "SpatialDropout1D", "SpatialDropout2D", "SpatialDropout3D")
def dropout(
    c: Call, x: Value, *, rate: float, noise_shape: Any = None, data_format: str | None = None
) -> Value:
    """FixedDropout is the `efficientnet` package's name for it."""
    if c.layer.kind.startswith("Spatial"):
        channels = channel_axis(c, data_format) % x.rank
        noise_shape = [None if axis in (0, channels) else 1 for axis in range(x.rank)]
    tell_of_dropout(c, rate)
    attrs: dict[str, Any] = {"rate": float(rate)}
    if noise_shape and len(noise_shape) == x.rank:
        attrs["noise_shape"] = tuple(1 if side == 1 else None for side in noise_shape)
    return c.b.op(Op.DROPOUT, x, **attrs)


@reads("StochasticDepth")
def stochastic_depth(c: Call, x: Value, *, drop_path_rate: float) -> Value:
    """ConvNeXt's own layer."""
    return dropout(c, x, rate=drop_path_rate, noise_shape=[None, *[1] * (x.rank - 1)])


_AUGMENTATIONS = """
    Brightness ColorDegeneration ColorJitter Contrast ElasticTransform Erasing Flip GaussianBlur
    Grayscale Height Hue Invert Perspective Posterization Rotation Saturation Sharpness Shear
    Translation Width Zoom
"""


@reads(
    *(f"Random{kind}" for kind in _AUGMENTATIONS.split()),
    *("AugMix", "CutMix", "MixUp", "RandAugment"),
    *("ActivityRegularization", "AlphaDropout", "GaussianDropout", "GaussianNoise", "Identity"),
    *("tf.identity", "tf.stop_gradient", "ops.StopGradient", "raw.Identity", "raw.StopGradient"),
)
def identity(c: Call, x: Value, **options: Any) -> Value:
    c.weights.clear()  # a random generator's state
    return x
