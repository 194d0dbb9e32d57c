import numpy as np

from edgeopt.ir.builder import Builder
from edgeopt.ir.graph import Graph
from edgeopt.ir.node import Value
from edgeopt.ir.operands import bias_of
from edgeopt.ir.ops.spatial import kernel
from edgeopt.passes.base import Context, lossy
from edgeopt.passes.lossy.convolutions import Matched, is_full, rebuild, window
from edgeopt.passes.lossy.matches import Layers

_FEWEST_INPUTS = 5  # one window for each of an image's channels would be too few


@lossy("full-to-separable", reconstructs=True)
def full_to_separable(graph: Graph, context: Context, layers: Layers = None) -> Graph:
    """Factor a convolution into a separable one, with about an eighth of the parameters.

        CONV(3x3)      becomes      DEPTHWISE(3x3) -> CONV(1x1)

    Each input channel keeps the one window that explains most of its filters.
    """
    return rebuild(graph, context, layers, full_convolutions, _factored)


def full_convolutions(graph: Graph) -> list[Matched]:
    full = filter(is_full, graph.nodes)
    return [[n] for n in full if kernel(n) != (1, 1) and n.input.channels >= _FEWEST_INPUTS]


def _factored(b: Builder, match: Matched) -> Value:
    (node,) = match
    outputs, *_, inputs = node.weights.shape
    by_input = node.weights.array.reshape(outputs, -1, inputs).transpose(2, 0, 1)
    mixing, sizes, windows = np.linalg.svd(by_input, full_matrices=False)
    x = b.depthwise(node.input, windows[:, 0].T.reshape(1, *kernel(node), inputs), **window(node))
    return b.conv(x, (mixing[..., 0] * sizes[:, :1]).T[:, None, None], bias_of(node))
