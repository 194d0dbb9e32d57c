from edgeopt.ir.builder import Builder
from edgeopt.ir.node import ACTIVATION, Node, Value
from edgeopt.ir.operands import is_real
from edgeopt.ir.ops.names import CONVS, Op
from edgeopt.ir.pattern import P
from edgeopt.ir.rewrite import rule
from edgeopt.passes.base import exact

FUSING = frozenset({*CONVS, Op.FULLY_CONNECTED, Op.ADD, Op.SUB, Op.MUL})


@exact("fuse-activations")
@rule(P((Op.RELU, Op.RELU6, Op.RELU_N1_TO_1), P(FUSING, name="before")))
def fuse_activations(b: Builder, node: Node, before: Node) -> Value | None:
    """Fuse a ReLU into the op before it, so that int8 spends no steps on what is clipped.

        CONV_2D -> RELU6      becomes      CONV_2D(RELU6)

    Pools, concatenations and transposed convolutions never take one.
    """
    return b.like(before, **{ACTIVATION: str(node.op)}) if is_real(node) else None
