import numpy as np

from edgeopt.ir.builder import Builder
from edgeopt.ir.node import Node, Value
from edgeopt.ir.operands import constant_like, is_8_bit, is_real
from edgeopt.ir.ops.names import Op
from edgeopt.ir.rewrite import rule
from edgeopt.passes.base import exact


@exact("leaky-relu-to-prelu")
@rule((Op.LEAKY_RELU, Op.ABS))
def leaky_relu_to_prelu(b: Builder, node: Node) -> Value | None:
    """Write LeakyReLU, and ABS, which is one with a slope of -1, as the PReLU that the TPU has.

    LEAKY_RELU(x, a)      becomes      PRELU(x, [a] * channels)
    """
    x = node.input
    if not (is_real(node) or is_8_bit(x)) or x.rank == 0:
        return None
    shape = (*[1] * (x.rank - 2), x.channels)  # as Keras shapes it with shared_axes=[1, 2]
    slope = constant_like(b, x, np.full(shape, node.attrs.get("alpha", -1)))
    return b.op(Op.PRELU, x, slope, quant=node.output.quant)
