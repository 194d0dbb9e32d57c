"""What the passes that rebuild convolutions share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from edgeopt.ir.builder import Builder
from edgeopt.ir.graph import Graph, substitute
from edgeopt.ir.node import Node, Value
from edgeopt.ir.operands import has_real_weights
from edgeopt.ir.ops.names import Op
from edgeopt.ir.ops.spatial import dilations, groups, kernel, strides
from edgeopt.ir.rewrite import apply_rules, rule
from edgeopt.passes.base import Context
from edgeopt.passes.lossy.matches import Layers, chosen
from edgeopt.passes.recovery.folding import folded_for_fitting
from edgeopt.passes.recovery.reconstruction import reconstruct

Matched = Sequence[Node]  # in running order; the last one's output is replaced


def rebuild(
    graph: Graph,
    context: Context,
    layers: Layers,
    find: Callable[[Graph], Sequence[Matched]],
    build: Callable[[Builder, Matched], Value],
) -> Graph:
    """Build each chosen match anew, and fit the layers to what the graph gave before."""
    before = folded_for_fitting(graph, context)
    matches = {
        match[-1].output: match for match in chosen(find(before), layers, lambda match: match)
    }
    if not matches:
        return graph

    bypassed: dict[Value, Value] = {}  # a later match may read what an earlier one did away with

    @rule({match[-1].op for match in matches.values()})
    def rebuilt(b: Builder, node: Node) -> Value | None:
        if node.output not in matches:
            return None
        result = build(b, [substitute(each, bypassed) for each in matches[node.output]])
        if before.producer(result):
            bypassed[node.output] = result
        return result

    return reconstruct(apply_rules(before, rebuilt, once=True), before, context)


def is_full(node: Node | None) -> bool:
    return bool(node and node.op == Op.CONV_2D and has_real_weights(node) and groups(node) == 1)


def convolution_ending_at(graph: Graph, node: Node | None) -> list[Node]:
    """A convolution with a window: one node, or the two of a separable one. Empty if it is none."""
    if node is None or not is_full(node):
        return []
    if kernel(node) != (1, 1):
        return [node]
    before = sole_source(graph, node.input)
    separable = before and before.op == Op.DEPTHWISE_CONV_2D and has_real_weights(before)
    return [before, node] if before and separable and strides(node) == (1, 1) else []


def sole_source(graph: Graph, value: Value) -> Node | None:
    """The value's producer, if only one node reads the value."""
    alone = len(graph.consumers(value)) == 1 and value not in graph.outputs
    return graph.producer(value) if alone else None


def window(node: Node) -> dict[str, Any]:
    return {"stride": strides(node), "dilation": dilations(node), "padding": node.attrs["padding"]}
