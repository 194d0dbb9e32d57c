"""For passes that write ops as layers, which would turn a float tail into part of the body."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from edgeopt.analysis.ending import ending
from edgeopt.ir.graph import Graph
from edgeopt.ir.node import Node, Value
from edgeopt.ir.operands import is_real
from edgeopt.ir.rewrite import Editor, RewriteRule, apply_rules


def apply_to_the_body(graph: Graph, *stages: Sequence[RewriteRule]) -> Graph:
    """Each stage's rules in turn, on the float nodes in front of the model's ending."""
    spared = {value for node in ending(graph) for value in node.outputs}

    def sparing(rule: RewriteRule) -> RewriteRule:
        def build(b: Editor, node: Node, **bindings: object) -> Value | Sequence[Value] | None:
            is_taken = is_real(node) and node.output not in spared
            return rule.replace(b, node, **bindings) if is_taken else None

        return replace(rule, replace=build)

    for rules in stages:
        graph = apply_rules(graph, *map(sparing, rules))
    return graph
