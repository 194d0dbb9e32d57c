from functools import partial
from math import inf

import numpy as np

from edgeopt.ir.builder import Builder
from edgeopt.ir.graph import Graph
from edgeopt.ir.node import Node, Quant, Value
from edgeopt.ir.operands import constant_like
from edgeopt.ir.ops.names import Op
from edgeopt.ir.ops.reductions import axes
from edgeopt.ir.ops.spatial import is_global
from edgeopt.ir.rewrite import apply_rules, rule
from edgeopt.passes.base import Context, exact
from edgeopt.passes.exact.requirements import require_float, require_float_or_8_bit

_WIDEST_POOL = 8  # a larger map is pooled twice


@exact("stage-mean")
def stage_mean(graph: Graph, context: Context) -> Graph:
    """Pool a large map before taking its mean, which the compiler otherwise fails on.

        MEAN(256x256)      becomes      AVERAGE_POOL_2D(4x4) -> MEAN(64x64)

    A side that no small window divides is padded with zeros, and the result scaled to match. A
    mean over channels that are not a multiple of 4 becomes a 1x1 convolution.
    """
    limit = context.target.max_mean_pixels or inf
    over_pixels = rule((Op.MEAN, Op.AVERAGE_POOL_2D))(partial(_over_pixels, limit))
    return apply_rules(graph, over_pixels, _over_channels)


def _over_pixels(limit: float, b: Builder, node: Node) -> Value | None:
    x, y = node.input, node.output
    if not _averages_the_map(node) or _pixels(x) <= limit:
        return None
    require_float_or_8_bit(node)
    growth = 1.0
    while (pixels := _pixels(x)) > limit:
        sides = x.shape[1:3]
        windows = [_window(side, pixels / limit) for side in sides]
        if any(missing := [-side % window for side, window in zip(sides, windows)]):
            x = b.pad(x, [(0, 0), (0, missing[0]), (0, missing[1]), (0, 0)])
            growth *= _pixels(x) / pixels
        x = b.pool(Op.AVERAGE_POOL_2D, x, windows)
    quant = y.quant and Quant.of(y.quant.scale[0] / growth, y.quant.zero_point)
    mean = b.op(Op.MEAN, x, b.ints([1, 2]), keep_dims=y.rank == 4, quant=quant)
    return mean if growth == 1 else b.mul(mean, constant_like(b, mean, growth), quant=y.quant)


def _averages_the_map(node: Node) -> bool:
    if node.input.rank != 4 or not node.only_input_varies or node.activation != "NONE":
        return False
    return axes(node) == (1, 2) if node.op == Op.MEAN else is_global(node)


def _pixels(x: Value) -> int:
    return x.shape[1] * x.shape[2]


def _window(side: int, excess: float) -> int:
    """No wider than needed: pools round to the input's steps, and the mean averages that out."""
    wanted = min(int(np.ceil(np.sqrt(excess))), _WIDEST_POOL, side)
    dividing = [window for window in range(2, _WIDEST_POOL + 1) if side % window == 0]
    return next((window for window in dividing if window >= wanted), max(dividing, default=wanted))


@rule(Op.MEAN)
def _over_channels(b: Builder, node: Node) -> Value | None:
    x = node.input
    if x.rank != 4 or not node.only_input_varies or axes(node) != (3,) or x.channels % 4 == 0:
        return None
    require_float(node)
    return b.reshaped(b.conv(x, np.full((1, 1, 1, x.channels), 1 / x.channels)), node.output.shape)
