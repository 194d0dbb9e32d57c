from edgeopt.ir.graph import Graph
from edgeopt.ir.node import Node, Value
from edgeopt.ir.operands import is_real
from edgeopt.ir.ops.names import Op
from edgeopt.ir.ops.table import WEIGHTED
from edgeopt.ir.rewrite import Editor, apply_rules, rule
from edgeopt.passes.base import Context, exact
from edgeopt.passes.exact.arithmetic_to_depthwise import affine


@exact("anchor-activations")
def anchor_activations(graph: Graph, context: Context) -> Graph:
    """Give a ReLU that follows no layer of its own one that changes nothing.

        CONCATENATION -> RELU      becomes      CONCATENATION -> DEPTHWISE_CONV_2D(1) -> RELU

    It is for devices that rectify only on the way out of a layer.
    """
    return apply_rules(graph, _anchor)


@rule((Op.RELU, Op.RELU6, Op.LEAKY_RELU))
def _anchor(b: Editor, node: Node) -> Value | None:
    x, before = node.input, b.producer(node.input)
    anchors = WEIGHTED if node.op == Op.LEAKY_RELU else (*WEIGHTED, Op.ADD, Op.MUL)
    if before and before.op in anchors and before.activation == "NONE" and b.uses(x) == 1:
        return None
    if not is_real(node) or x.rank < 2:
        return None
    on_a_map = x if x.rank == 4 else b.reshape(x, (1, 1, -1, x.channels))
    return b.reshaped(b.like(node, affine(b, on_a_map, 1.0, 0.0)), x.shape)
