from math import gcd

import numpy as np

from edgeopt.ir.builder import Builder
from edgeopt.ir.node import Node, Value
from edgeopt.ir.ops.names import CONVS
from edgeopt.ir.ops.spatial import dilations, kernel, spread_dilations
from edgeopt.ir.rewrite import rule
from edgeopt.passes.base import exact
from edgeopt.passes.exact.requirements import require_fixed_weights


@exact("equalize-dilation")
@rule(CONVS)
def equalize_dilation(b: Builder, node: Node) -> Value | None:
    """Give both axes one dilation, as the Edge TPU needs, by putting zeros in the kernel.

    CONV_2D(3x3, dilation 2x4)      becomes      CONV_2D(3x5, dilation 2x2)
    """
    if len(spread_dilations(node)) < 2:
        return None
    require_fixed_weights(node)
    weights, sides = node.weights, kernel(node)
    common = gcd(*dilations(node))
    steps = [rate // common for rate in dilations(node)]
    wide = [(side - 1) * step + 1 for side, step in zip(sides, steps)]
    zero = weights.quant.zero_point[0] if weights.quant else 0
    spread = np.full((weights.shape[0], *wide, weights.channels), zero, weights.dtype)
    spread[:, :: steps[0], :: steps[1]] = weights.array
    inputs = node.input, weights.with_data(spread), *node.inputs[2:]
    return b.like(node, *inputs, dilation_h_factor=common, dilation_w_factor=common)
