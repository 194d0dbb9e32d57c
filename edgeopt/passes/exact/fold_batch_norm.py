import numpy as np

from edgeopt.ir.node import Node, Value
from edgeopt.ir.operands import (
    bias_of,
    has_real_weights,
    scaled_outputs,
    with_parameters,
)
from edgeopt.ir.ops.names import Op
from edgeopt.ir.rewrite import Editor, rule
from edgeopt.passes.base import exact


@exact("fold-batch-norm")
@rule(Op.BATCH_NORM)
def fold_batch_norm(b: Editor, node: Node) -> Value:
    """Fold BatchNorm into the layer before it, or spell it out where there is none.

    CONV_2D(w, b) -> BATCH_NORM      becomes      CONV_2D(w * s, b * s + t)
    x -> BATCH_NORM                  becomes      x -> MUL(s) -> ADD(t)
    """
    x = node.input
    gamma, beta, mean, variance = (value.array.astype(np.float64) for value in node.inputs[1:])
    scale = gamma / np.sqrt(variance + node.attrs["epsilon"])
    shift = beta - mean * scale
    layer = b.producer(x)
    if layer and has_real_weights(layer) and layer.activation == "NONE" and b.uses(x) == 1:
        bias = bias_of(layer) * scale + shift
        return with_parameters(b, layer, scaled_outputs(layer, scale), bias)
    return b.add(b.mul(x, scale), shift)
