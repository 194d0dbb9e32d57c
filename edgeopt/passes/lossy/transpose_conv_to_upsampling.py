from math import prod

import numpy as np

from edgeopt.ir.builder import Builder
from edgeopt.ir.graph import Graph
from edgeopt.ir.node import Value
from edgeopt.ir.operands import bias_of, has_real_weights
from edgeopt.ir.ops.names import Op
from edgeopt.ir.ops.spatial import strides
from edgeopt.passes.base import Context, lossy
from edgeopt.passes.lossy.convolutions import Matched, rebuild
from edgeopt.passes.lossy.matches import Layers, require_whole


@lossy("transpose-conv-to-upsampling", reconstructs=True)
def transpose_conv_to_upsampling(
    graph: Graph, context: Context, kernel: int = 3, layers: Layers = None
) -> Graph:
    """Replace a transposed convolution, which the compiler may refuse on a large map.

    TRANSPOSE_CONV(stride 2)      becomes      RESIZE_NEAREST(x2) -> CONV(kernel x kernel)
    """
    require_whole("kernel", kernel, 1, 9)

    def upsampled(b: Builder, match: Matched) -> Value:
        (node,) = match
        weights = np.zeros((node.output.channels, kernel, kernel, node.input.channels))
        centre = (kernel - 1) // 2
        weights[:, centre, centre] = node.weights.array.sum(axis=(1, 2)) / prod(strides(node))
        x, size = node.input, node.output.shape[1:3]
        if size != x.shape[1:3]:
            x = b.resize(Op.RESIZE_NEAREST_NEIGHBOR, x, size, half_pixel_centers=True)
        return b.conv(x, weights, bias_of(node))

    return rebuild(graph, context, layers, transposed_convolutions, upsampled)


def transposed_convolutions(graph: Graph) -> list[Matched]:
    return [[n] for n in graph.nodes if n.op == Op.TRANSPOSE_CONV and has_real_weights(n)]
