import numpy as np

from edgeopt.ir.builder import Builder
from edgeopt.ir.graph import Graph
from edgeopt.ir.node import ACTIVATION, Node, Value
from edgeopt.ir.operands import is_real
from edgeopt.ir.ops.elementwise import CLIPS
from edgeopt.ir.ops.names import Op
from edgeopt.ir.ops.table import OPS, can_infer
from edgeopt.ir.rewrite import apply_rules, rule
from edgeopt.passes.base import Context, exact
from edgeopt.passes.exact.fuse_activations import FUSING

_WITH_ACTIVATION = frozenset(op for op, spec in OPS.items() if ACTIVATION in spec.defaults)


@exact("unfuse-activations")
def unfuse_activations(graph: Graph, context: Context, everywhere: bool = False) -> Graph:
    """Take activations out of pools, concatenations and transposed convolutions.

        TRANSPOSE_CONV(RELU), version 4      becomes      TRANSPOSE_CONV, version 3 -> RELU

    `everywhere` takes them out of every float op. In int8 the activation is dropped where the
    output's range already clips as much.
    """

    @rule(_WITH_ACTIVATION)
    def unfuse(b: Builder, node: Node) -> Value | None:
        if node.activation not in CLIPS or not can_infer(node):
            return None
        if node.op in FUSING and not (everywhere and is_real(node)):
            return None
        bare = b.like(node.without_activation())
        if _saturates(node.output, *CLIPS[node.activation]):
            return bare
        return b.op(Op(node.activation), bare, quant=node.output.quant)

    return apply_rules(graph, unfuse, once=True)


def _saturates(value: Value, low: float, high: float) -> bool:
    if not value.quant:
        return False
    limits = np.iinfo(value.dtype)
    ends = value.quant.quantize(np.array([low, high]), value.dtype)
    return bool(ends[0] == limits.min and ends[1] == limits.max)
