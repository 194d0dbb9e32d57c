import numpy as np

from edgeopt.ir.builder import Builder
from edgeopt.ir.node import ACTIVATION, Node, Value
from edgeopt.ir.operands import is_real, per_channel
from edgeopt.ir.ops.names import Op
from edgeopt.ir.pattern import Const, P
from edgeopt.ir.rewrite import rule
from edgeopt.passes.base import exact


@exact("affine-to-depthwise")
@rule(P(Op.ADD, P(Op.MUL, "x", Const("scale")), Const("shift"), fused=True))
def affine_to_depthwise(
    b: Builder, node: Node, x: Value, scale: Value, shift: Value
) -> Value | None:
    """Write a BatchNorm that had no layer to fold into as one 1x1 depthwise convolution.

        MUL(s) -> ADD(t)      becomes      DEPTHWISE_CONV_2D(weights s, bias t)

    In int8 the constants of a MUL and an ADD each share one scale across all channels, and the
    map is rounded twice. Here each channel has its own scale, and the map is rounded once.
    """
    weights, bias = per_channel(scale, x), per_channel(shift, x)
    if x.rank != 4 or not is_real(node) or weights is None or bias is None or not np.ptp(weights):
        return None
    return b.depthwise(x, weights[None, None, None], bias, **{ACTIVATION: node.activation})
