"""A layer as a least-squares problem: matrices of its weights, and of the inputs that they read.

Both have a leading axis of groups, which is 1 for an ordinary layer and the channels for a
depthwise one.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import prod

import numpy as np

from edgeopt.ir.builder import Builder
from edgeopt.ir.graph import Graph
from edgeopt.ir.node import Array, Node, Value
from edgeopt.ir.operands import has_real_weights, with_numbers
from edgeopt.ir.ops.names import Op
from edgeopt.ir.ops.spatial import dilations, groups, kernel, strides
from edgeopt.runtime.litert import Runner
from edgeopt.training.executor import Tensor


def mixes_channels(node: Node) -> bool:
    return has_real_weights(node) and node.op != Op.DEPTHWISE_CONV_2D


def group_count(node: Node) -> int:
    if node.op == Op.DEPTHWISE_CONV_2D:
        return node.input.channels
    return groups(node) if node.op == Op.CONV_2D else 1


def fan_in(node: Node) -> int:
    return node.weights.size // node.output.channels


def as_matrices(node: Node) -> Array:
    """[group, output, input]"""
    weights = node.weights.array
    if node.op == Op.DEPTHWISE_CONV_2D:
        weights = weights.transpose(3, 1, 2, 0)
    return weights.reshape(group_count(node), -1, fan_in(node))


def with_matrices(node: Node, matrices: Array, bias: Array) -> Node:
    if node.op == Op.DEPTHWISE_CONV_2D:
        matrices = matrices.reshape(node.output.channels, -1).T
    return with_numbers(node, np.ascontiguousarray(matrices).reshape(node.weights.shape), bias)


def window_reader(node: Node) -> Callable[[Sequence[Tensor], Array], Array]:
    """From its input and some output pixels, as `gather` takes them, to [group, row, input]."""
    if node.op == Op.FULLY_CONNECTED:
        width = node.weights.channels
        rows = Value("rows", (node.input.size // width, width))
        return lambda chunks, places: gather(chunks, rows, places)[None]
    every = _sources(node)

    def windows(chunks: Sequence[Tensor], places: Array) -> Array:
        sources = every[places].reshape(len(places), -1)
        read = gather(chunks, node.input, sources)
        read[sources.ravel() < 0] = 0
        by_group = read.reshape(places.size, prod(kernel(node)), group_count(node), -1)
        return by_group.transpose(2, 0, 1, 3).reshape(-1, places.size, fan_in(node))

    return windows


def gather(chunks: Sequence[Tensor], value: Value, places: Array) -> Array:
    """[row, channel]: for each sample in the chunks, the pixels in its row of `places`."""
    shape = (-1, value.size // value.channels, value.channels)
    samples = (sample for chunk in chunks for sample in np.asarray(chunk).reshape(shape))
    return np.concatenate([sample[where] for sample, where in zip(samples, places)])


def _sources(node: Node) -> Array:
    """The input pixel under each tap of each output pixel, or -1 for padding.

    It runs such a layer on a map of pixel numbers, so every kind of window comes out right.
    """
    taps = prod(kernel(node))
    x, y = Value("x", (*node.input.shape[:3], 1)), Value("y", (*node.output.shape[:3], taps))
    if taps == 1 and x.shape == y.shape:
        return np.arange(x.size)[:, None]
    picker = np.eye(taps, dtype=np.float32).reshape(taps, *kernel(node), 1)
    b = Builder([x.name])
    window = {"stride": strides(node), "padding": node.attrs["padding"]}
    if node.op == Op.TRANSPOSE_CONV:
        y = b.transpose_conv(x, picker, None, y.shape[1:3], **window)
    else:
        y = b.conv(x, picker, dilation=dilations(node), **window)
    (sources,) = Runner(Graph(tuple(b.nodes), (x,), (y,)))(np.arange(1, x.size + 1))
    return np.asarray(np.rint(sources).astype(int).reshape(-1, taps) - 1)
