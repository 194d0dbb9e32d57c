import numpy as np

from edgeopt.ir.builder import Builder
from edgeopt.ir.graph import Graph
from edgeopt.ir.node import Value
from edgeopt.ir.operands import bias_of
from edgeopt.ir.ops.spatial import kernel
from edgeopt.passes.base import Context, lossy
from edgeopt.passes.lossy.convolutions import Matched, convolution_ending_at, rebuild, window
from edgeopt.passes.lossy.matches import Layers


@lossy("separable-to-full", reconstructs=True)
def separable_to_full(graph: Graph, context: Context, layers: Layers = None) -> Graph:
    """Merge a separable convolution into a full one, which keeps more of the Edge TPU busy.

        DEPTHWISE(3x3) -> CONV(1x1)      becomes      CONV(3x3)

    The function is the same, but it has several times the parameters.
    """
    return rebuild(graph, context, layers, separables, _merged)


def separables(graph: Graph) -> list[Matched]:
    found = (convolution_ending_at(graph, node) for node in graph.nodes)
    return [match for match in found if len(match) == 2]


def _merged(b: Builder, match: Matched) -> Value:
    depthwise, pointwise = match
    mixing = pointwise.weights.array
    products = mixing * depthwise.weights.array
    weights = products.reshape(len(mixing), *kernel(depthwise), depthwise.input.channels, -1)
    bias = bias_of(pointwise) + np.squeeze(mixing, (1, 2)) @ bias_of(depthwise)
    return b.conv(depthwise.input, weights.sum(axis=-1), bias, **window(depthwise))
