"""Scales on which LiteRT's kernels end the process, rather than report an error."""

from __future__ import annotations

from edgeopt.errors import ModelError
from edgeopt.ir.graph import Graph
from edgeopt.ir.node import Node
from edgeopt.ir.ops.names import Op
from edgeopt.ir.ops.table import OPS, WEIGHTED

_IGNORE_SCALES = (Op.ARG_MAX, Op.CAST, Op.SHAPE, Op.DEQUANTIZE)
# Far beyond what a dead layer or a wild one is given.
_SMALLEST, _LARGEST = 1e-18, 1e18
_FAST_RESCALE = 255.9  # 256, less a margin for rounding


def require_usable_scales(graph: Graph) -> None:
    for node in graph.nodes:
        if node.op in OPS and node.op not in _IGNORE_SCALES and (fault := _fault(node)):
            raise ModelError(
                f"LiteRT cannot run the model: layer {node.layer!r} ({node.op}) {fault}. The file "
                "is damaged or was quantized badly; quantize the float model again."
            )


def suits_fast_kernels(graph: Graph) -> bool:
    """XNNPACK refuses a layer that rescales by 256 or more, as a dead one can, and then crashes."""
    for node in graph.nodes:
        if node.op in WEIGHTED:
            x, weights, y = node.input.quant, node.weights.quant, node.output.quant
            if x and weights and y and x.scale[0] * max(weights.scale) > _FAST_RESCALE * y.scale[0]:
                return False
    return True


def _fault(node: Node) -> str | None:
    if not any(value.quant for value in (*node.variables, *node.outputs)):
        return None
    inputs = (node.input, node.weights) if node.op in WEIGHTED else node.inputs
    tensors = [
        value for value in (*inputs, *node.outputs) if value.quant or value.dtype.itemsize == 1
    ]
    scales = []
    for value in tensors:
        if not value.quant:
            return f"has no scale for {value.name!r}"
        scales.append(max(value.quant.scale))
        is_weights = node.op in WEIGHTED and value is node.weights  # a dead filter's may be 0
        if not ((is_weights or scales[-1] > _SMALLEST) and scales[-1] < _LARGEST):
            return f"has a scale of {scales[-1]:.3g} for {value.name!r}"
    if len(scales) < 2 or not node.output.quant:
        return None
    *given, result = scales
    if _smallest_output_scale(node.op, given) >= result:
        return f"cannot bring the scales {given} to {result:.3g}"
    return None


def _smallest_output_scale(op: str, given: list[float]) -> float:
    """The output scale at which the kernel's fixed-point multiplier overflows."""
    if op in (Op.ADD, Op.SUB):
        return 2 * max(given) / 2**20
    if op == Op.SQUARED_DIFFERENCE:
        return (2 * max(given)) ** 2 / 2**14
    multiplies = op in WEIGHTED or op in (Op.MUL, Op.BATCH_MATMUL)
    return (given[0] * given[-1] if multiplies else max(given)) / 2**30
