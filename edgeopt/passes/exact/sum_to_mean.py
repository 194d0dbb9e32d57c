import numpy as np

from edgeopt.ir.builder import Builder
from edgeopt.ir.node import Node, Quant, Value
from edgeopt.ir.operands import constant_like, is_8_bit, is_real
from edgeopt.ir.ops.names import Op
from edgeopt.ir.ops.reductions import axes
from edgeopt.ir.rewrite import rule
from edgeopt.passes.base import exact
from edgeopt.passes.exact.cutting import padded
from edgeopt.targets.edgetpu.chip import WORD


@exact("sum-to-mean")
@rule(Op.SUM)
def sum_to_mean(b: Builder, node: Node) -> Value | None:
    """Write a sum as a mean, which compiled files show and old runtimes compute rightly.

        SUM(49 numbers)      becomes      MEAN -> MUL(49)

    In the runtimes that boards have, an int8 sum at the top of its range wraps round to the bottom.
    Channels that are summed are first padded with zeros to the multiple of 4 that a mean needs.
    """
    x, y = node.input, node.output
    if not node.only_input_varies or not (is_real(node) or is_8_bit(x)) or not x.size:
        return None
    if x.rank - 1 in axes(node) and (missing := -x.channels % WORD):
        x = padded(b, x, np.array([(0, 0)] * (x.rank - 1) + [(0, missing)]))
    count = x.size // y.size
    quant = y.quant and Quant.of(y.quant.scale[0] / count, y.quant.zero_point)
    mean = b.op(Op.MEAN, x, node.inputs[1], keep_dims=node.attrs["keep_dims"], quant=quant)
    return b.mul(mean, constant_like(b, mean, count), quant=y.quant)
