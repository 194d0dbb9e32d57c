"""Other spellings of a few ops, in the basic layers that devices' own tools parse."""

from __future__ import annotations

from collections.abc import Callable

from edgeopt.formats.keras.writing import Tensor, Writing
from edgeopt.ir.node import Node
from edgeopt.ir.ops.names import RESIZES, Op
from edgeopt.ir.ops.reductions import axes
from edgeopt.ir.ops.spatial import upsampling_of


def _upsampling(w: Writing, node: Node) -> Tensor:
    if not (found := upsampling_of(node)):
        return None
    return w.layer("UpSampling2D", w.x, size=found.factors, interpolation=found.method)


def _hard_swish(w: Writing, node: Node) -> Tensor:
    """Those tools know a hard sigmoid only as these three steps, with operators at the ends."""
    return w.layer("Multiply", [w.x, w.helper("ReLU", w.x + 3.0, max_value=6.0) * (1 / 6)])


def _mean(w: Writing, node: Node) -> Tensor:
    """Without `keepdims`, which they ignore."""
    if node.input.rank != 4 or not set(axes(node)) <= {1, 2}:
        return None
    if axes(node) != (1, 2):
        window = [node.input.shape[axis] if axis in axes(node) else 1 for axis in (1, 2)]
        pooled = w.helper("AveragePooling2D", w.x, pool_size=window)
    elif node.output.rank == 4:
        pooled = w.helper("GlobalAveragePooling2D", w.x)
    else:
        return None
    return w.layer("Reshape", pooled, target_shape=node.output.shape[1:])


BASIC: dict[str, Callable[[Writing, Node], Tensor]] = {
    **dict.fromkeys(RESIZES, _upsampling),
    Op.HARD_SWISH: _hard_swish,
    Op.LEAKY_RELU: lambda w, node: w.layer("LeakyReLU", w.x, alpha=node.attrs["alpha"]),
    Op.MEAN: _mean,
}
