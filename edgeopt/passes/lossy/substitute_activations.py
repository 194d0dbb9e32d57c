from edgeopt.ir.graph import Graph
from edgeopt.ir.ops.names import Op
from edgeopt.passes.base import Context, lossy
from edgeopt.passes.lossy.activations import ActivationSubgraph, find_activations, swap_for_relu6
from edgeopt.passes.lossy.matches import Layers, hidden_part


@lossy("substitute-activations", reconstructs=True)
def substitute_activations(graph: Graph, context: Context, layers: Layers = None) -> Graph:
    """Swap activations that cannot map (GELU, ELU, SELU, mish, softplus) for ReLU6.

        CONV(w, b) -> GELU      becomes      CONV(w * s, b * s + t) -> RELU6

    The scale s and shift t are fitted for each channel on the data. An activation after the last
    layer gives the output its meaning, and stays.
    """
    return swap_for_relu6(graph, context, unmappable, layers)


def unmappable(graph: Graph) -> list[ActivationSubgraph]:
    hidden = hidden_part(graph).values
    return [
        activation
        for activation in find_activations(graph)
        if activation.y.name in hidden
        if activation.ops & {Op.GELU, Op.ELU} or {Op.EXP, Op.LOG} <= activation.ops
    ]
