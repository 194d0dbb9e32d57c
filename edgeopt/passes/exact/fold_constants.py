from edgeopt.ir.builder import Builder
from edgeopt.ir.constants import FOLDABLE, evaluate
from edgeopt.ir.graph import Graph
from edgeopt.ir.node import Node, Value
from edgeopt.ir.ops.names import Op
from edgeopt.ir.ops.table import WEIGHTED
from edgeopt.ir.rewrite import apply_rules, note_decline, rule
from edgeopt.passes.base import Context, exact


@exact("fold-constants")
def fold_constants(graph: Graph, context: Context) -> Graph:
    """Compute once what does not depend on the input, float16 weights included.

    DEQUANTIZE(float16 constant) -> CONV_2D      becomes      CONV_2D(float32 constant)
    """
    graph = apply_rules(graph, _computed)
    for node in graph.nodes:
        if node.op in (*WEIGHTED, Op.PRELU) and not node.only_input_varies:
            note_decline(node.layer, "its weights are computed at run time")
    return graph


@rule(FOLDABLE)
def _computed(b: Builder, node: Node) -> list[Value] | None:
    constants = evaluate(node) or []
    fits = [each.shape for each in constants] == [each.shape for each in node.outputs]
    return constants if constants and fits else None
