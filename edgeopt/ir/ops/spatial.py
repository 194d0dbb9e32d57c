"""Ops with weights or a window: convolutions, dense layers, pools and resizes."""

from __future__ import annotations

from typing import Any, Literal, NamedTuple

import numpy as np

from edgeopt.ir.node import Node, Shape
from edgeopt.ir.ops.names import Op
from edgeopt.ir.ops.spec import UNFUSED, Channels, OpSpec, Scales, is_int8

_WINDOW = {"padding": "SAME", "stride_h": 1, "stride_w": 1, **UNFUSED}
_DILATED = {"dilation_h_factor": 1, "dilation_w_factor": 1, **_WINDOW}
_CORNERS = {"align_corners": False, "half_pixel_centers": False}


def kernel(node: Node) -> Shape:
    if "filter_height" in node.attrs:
        return node.attrs["filter_height"], node.attrs["filter_width"]
    return node.weights.shape[1:3]


def strides(node: Node) -> Shape:
    return node.attrs["stride_h"], node.attrs["stride_w"]


def dilations(node: Node) -> Shape:
    return node.attrs.get("dilation_h_factor", 1), node.attrs.get("dilation_w_factor", 1)


def spread_dilations(node: Node) -> set[int]:
    """The dilations that matter: along an axis with one tap there is nothing to spread."""
    return {rate for rate, taps in zip(dilations(node), kernel(node)) if taps > 1}


def has_constant_first(node: Node) -> bool:
    """Whether it is a dense layer turned round, as converters write `matrix @ x`."""
    return node.op == Op.FULLY_CONNECTED and node.variables == [node.weights]


def groups(node: Node) -> int:
    """Of a CONV_2D."""
    return node.input.channels // node.weights.channels


def repeats_evenly(side: int, size: int) -> bool:
    """Whether a nearest resize without options gives each pixel of an axis equally often.

    A whole factor is not enough. The kernels find a pixel in float32 or in 16-bit fixed point,
    and land on its neighbour at some large factors, the first of which is 41.
    """
    factor, rest = divmod(size, side)
    if rest:
        return False
    places = np.arange(size)
    in_float = np.floor(places.astype(np.float32) * np.float32(side / size))
    in_fixed_point = places * ((side << 16) // size + 1) >> 16
    found = np.minimum([in_float, in_fixed_point], side - 1)
    return bool((found == places // factor).all())


def is_global(pool: Node) -> bool:
    """Whether a pool's one window is the whole map."""
    return kernel(pool) == pool.input.shape[1:3] and pool.output.shape[1:3] == (1, 1)


def margins(node: Node) -> list[tuple[int, int]]:
    """The zeros that a window's own padding puts before and after the rows, and the columns."""
    sides = zip(node.input.shape[1:3], node.output.shape[1:3], kernel(node))
    gaps = (
        max((count - 1) * stride + (size - 1) * dilation + 1 - side, 0)
        for (side, count, size), stride, dilation in zip(sides, strides(node), dilations(node))
    )
    return [(gap // 2, gap - gap // 2) for gap in gaps]


def _windowed(node: Node, channels: int) -> Shape:
    batch, height, width, _ = node.input.shape
    sides = []
    for side, size, stride, dilation in zip(
        (height, width), kernel(node), strides(node), dilations(node)
    ):
        margin = (size - 1) * dilation if node.attrs["padding"] == "VALID" else 0
        if side <= margin:
            raise ValueError(f"a window of {margin + 1} does not fit in a side of {side}")
        sides.append(-(-(side - margin) // stride))
    return batch, *sides, channels


def _require(fits: bool, node: Node) -> None:
    if not fits:
        raise ValueError(f"weights {node.weights.shape} do not suit an input {node.input.shape}")


def _conv_shape(node: Node) -> Shape:
    _require(node.input.channels % node.weights.channels == 0, node)
    return _windowed(node, node.weights.shape[0])


def _depthwise_shape(node: Node) -> Shape:
    _require(node.weights.channels % node.input.channels == 0, node)
    return _windowed(node, node.weights.channels)


def _transpose_conv_shape(node: Node) -> Shape:
    _require(node.weights.channels == node.input.channels, node)
    if (batch := node.inputs[0].ints[0]) != node.input.shape[0]:
        raise ValueError(f"an input {node.input.shape} cannot give a batch of {batch}")
    return *node.inputs[0].ints[:3], node.weights.shape[0]


def _dense_shape(node: Node) -> Shape:
    units, width = node.weights.shape
    _require(node.input.size % width == 0, node)
    if node.attrs["keep_num_dims"]:
        return *node.input.shape[:-1], units
    return node.input.size // width, units


def _resize_shape(node: Node) -> Shape:
    return node.input.shape[0], *node.inputs[1].ints, node.input.channels


def _biased(tf: Any, y: Any, bias: Any) -> Any:
    return y if bias is None else tf.nn.bias_add(y, bias)


def _conv(tf: Any, node: Node, x: Any, weights: Any, bias: Any = None) -> Any:
    def convolve(x: Any, filters: Any) -> Any:
        padding = node.attrs["padding"]
        return tf.nn.conv2d(x, filters, strides(node), padding, dilations=dilations(node))

    filters = tf.transpose(weights, (1, 2, 3, 0))
    if (count := groups(node)) == 1:
        return _biased(tf, convolve(x, filters), bias)
    # TensorFlow cannot differentiate a grouped convolution on a CPU.
    parts = map(convolve, tf.split(x, count, -1), tf.split(filters, count, -1))
    return _biased(tf, tf.concat(list(parts), -1), bias)


def _depthwise(tf: Any, node: Node, x: Any, weights: Any, bias: Any = None) -> Any:
    filters = tf.reshape(weights, (*kernel(node), node.input.channels, -1))
    padding, (down, across) = node.attrs["padding"], strides(node)
    if down == across:
        steps = (1, down, across, 1)
        y = tf.nn.depthwise_conv2d(x, filters, steps, padding, dilations=dilations(node))
    else:  # TensorFlow takes one stride for both, so every place is computed and some are kept
        x = tf.pad(x, [(0, 0), *margins(node), (0, 0)])
        y = tf.nn.depthwise_conv2d(x, filters, (1, 1, 1, 1), "VALID", dilations=dilations(node))
        y = y[:, ::down, ::across]
    return _biased(tf, y, bias)


def _transpose_conv(tf: Any, node: Node, _: Any, weights: Any, x: Any, bias: Any = None) -> Any:
    filters = tf.transpose(weights, (1, 2, 0, 3))
    shape = (tf.shape(x)[0], *node.output.shape[1:])
    y = tf.nn.conv2d_transpose(x, filters, shape, strides(node), node.attrs["padding"])
    return _biased(tf, y, bias)


def _dense(tf: Any, node: Node, x: Any, weights: Any, bias: Any = None) -> Any:
    y = tf.matmul(tf.reshape(x, (-1, node.weights.channels)), weights, transpose_b=True)
    return tf.reshape(_biased(tf, y, bias), (-1, *node.output.shape[1:]))


def _pool(op: Op, function: str) -> OpSpec:
    def compute(tf: Any, node: Node, x: Any) -> Any:
        return getattr(tf.nn, function)(x, kernel(node), strides(node), node.attrs["padding"])

    return OpSpec(
        op,
        lambda node: _windowed(node, node.input.channels),
        compute,
        Scales.SHARED,
        Channels.LINEAR,
        options="Pool2DOptions",
        defaults=_WINDOW,
    )


def _resize(op: Op, kind: str) -> OpSpec:
    def compute(tf: Any, node: Node, x: Any, size: Any) -> Any:
        corners = {name: node.attrs[name] for name in _CORNERS}
        return getattr(tf.raw_ops, kind)(images=x, size=size, **corners)

    def version(node: Node) -> int:
        aligned = node.attrs["align_corners"] and op == Op.RESIZE_NEAREST_NEIGHBOR
        return 3 if aligned or node.attrs["half_pixel_centers"] else 2 if is_int8(node) else 1

    return OpSpec(
        op,
        _resize_shape,
        compute,
        Scales.SHARED,
        Channels.LINEAR,
        version,
        f"{kind}Options",
        _CORNERS,
    )


def _conv_version(node: Node) -> int:
    return 6 if groups(node) > 1 else 3 if is_int8(node) else 1


def _depthwise_version(node: Node) -> int:
    return 3 if is_int8(node) else 2 if dilations(node) != (1, 1) else 1


def _transpose_conv_version(node: Node) -> int:
    return 4 if node.activation != "NONE" else 3 if node.bias else 2 if is_int8(node) else 1


def _dense_version(node: Node) -> int:
    if len(node.inputs) == 2:
        return 6
    return 5 if node.attrs["keep_num_dims"] else 4 if is_int8(node) else 1


SPECS = [
    OpSpec(
        Op.CONV_2D,
        _conv_shape,
        _conv,
        channels=Channels.MIX,
        version=_conv_version,
        options="Conv2DOptions",
        defaults=_DILATED,
        weight_axis=0,
    ),
    OpSpec(
        Op.DEPTHWISE_CONV_2D,
        _depthwise_shape,
        _depthwise,
        channels=Channels.DEPTHWISE,
        version=_depthwise_version,
        options="DepthwiseConv2DOptions",
        defaults={"depth_multiplier": 1, **_DILATED},
        weight_axis=3,
    ),
    OpSpec(
        Op.TRANSPOSE_CONV,
        _transpose_conv_shape,
        _transpose_conv,
        channels=Channels.MIX,
        version=_transpose_conv_version,
        options="TransposeConvOptions",
        defaults=_WINDOW,
        weight_axis=0,
    ),
    OpSpec(
        Op.FULLY_CONNECTED,
        _dense_shape,
        _dense,
        channels=Channels.MIX,
        version=_dense_version,
        options="FullyConnectedOptions",
        defaults={"keep_num_dims": False, **UNFUSED},
        weight_axis=0,
    ),
    _pool(Op.AVERAGE_POOL_2D, "avg_pool2d"),
    _pool(Op.MAX_POOL_2D, "max_pool2d"),
    _resize(Op.RESIZE_BILINEAR, "ResizeBilinear"),
    _resize(Op.RESIZE_NEAREST_NEIGHBOR, "ResizeNearestNeighbor"),
]


class Upsampling(NamedTuple):
    factors: tuple[int, ...]
    method: Literal["nearest", "bilinear"]


def upsampling_of(node: Node) -> Upsampling | None:
    """A resize as whole factors from pixel centres, if it is one."""
    factors, rest = np.divmod(node.output.shape[1:3], node.input.shape[1:3])
    if rest.any():
        return None
    if node.input.shape[1:3] == (1, 1):
        return Upsampling(tuple(factors.tolist()), "nearest")
    is_nearest = node.op == Op.RESIZE_NEAREST_NEIGHBOR
    if node.attrs["align_corners"] or not (is_nearest or node.attrs["half_pixel_centers"]):
        return None
    return Upsampling(tuple(factors.tolist()), "nearest" if is_nearest else "bilinear")
