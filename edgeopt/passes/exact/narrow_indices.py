from edgeopt.ir.graph import Graph
from edgeopt.ir.indices import INDEXED, with_int32_indices
from edgeopt.ir.rewrite import note_decline
from edgeopt.passes.base import Context, exact


@exact("narrow-indices")
def narrow_indices(graph: Graph, context: Context) -> Graph:
    """Store pad amounts, axes, sizes and other indices as int32.

        PAD(x, int64 amounts)      becomes      PAD(x, int32 amounts)

    The compiler, and runtimes before 2.14, read int64 amounts as int32, and pad the wrong axes.
    """
    graph = with_int32_indices(graph)
    for node in graph.nodes:
        if node.op in INDEXED and any(value.dtype == "int64" for value in node.variables):
            note_decline(node.layer, "it gets int64 numbers at run time")
    return graph
