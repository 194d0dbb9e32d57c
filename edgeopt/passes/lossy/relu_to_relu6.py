from edgeopt.ir.graph import Graph
from edgeopt.ir.node import Node
from edgeopt.ir.ops.names import Op
from edgeopt.passes.base import Context, lossy
from edgeopt.passes.lossy.activations import capped, find_activations
from edgeopt.passes.lossy.matches import Layers, chosen, hidden_part
from edgeopt.passes.recovery.folding import folded_for_fitting


@lossy("relu-to-relu6", reconstructs=True)
def relu_to_relu6(graph: Graph, context: Context, layers: Layers = None) -> Graph:
    """Bound each hidden ReLU at 6, so that no outlier stretches its int8 range.

        CONV(w, b) -> RELU -> CONV(v)      becomes      CONV(w * s, b * s) -> RELU6 -> CONV(v / s)

    The scale s brings each channel's largest value on the data down to 6.
    """
    if not _relus(graph, layers):
        return graph
    graph = folded_for_fitting(graph, context)
    return capped(graph, _relus(graph, layers), context)


def _relus(graph: Graph, layers: Layers) -> list[Node]:
    """Not those at an output, whose range has a meaning, nor those inside a mish or the like."""
    subgraphs = [each for each in find_activations(graph) if each.ops - {Op.RELU, Op.MUL, Op.ADD}]
    inner = {node for each in subgraphs for node in each.nodes}
    relus = [node for node in hidden_part(graph).nodes if node.op == Op.RELU and node not in inner]
    return chosen(relus, layers, lambda node: [node])
