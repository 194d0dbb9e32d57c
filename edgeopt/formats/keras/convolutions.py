"""Convolutions, dense layers and pools."""

from __future__ import annotations

from typing import Any

import numpy as np

from edgeopt.formats.keras.activations import activate
from edgeopt.formats.keras.layout import (
    Function,
    as_pair,
    channel_axis,
    on_image,
    saved_format,
    spatial_axes,
    spatial_rank,
)
from edgeopt.formats.keras.limits import MAX_PIECES
from edgeopt.formats.keras.rules import Call, choose, reads, require, whole_numbers
from edgeopt.ir.node import Array, Value
from edgeopt.ir.ops.names import Op

_PADDINGS = {"valid": "VALID", "VALID": "VALID", "same": "SAME", "SAME": "SAME"}


def _window(
    c: Call, x: Value, size: list[int], strides: Any, padding: str, dilation_rate: Any
) -> tuple[Value, dict[str, Any]]:
    """The input, padded if need be, and the builder's options."""
    stride, dilation = as_pair(c, strides), as_pair(c, dilation_rate)
    if padding == "causal" and spatial_rank(c) == 1:
        x, padding = c.b.pad(x, [[0, 0], [0, 0], [dilation[1] * (size[1] - 1), 0], [0, 0]]), "valid"
    if padding == "same" and c.reading.theano:
        reach = [(side - 1) * rate + 1 for side, rate in zip(size, dilation)]
        if margins := _theano_margins(x, reach, stride, [side // 2 for side in reach]):
            x, padding = c.b.pad(x, [[0, 0], *margins, [0, 0]]), "valid"
    padding = choose("padding", padding, _PADDINGS)
    return x, {"stride": stride, "dilation": dilation, "padding": padding}


def _theano_margins(
    x: Value, reach: list[int], stride: list[int], before: list[int]
) -> list[list[int]] | None:
    """Theano's 'same' puts a fixed margin first. None where TensorFlow's comes to the same."""
    sides = zip(x.shape[1:3], reach, stride)
    totals = [max((side - 1) // step * step + window - side, 0) for side, window, step in sides]
    if before == [total // 2 for total in totals]:
        return None
    return [[first, max(total - first, 0)] for first, total in zip(before, totals)]


def _with_edges(c: Call, x: Value, margins: list[list[int]]) -> Value:
    """Padded with its outermost rows and columns, which changes no window's maximum."""
    for axis, (before, after) in enumerate(margins, 1):
        is_along = np.arange(x.rank) == axis
        first, last = (
            c.b.slice(x, (is_along * at).tolist(), np.where(is_along, 1, x.shape).tolist())
            for at in (0, x.shape[axis] - 1)
        )
        x = c.b.concat([*[first] * before, x, *[last] * after], axis)
    return x


def _kernel(c: Call, size: list[int], inputs: int, outputs: int, data_format: Any = None) -> Array:
    """As [h, w, in, out]."""
    keras1 = c.reading.version < (2,)
    if keras1 and spatial_rank(c) == 1:
        require(c.reading.version >= (1, 1), "a 1D kernel from before Keras 1.1")
        kernel = c.take(size[1], 1, inputs, outputs)
    elif keras1 and channel_axis(c, data_format) == 1:
        kernel = c.take(outputs, inputs, *size).transpose(2, 3, 1, 0)
    else:
        kernel = c.take(*size[-spatial_rank(c) :], inputs, outputs)
    return kernel.reshape(*size, inputs, outputs)


def _by_output(kernel: Array) -> Array:
    return np.ascontiguousarray(np.moveaxis(kernel, -1, 0))


def _by_channel(kernel: Array) -> Array:
    return kernel.reshape(1, *kernel.shape[:2], -1)


def _activated(c: Call, x: Value, data_format: Any, activation: Any, linear: Function) -> Value:
    """The activation goes right after the layer, where it can fuse, unless it has an axis."""
    if "softmax" in str(activation).lower():
        return activate(c, on_image(c, x, data_format, linear), activation)
    return on_image(c, x, data_format, lambda x: activate(c, linear(x), activation))


@reads("Conv1D", "Conv2D", weighted=True)
def convolution(
    c: Call,
    x: Value,
    *,
    filters: int,
    kernel_size: Any,
    strides: Any = 1,
    padding: str = "valid",
    data_format: str | None = None,
    dilation_rate: Any = 1,
    groups: int = 1,
    activation: Any = None,
    use_bias: bool = True,
) -> Value:
    def linear(x: Value) -> Value:
        size = as_pair(c, kernel_size)
        if x.channels % groups or filters % groups:
            raise ValueError(f"its channels do not divide into {groups} groups")
        kernel = _kernel(c, size, x.channels // groups, filters, data_format)
        if c.reading.theano:  # it convolves where others correlate, except in depthwise layers
            kernel = kernel[::-1, ::-1]
        bias = c.bias(use_bias, filters)
        x, window = _window(c, x, size, strides, padding, dilation_rate)
        if groups == x.channels > 1:
            return c.b.depthwise(x, _by_channel(kernel), bias, **window)
        return c.b.conv(x, _by_output(kernel), bias, **window)

    return _activated(c, x, data_format, activation, linear)


@reads("DepthwiseConv1D", "DepthwiseConv2D", "SeparableConv1D", "SeparableConv2D", weighted=True)
def depthwise(
    c: Call,
    x: Value,
    *,
    kernel_size: Any,
    filters: int | None = None,
    strides: Any = 1,
    padding: str = "valid",
    data_format: str | None = None,
    dilation_rate: Any = 1,
    depth_multiplier: int = 1,
    groups: int = 1,
    activation: Any = None,
    use_bias: bool = True,
) -> Value:
    """A separable layer is a depthwise one followed by a 1x1 convolution."""
    require(groups == 1, f"groups={groups}")

    def linear(x: Value) -> Value:
        size, width = as_pair(c, kernel_size), x.channels * depth_multiplier
        kernel = _by_channel(_kernel(c, size, x.channels, depth_multiplier, data_format))
        x, window = _window(c, x, size, strides, padding, dilation_rate)
        if filters is None or c.layer.kind.startswith("Depthwise"):
            return c.b.depthwise(x, kernel, c.bias(use_bias, width), **window)
        pointwise = _by_output(_kernel(c, [1, 1], width, filters, data_format))
        return c.b.conv(c.b.depthwise(x, kernel, **window), pointwise, c.bias(use_bias, filters))

    return _activated(c, x, data_format, activation, linear)


@reads("Conv1DTranspose", "Conv2DTranspose", weighted=True)
def transposed(
    c: Call,
    x: Value,
    *,
    filters: int,
    kernel_size: Any,
    strides: Any = 1,
    padding: str = "valid",
    output_padding: Any = None,
    data_format: str | None = None,
    dilation_rate: Any = 1,
    groups: int = 1,
    activation: Any = None,
    use_bias: bool = True,
) -> Value:
    require(groups == 1, f"groups={groups}")
    require(c.reading.version >= (2,), "a Keras 1 transposed convolution")
    require(not c.reading.theano, "a Theano transposed convolution")
    stride, dilation = as_pair(c, strides), as_pair(c, dilation_rate)
    padding = choose("padding", padding, _PADDINGS)
    require(max(dilation) <= 64, f"dilation_rate={dilation_rate}")

    def linear(x: Value) -> Value:
        dense = _kernel(c, as_pair(c, kernel_size), filters, x.channels)
        reach = (np.array(dense.shape[:2]) - 1) * dilation + 1
        kernel = np.zeros((filters, *reach, x.channels), np.float32)  # TFLite has no dilation here
        kernel[:, :: dilation[0], :: dilation[1]] = dense.transpose(2, 0, 1, 3)
        spread = (np.array(x.shape[1:3]) - 1) * stride
        if output_padding is None:
            size = spread + (stride if padding == "SAME" else np.maximum(reach, stride))
        else:
            extra = [0, *whole_numbers(output_padding, spatial_rank(c))][-2:]
            size = spread + (reach % 2 if padding == "SAME" else reach) + extra
        bias = c.bias(use_bias, filters)
        return c.b.transpose_conv(x, kernel, bias, size.tolist(), stride=stride, padding=padding)

    return _activated(c, x, data_format, activation, linear)


@reads("Dense", weighted=True)
def dense(c: Call, x: Value, *, units: int, activation: Any = None, use_bias: bool = True) -> Value:
    weights = _by_output(c.take(x.channels, units))
    return activate(c, c.b.dense(x, weights, c.bias(use_bias, units)), activation)


@reads("AveragePooling1D", "AveragePooling2D", "MaxPooling1D", "MaxPooling2D")
def pool(
    c: Call,
    x: Value,
    *,
    pool_size: Any,
    strides: Any = None,
    padding: str = "valid",
    data_format: str | None = None,
) -> Value:
    op = Op.MAX_POOL_2D if "max" in c.layer.kind.lower() else Op.AVERAGE_POOL_2D
    size, stride = as_pair(c, pool_size), as_pair(c, strides or pool_size)
    padding = choose("padding", padding, _PADDINGS)

    def pooled(x: Value) -> Value:
        if padding == "SAME" and c.reading.theano:
            before = [side - 2 if side > 2 and side % 2 else side - 1 for side in size]
            if margins := _theano_margins(x, size, stride, before):
                require(max(size) <= MAX_PIECES, f"pool_size={pool_size}")
                # A repeated edge leaves the mean of two as it is, but not that of more.
                require(op == Op.MAX_POOL_2D or max(size) <= 2, "Theano's uneven 'same' averaging")
                return c.b.pool(op, _with_edges(c, x, margins), size, stride)
        return c.b.pool(op, x, size, stride, padding)

    return on_image(c, x, saved_format(c, data_format), pooled)


@reads("ops.AveragePool", "ops.MaxPool")
def pool_op(
    c: Call, x: Value, pool_size: Any, strides: Any, padding: str, data_format: str | None = None
) -> Value:
    return pool(
        c, x, pool_size=pool_size, strides=strides, padding=padding, data_format=data_format
    )


@reads(
    *("tf.nn.avg_pool", "tf.nn.avg_pool2d", "tf.compat.v1.nn.avg_pool", "raw.AvgPool"),
    *("tf.nn.max_pool", "tf.nn.max_pool2d", "tf.compat.v1.nn.max_pool", "raw.MaxPool"),
)
def tf_pool(
    c: Call, x: Value, ksize: Any, strides: Any, padding: str, data_format: str | None = None
) -> Value:
    require(data_format in (None, "NHWC"), f"data_format={data_format!r}")

    def spatial(value: Any) -> list[int]:
        sides = whole_numbers(value)
        require(len(sides) < 4 or sides[::3] == [1, 1], "pooling over channels")
        return sides[1:3] if len(sides) == 4 else sides

    return pool_op(c, x, spatial(ksize), spatial(strides), padding, "NHWC")


@reads(
    "GlobalAveragePooling1D", "GlobalAveragePooling2D", "GlobalMaxPooling1D", "GlobalMaxPooling2D"
)
def global_pool(
    c: Call, x: Value, *, data_format: str | None = None, keepdims: bool = False
) -> Value:
    op = Op.REDUCE_MAX if "Max" in c.layer.kind else Op.MEAN

    def over(x: Value, axes: list[int]) -> Value:
        return c.b.op(op, x, c.b.ints(axes), keep_dims=bool(keepdims))

    if spatial_rank(c) == 1:
        return over(x, spatial_axes(c, x, saved_format(c, data_format)))
    if keepdims:
        return on_image(c, x, data_format, lambda x: over(x, [1, 2]))
    is_first = spatial_axes(c, x, data_format) == [2, 3]
    return over(c.b.transpose(x, [0, 2, 3, 1]) if is_first else x, [1, 2])
