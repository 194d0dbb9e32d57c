from edgeopt.ir.builder import Builder
from edgeopt.ir.node import ACTIVATION, Node, Value
from edgeopt.ir.operands import constant_like, quant_for
from edgeopt.ir.ops.names import Op
from edgeopt.ir.rewrite import rule
from edgeopt.passes.base import exact
from edgeopt.passes.exact.requirements import require_float_or_8_bit


@exact("expand-hard-swish")
@rule(Op.HARD_SWISH)
def expand_hard_swish(b: Builder, node: Node) -> Value:
    """Spell hard-swish with ops that the Edge TPU has.

        HARD_SWISH(x)      becomes      MUL(x, ADD(x, 3, RELU6) -> MUL(1/6))

    In float, carry-factors then moves the 1/6 into the next weights. Where it stays it costs no
    rounding in int8, since it only relabels the gate's 256 steps.
    """
    x = node.input
    require_float_or_8_bit(node)
    to_six, to_one = (x.quant and quant_for(0, top, x.dtype) for top in (6, 1))
    gate = b.add(x, constant_like(b, x, 3), quant=to_six, **{ACTIVATION: "RELU6"})
    gate = b.mul(gate, constant_like(b, x, 1 / 6), quant=to_one)
    return b.mul(x, gate, quant=node.output.quant)
