"""The slope of a leaky ReLU, on a device that has only one."""

from __future__ import annotations

from edgeopt.ir.builder import Builder
from edgeopt.ir.graph import Graph
from edgeopt.ir.node import Node, Value
from edgeopt.ir.operands import is_real
from edgeopt.ir.ops.names import Op
from edgeopt.ir.rewrite import apply_rules, rule
from edgeopt.passes.base import Context, close


@close("round-leaky-slope", error="up to 0.2% of a negative input")
def round_leaky_slope(graph: Graph, context: Context) -> Graph:
    """Round a slope to the one that the device has, as its own tools would do unmeasured.

    LEAKY_RELU(0.1)      becomes      LEAKY_RELU(26/256)
    """

    @rule(Op.LEAKY_RELU)
    def rounded(b: Builder, node: Node) -> Value | None:
        is_near = is_real(node) and context.target.asks_for(round_leaky_slope.name, node)
        return b.like(node, alpha=round(node.attrs["alpha"] * 256) / 256) if is_near else None

    return apply_rules(graph, rounded, once=True)
