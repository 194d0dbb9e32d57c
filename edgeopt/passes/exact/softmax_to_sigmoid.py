import numpy as np

from edgeopt.ir.node import Node, Value
from edgeopt.ir.operands import bias_of, has_real_weights, with_parameters
from edgeopt.ir.ops.names import Op
from edgeopt.ir.rewrite import Editor, require, rule
from edgeopt.passes.base import exact
from edgeopt.passes.exact.requirements import require_float


@exact("softmax-to-sigmoid")
@rule(Op.SOFTMAX)
def softmax_to_sigmoid(b: Editor, node: Node) -> Value | None:
    """Write a softmax over two classes at each pixel as a sigmoid of their differences.

        CONV_2D(a, b) -> SOFTMAX      becomes      CONV_2D(a - b, b - a) -> LOGISTIC

    The Edge TPU's softmax is documented for one row only. More classes have no such form.
    """
    x, beta = node.input, node.attrs["beta"]
    if x.rank != 4 or x.size == x.channels:
        return None
    require(x.channels == 2, f"it has {x.channels} classes, and only two have such a form")
    require_float(node)
    layer = b.producer(x)
    if layer and b.uses(x) == 1 and _mixes_all_channels(b, layer):
        weights, bias = (beta * (v - v[::-1]) for v in (layer.weights.array, bias_of(layer)))
        return b.op(Op.LOGISTIC, with_parameters(b, layer, weights, bias))
    differences = beta * np.array([[1, -1], [-1, 1]])
    return b.op(Op.LOGISTIC, b.conv(x, differences[:, None, None, :]))


def _mixes_all_channels(b: Editor, layer: Node) -> bool:
    if layer.op not in (Op.CONV_2D, Op.TRANSPOSE_CONV) or layer.layer in b.original.source.keep:
        return False
    plain = layer.activation == "NONE" and layer.weights.channels == layer.input.channels
    return plain and has_real_weights(layer)
