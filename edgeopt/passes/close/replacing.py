"""What the close passes share: which matches to take, and putting the best form in their place."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from edgeopt.analysis.ending import with_all_behind
from edgeopt.analysis.partition import partition
from edgeopt.ir.builder import Builder
from edgeopt.ir.graph import Graph
from edgeopt.ir.node import Array, Node, Value
from edgeopt.ir.operands import constant_like
from edgeopt.ir.rewrite import apply_rules, require, rule
from edgeopt.passes.base import Context
from edgeopt.passes.close.matches import FunctionMatch, find_matches
from edgeopt.targets.rule import Effect
from edgeopt.targets.target import Target

Form = Callable[..., Value]  # of a builder and the operands
Points = Sequence[Array]  # for each operand, what it was seen to hold: a row a pixel
# The candidates at a match, the one to take without data first. It may decline.
Forms = Callable[[FunctionMatch, Points | None], Sequence[Form]]


def approximate(graph: Graph, context: Context, forms: Mapping[str, Forms]) -> Graph:
    """`forms` is by function. Where there are numbers to try them on, int8 error decides."""
    everywhere = find_matches(graph)
    matches = {match.y: match for match in everywhere if match.function in forms}
    if not matches:
        return graph
    from edgeopt.passes.close import points, trial  # LiteRT, which most models do not need here

    on_the_host = _cpu_fallback(graph, everywhere, context.target)
    seen = points.at(graph, list(matches.values()), context)

    @rule({match.nodes[-1].op for match in matches.values()})
    def replace(b: Builder, node: Node) -> Value | None:
        if (match := matches.get(node.output)) is None:
            return None
        is_refused = any(_is_refused(each, context.target) for each in match.nodes)
        require(is_refused or node not in on_the_host, "it follows an op that stays on the CPU")
        tried_on = seen.get(match)
        candidates = [
            partial(_times, match.factor, f) for f in forms[match.function](match, tried_on)
        ]
        if tried_on is None:
            return candidates[0](b, *match.operands)
        best = trial.best_form(match, candidates, tried_on, context.target)
        # With a refused op there is no file at all, so the final check is left to judge.
        require(not best.harm or (is_refused and not match.y.quant), best.harm)
        return _replay(b, best.graph, match) if match.y.quant else best.form(b, *match.operands)

    return apply_rules(graph, replace, once=True)


def _times(factor: float, form: Form, b: Builder, *operands: Value) -> Value:
    return form(b, *operands) if factor == 1 else b.mul(form(b, *operands), factor)


def _cpu_fallback(graph: Graph, matches: Sequence[FunctionMatch], target: Target) -> set[Node]:
    """The nodes behind an op that the host runs, and that no close pass could replace."""
    replaceable = {node for match in matches for node in match.nodes}
    causes = {} if graph.is_quantized else partition(graph, target, ruined={}, lowered=False).causes
    stranded = with_all_behind(graph, causes.keys() - replaceable)
    for node in graph.nodes if target.one_subgraph else ():
        is_lacking = node.op not in target.ops and node not in replaceable
        if is_lacking or any(graph.producer(value) in stranded for value in node.variables):
            stranded.add(node)
    return stranded


def _is_refused(node: Node, target: Target) -> bool:
    refusing = (each for each in target.rules if each.effect is Effect.REJECTED)
    return any(each.applies_to(node.op) and each.check(node) for each in refusing)


def _replay(b: Builder, quantized: Graph, match: FunctionMatch) -> Value:
    """The trial's int8 nodes again, on the match's own operands."""
    y, own = match.y, match.nodes[-1].layer
    operands = (v if v.quant else constant_like(b, y, v.array) for v in match.operands)
    new = dict(zip(quantized.inputs, operands))
    for node in quantized.nodes:
        inputs = (new.get(value, value) for value in node.inputs)
        b.layer = own
        new[node.output] = b.op(node.op, *inputs, quant=node.output.quant, **node.attrs)
    return new[quantized.outputs[0]]
