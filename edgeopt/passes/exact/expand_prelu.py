from edgeopt.ir.builder import Builder
from edgeopt.ir.node import Node, Value
from edgeopt.ir.ops.names import Op
from edgeopt.ir.pattern import Const, P
from edgeopt.ir.rewrite import rule
from edgeopt.passes.base import exact
from edgeopt.passes.exact.requirements import require_float


@exact("expand-prelu")
@rule(P(Op.PRELU, "x", Const("slope")))
def expand_prelu(b: Builder, node: Node, x: Value, slope: Value) -> Value | None:
    """Spell out a PReLU with a slope for each pixel, as Keras makes it without `shared_axes`.

    PRELU(x, a)      becomes      RELU(x) + RELU(-x) * -a
    """
    if slope.size == slope.channels:
        return None
    require_float(node)
    below = b.op(Op.RELU, b.mul(x, -1))
    return b.add(b.op(Op.RELU, x), b.mul(below, -slope.array))
