from contextlib import suppress

from edgeopt.errors import ModelError
from edgeopt.ir.graph import Graph
from edgeopt.ir.ops.names import Op
from edgeopt.ir.rewrite import note_decline
from edgeopt.ir.shapes import require_static, with_input_shapes
from edgeopt.passes.base import Context, exact


@exact("pin-shapes")
def pin_shapes(graph: Graph, context: Context) -> Graph:
    """Fix the batch at 1, and work out the shapes that the model computed as it ran.

    RESHAPE(x, PACK(SHAPE(x)[0], 64))      becomes      RESHAPE(x, [1, 64])
    """
    require_static(graph)
    computes_shapes = any(node.op == Op.SHAPE for node in graph.nodes)
    if computes_shapes or any(value.signature for value in graph.values.values()):
        pinned = with_input_shapes(graph, [value.shape for value in graph.inputs])
        graph = graph if pinned.nodes == graph.nodes else pinned
    for node in graph.nodes:
        if node.op == Op.SHAPE or any(value.signature for value in node.outputs):
            note_decline(node.layer, "its size depends on the numbers that the model is given")
    return _one_sample(graph)


def _one_sample(graph: Graph) -> Graph:
    """A model saved for a fixed batch of images, for one image, if no op mixes the images."""
    batches = {value.shape[0] if value.rank == 4 else 1 for value in graph.inputs}
    if len(batches) == 1 and (batch := batches.pop()) > 1:
        with suppress(ModelError):
            single = with_input_shapes(graph, [(1, *value.shape[1:]) for value in graph.inputs])
            values = single.values.values()
            if all(graph.values[v.name].shape == (batch, *v.shape[1:]) for v in values) and all(
                value.shape[0] == 1 for value in values
            ):
                return single
    return graph
