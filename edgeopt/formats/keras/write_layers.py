"""Ops as Keras layers. A writer returns None where the layer cannot express the node."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from edgeopt.formats.keras.writing import Tensor, Writing
from edgeopt.ir.node import Array, Node
from edgeopt.ir.ops.layout import permutation
from edgeopt.ir.ops.names import CONVS, POOLS, RESHAPES, RESIZES, Op
from edgeopt.ir.ops.reductions import axes
from edgeopt.ir.ops.spatial import dilations, groups, kernel, margins, strides


def _weighted(w: Writing, node: Node, weights: Array, **options: Any) -> dict[str, Any]:
    """A layer's weights and options. A BatchNorm behind it makes a zero bias pointless."""
    bias = node.bias.real.ravel() if node.bias else np.zeros(node.output.channels)
    normalized = [each.op for each in w.graph.consumers(node.output)] == [Op.BATCH_NORM]
    use_bias = bool(bias.any() or not normalized)
    return {"weights": [weights, bias][: 1 + use_bias], "use_bias": use_bias, **options}


def _window(node: Node) -> dict[str, Any]:
    padding = node.attrs["padding"].lower()
    return {"strides": strides(node), "padding": padding, "data_format": "channels_last"}


def _conv(w: Writing, node: Node, **options: Any) -> Tensor:
    if not node.only_input_varies:
        return None
    options |= {"kernel_size": kernel(node), "dilation_rate": dilations(node), **_window(node)}
    if node.op == Op.DEPTHWISE_CONV_2D:
        weights = node.weights.real.reshape(*kernel(node), node.input.channels, -1)
        options["depth_multiplier"] = weights.shape[-1]
        options = _weighted(w, node, weights, **options)
        down, across = strides(node)
        if down == across:
            return w.layer("DepthwiseConv2D", w.x, **options)
        # TensorFlow takes one stride for both, so a pool of one pixel picks the places.
        last: dict[str, Any] = {"data_format": "channels_last"}
        padded = w.helper("ZeroPadding2D", w.x, padding=margins(node), **last)
        options |= {"strides": 1, "padding": "valid"}
        dense = w.helper("DepthwiseConv2D", padded, **options)
        return w.layer("MaxPooling2D", dense, pool_size=1, strides=(down, across), **last)
    options |= {"filters": node.output.channels, "groups": groups(node)}
    weights = node.weights.real.transpose(1, 2, 3, 0)
    return w.layer("Conv2D", w.x, **_weighted(w, node, weights, **options))


def _transpose_conv(w: Writing, node: Node) -> Tensor:
    if not node.only_input_varies:
        return None
    weights = node.weights.real.transpose(1, 2, 0, 3)
    options = _weighted(
        w, node, weights, filters=node.output.channels, kernel_size=kernel(node), **_window(node)
    )
    sides, wanted = np.array(node.input.shape[1:3]), np.array(node.output.shape[1:3])
    spread, is_valid = (sides - 1) * strides(node), options["padding"] == "valid"
    usual = spread + (np.maximum(kernel(node), strides(node)) if is_valid else strides(node))
    if (wanted == usual).all():
        return w.layer("Conv2DTranspose", w.x, **options)
    # Many releases of Keras do not save `output_padding`, so a row of zeros and a crop stand in.
    x = w.x
    if (wanted > usual).any():
        x = w.helper("ZeroPadding2D", x, padding=((0, 1), (0, 1)), data_format="channels_last")
    whole = w.helper("Conv2DTranspose", x, **{**options, "padding": "valid"})
    before = np.maximum(spread + kernel(node) - wanted, 0) // 2
    margins = np.stack([before, np.array(whole.shape[1:3]) - wanted - before], 1).tolist()
    return w.layer("Cropping2D", whole, cropping=margins, data_format="channels_last")


def _dense(w: Writing, node: Node, **options: Any) -> Tensor:
    if not node.only_input_varies:
        return None
    rows = (*node.output.shape[:-1], node.weights.channels)
    x = w.x if node.input.shape == rows else w.reshaped(w.x, rows)
    weights = node.weights.real.T
    return w.layer("Dense", x, **_weighted(w, node, weights, units=weights.shape[1], **options))


def _batch_norm(w: Writing, node: Node) -> Tensor:
    weights = [value.real for value in node.inputs[1:]]
    options = {name: node.attrs[name] for name in ("epsilon", "momentum")}
    return w.layer("BatchNormalization", w.x, weights, **options)


def _dropout(w: Writing, node: Node) -> Tensor:
    shape = node.attrs.get("noise_shape")
    fits = shape and len(shape) == node.input.rank
    return w.layer("Dropout", w.x, rate=node.attrs["rate"], noise_shape=shape if fits else None)


def _pool(w: Writing, node: Node) -> Tensor:
    kind = "MaxPooling2D" if node.op == Op.MAX_POOL_2D else "AveragePooling2D"
    return w.layer(kind, w.x, pool_size=kernel(node), **_window(node))


def _global_pool(w: Writing, node: Node) -> Tensor:
    if node.input.rank != 4 or axes(node) != (1, 2):
        return None
    kind = "GlobalAveragePooling2D" if node.op == Op.MEAN else "GlobalMaxPooling2D"
    return w.layer(kind, w.x, keepdims=bool(node.attrs["keep_dims"]), data_format="channels_last")


def _resize(w: Writing, node: Node) -> Tensor:
    (_, rows, columns, _), (_, height, width, _) = node.input.shape, node.output.shape
    nearest = node.op == Op.RESIZE_NEAREST_NEIGHBOR
    repeats = nearest and height % rows == 0 and width % columns == 0
    if node.attrs["align_corners"] or not (repeats or node.attrs["half_pixel_centers"]):
        return None
    # Not UpSampling2D, which Keras 3 builds from ops that the Edge TPU compiler rejects.
    options: dict[str, Any] = {"data_format": "channels_last"} if w.keras3 else {}
    method = "nearest" if nearest else "bilinear"
    return w.layer("Resizing", w.x, height=height, width=width, interpolation=method, **options)


def _arithmetic(w: Writing, node: Node) -> Tensor:
    if len(node.variables) == 2:
        if any(value.rank != node.output.rank for value in node.inputs) or not w.batched:
            return None
        return w.layer(_MERGES[node.op], [w.operand(value) for value in node.inputs])
    (x,), (constant,) = node.variables, [value for value in node.inputs if value.is_constant]
    if node.op not in (Op.ADD, Op.MUL) or x.shape != node.output.shape or not x.is_float:
        return None
    numbers = constant.real.item() if constant.size == 1 else constant.real.tolist()
    scale, offset = (numbers, 0.0) if node.op == Op.MUL else (1.0, numbers)
    return w.layer("Rescaling", w.operand(x), scale=scale, offset=offset)


def _hard_swish(w: Writing, node: Node) -> Tensor:
    if w.keras3:
        return w.layer("Activation", w.x, activation="hard_silu")
    ramp = w.helper("ReLU", w.helper("Rescaling", w.x, scale=1.0, offset=3.0), max_value=6.0)
    return w.layer("Multiply", [w.x, w.helper("Rescaling", ramp, scale=1 / 6)])


def _prelu(w: Writing, node: Node) -> Tensor:
    x, alpha = node.inputs
    if not alpha.is_constant or x.shape != node.output.shape:
        return None
    slopes = alpha.real.reshape(((1,) * x.rank + alpha.shape)[1 - x.rank :])
    shared = [axis for axis, side in enumerate(slopes.shape, 1) if side == 1]
    return w.layer("PReLU", w.x, [slopes], shared_axes=shared or None)


def _softmax(w: Writing, node: Node) -> Tensor:
    beta = node.attrs["beta"]
    x = w.x if beta == 1 else w.helper("Rescaling", w.x, scale=beta)
    return w.layer("Activation", x, activation="softmax")


def _reshape(w: Writing, node: Node) -> Tensor:
    if not (w.batched and node.input.is_float):
        return w.function("reshape")(w.x, [-1, *node.output.shape[1:]][: node.output.rank])
    return w.layer("Reshape", w.x, target_shape=node.output.shape[1:])


def _transpose(w: Writing, node: Node) -> Tensor:
    first, *rest = permutation(node)
    return None if first else w.layer("Permute", w.x, dims=rest)


def _concatenate(w: Writing, node: Node) -> Tensor:
    if not w.batched or len(node.inputs) < 2:
        return None
    return w.layer("Concatenate", list(map(w.operand, node.inputs)), axis=node.attrs["axis"])


def _pad(w: Writing, node: Node) -> Tensor:
    widths = node.inputs[1].array
    if node.input.rank != 4 or widths[::3].any():
        return None
    return w.layer("ZeroPadding2D", w.x, padding=widths[1:3].tolist(), data_format="channels_last")


def _plain(kind: str, **options: Any) -> Callable[[Writing, Node], Tensor]:
    return lambda w, _: w.layer(kind, w.x, **options)


_MERGES: dict[str, str] = {
    Op.ADD: "Add",
    Op.MAXIMUM: "Maximum",
    Op.MINIMUM: "Minimum",
    Op.MUL: "Multiply",
    Op.SUB: "Subtract",
}

LAYERS: dict[str, Callable[..., Tensor]] = {
    **dict.fromkeys(_MERGES, _arithmetic),
    **dict.fromkeys(RESHAPES, _reshape),
    **dict.fromkeys(RESIZES, _resize),
    **dict.fromkeys(CONVS, _conv),
    **dict.fromkeys(POOLS, _pool),
    **dict.fromkeys((Op.MEAN, Op.REDUCE_MAX), _global_pool),
    Op.BATCH_NORM: _batch_norm,
    Op.CONCATENATION: _concatenate,
    Op.DROPOUT: _dropout,
    Op.ELU: _plain("ELU"),
    Op.EXP: _plain("Activation", activation="exponential"),
    Op.FULLY_CONNECTED: _dense,
    Op.HARD_SWISH: _hard_swish,
    Op.L2_NORMALIZATION: _plain("UnitNormalization"),
    Op.LEAKY_RELU: lambda w, node: w.layer("ReLU", w.x, negative_slope=node.attrs["alpha"]),
    Op.LOGISTIC: _plain("Activation", activation="sigmoid"),
    Op.PAD: _pad,
    Op.PRELU: _prelu,
    Op.RELU: _plain("ReLU"),
    Op.RELU6: _plain("ReLU", max_value=6.0),
    Op.SOFTMAX: _softmax,
    Op.TANH: _plain("Activation", activation="tanh"),
    Op.TRANSPOSE: _transpose,
    Op.TRANSPOSE_CONV: _transpose_conv,
}
