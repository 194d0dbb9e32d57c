from edgeopt.ir.graph import Graph
from edgeopt.ir.indices import with_int32_indices
from edgeopt.passes.base import Context, exact


@exact("narrow-indices")
def narrow_indices(graph: Graph, context: Context) -> Graph:
    """Store pad amounts, axes, sizes and other indices as int32.

        PAD(x, int64 amounts)      becomes      PAD(x, int32 amounts)

    The compiler, and runtimes before 2.14, read int64 amounts as int32, and pad the wrong axes.
    """
    return with_int32_indices(graph)
