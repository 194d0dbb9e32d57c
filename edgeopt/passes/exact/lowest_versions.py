from dataclasses import replace

import numpy as np

from edgeopt.ir.builder import Builder
from edgeopt.ir.graph import Graph
from edgeopt.ir.node import Node, Value
from edgeopt.ir.operands import is_8_bit, is_real
from edgeopt.ir.ops.names import Op
from edgeopt.ir.ops.spatial import repeats_evenly
from edgeopt.ir.ops.table import OPS
from edgeopt.ir.rewrite import apply_rules, require, rule
from edgeopt.passes.base import Context, exact


@exact("lowest-versions")
def lowest_versions(graph: Graph, context: Context) -> Graph:
    """Declare each op at the lowest version that has the features that it uses.

        ADD, version 4, on int8                            becomes      ADD, version 2
        RESIZE_NEAREST_NEIGHBOR(x2, half-pixel centres)    becomes      the same without, version 2

    A converter gives all the ops of one kind the highest version that any of them needs. Options
    that change nothing are dropped. An op that does use a newer feature keeps its version.
    """
    graph = apply_rules(graph, _plain_repeat, _empty_options)
    nodes = [replace(node, version=None) if _is_overstated(node) else node for node in graph.nodes]
    return graph if tuple(nodes) == graph.nodes else graph.with_nodes(nodes)


@rule(Op.RESIZE_NEAREST_NEIGHBOR)
def _plain_repeat(b: Builder, node: Node) -> Value | None:
    aligned, centred = node.attrs["align_corners"], node.attrs["half_pixel_centers"]
    if aligned == centred or not node.only_input_varies or node.input.signature:
        return None
    for side, size in zip(node.input.shape[1:3], node.output.shape[1:3]):
        # Aligned corners stretch the spacing, which only a doubling rounds away.
        stretches = aligned and side > 1 and size > 2 * side
        require(
            repeats_evenly(side, size) and not stretches, "its options change which pixels it reads"
        )
    return b.like(node, align_corners=False, half_pixel_centers=False)


@rule(Op.RESHAPE)
def _empty_options(b: Builder, node: Node) -> Value | None:
    if node.attrs.get("new_shape") != ():
        return None
    require(
        node.only_input_varies and not node.input.signature, "its shape is computed at run time"
    )
    return b.op(Op.RESHAPE, node.input, b.ints(node.output.shape))


def _is_overstated(node: Node) -> bool:
    if node.version is None or node.op not in OPS or node.op in (Op.CAST, Op.DEQUANTIZE):
        return False
    tensors = (*node.variables, *node.outputs)
    # The op table's version rules cover float32 and 8 bits, on up to four axes.
    is_8_bit_op = all(is_8_bit(v) and v.quant and not v.quant.per_channel for v in tensors)
    plain = all(v.rank <= 4 and v.dtype != np.int64 for v in (*node.inputs, *node.outputs))
    if not (plain and (is_8_bit_op or is_real(node))) or node.attrs.get("weights_format"):
        return False
    return OPS[node.op].version(node) < node.version
