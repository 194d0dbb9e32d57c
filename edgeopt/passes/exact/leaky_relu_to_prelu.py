import numpy as np

from edgeopt.ir.builder import Builder
from edgeopt.ir.node import Node, Value
from edgeopt.ir.operands import constant_like
from edgeopt.ir.ops.names import Op
from edgeopt.ir.rewrite import require, rule
from edgeopt.passes.base import exact
from edgeopt.passes.exact.requirements import require_float_or_8_bit


@exact("leaky-relu-to-prelu")
@rule((Op.LEAKY_RELU, Op.ABS))
def leaky_relu_to_prelu(b: Builder, node: Node) -> Value:
    """Write LeakyReLU, and ABS, which is one with a slope of -1, as the PReLU that the TPU has.

    LEAKY_RELU(x, a)      becomes      PRELU(x, [a] * channels)
    """
    x = node.input
    require_float_or_8_bit(node)
    require(x.rank, "its input is a single number")
    shape = (*[1] * (x.rank - 2), x.channels)  # as Keras shapes it with shared_axes=[1, 2]
    slope = constant_like(b, x, np.full(shape, node.attrs.get("alpha", -1)))
    return b.op(Op.PRELU, x, slope, quant=node.output.quant)
