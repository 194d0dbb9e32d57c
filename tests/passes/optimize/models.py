from dataclasses import replace

import numpy as np

from edgeopt.ir.ops.names import Op
from edgeopt.targets.target import Capacity
from tests.networks import Net, with_data


def holding(target, size):
    cache = replace(target.cache, capacity=lambda nodes: Capacity(size, size, size))
    return replace(target, cache=cache)


def with_cache(graph, size):
    context = with_data(graph)
    return replace(context, target=holding(context.target, size))


def wide(copies, side=8, pooled=False):
    """Each filter is there several times over."""
    b = Net(side, norm=False)
    x = b.x
    for index in range(3):
        b.layer = f"wide{index}"
        weights = np.repeat(b.weights(128 // copies, 1, 1, x.channels), copies, axis=0)
        x = b.op(Op.RELU, b.conv(x, weights))
    return b.head(x) if pooled else b.graph(b.full("map", x, 16, act=None))
