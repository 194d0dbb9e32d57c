"""Finds the ops of a quantized graph that its compiler, against the prediction, did not take."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

from edgeopt.analysis.cost import multiply_adds
from edgeopt.analysis.ending import ending, with_all_behind
from edgeopt.analysis.mapping import place, trailing_reshapes
from edgeopt.ir.graph import Graph
from edgeopt.ir.node import Node
from edgeopt.ir.ops.names import MOVES, REDUCTIONS, RESIZES, Op
from edgeopt.targets.compiler import Compilation, Failure, OpStatus
from edgeopt.targets.rule import Effect, Evidence, rule, tensors
from edgeopt.targets.target import Target

Refusals = Mapping[Node, str]  # each op with a few words on how it is known

# The kinds that users' failures have been traced to. Plain convolutions map at any size.
_USUAL_SUSPECTS = (*MOVES, *REDUCTIONS, *RESIZES, Op.TRANSPOSE_CONV)
_LEAST_KEPT = 0.5  # of the device's multiply-adds, which a guess leaves on it if any can


def knowing(target: Target, refusals: Refusals) -> Target:
    """The target with one more rule, so that a prediction tells what the compiler did."""

    @rule(None, Effect.CPU, Evidence.MEASURED)
    def refused_by_the_compiler(node: Node) -> str | None:
        """The compiler did not take it."""
        return refusals.get(node)

    return replace(target, rules=(refused_by_the_compiler, *target.rules))


def left_behind(graph: Graph, target: Target, run: Compilation, compiled: Graph | None) -> Refusals:
    """The first ops that a run which succeeded left on the CPU, though they were to map.

    The compiled file still holds them, under their tensors' names. Without it, the search's cut
    names them, and the log only counts them.
    """
    expected, (model,) = _expected(graph, target), run.models
    if compiled and target.programs_in(compiled):
        on_cpu = set(compiled.nodes).difference(target.programs_in(compiled))
        names = {value.name for node in on_cpu for value in node.outputs}
        left = {node for node in expected if node.output.name in names}
    elif run.cut_tensors and graph.values.keys() >= set(run.cut_tensors):
        taken = graph.between(graph.inputs, (graph.values[name] for name in run.cut_tensors))
        left = set(expected).difference(taken.nodes)
    else:
        left = counted_in(model.statuses, graph, expected)
    said = {row.op: row.status for row in model.statuses if row.is_refused}
    fallback = "its search ended here" if run.dropped_ops else "it gave no reason"
    return {node: said.get(node.op, fallback) for node in _first(graph, left)}


def counted_in(rows: Collection[OpStatus], graph: Graph, expected: Collection[Node]) -> set[Node]:
    """The ops that best account for the log's counts, each with all behind it."""
    surplus = Counter[str]()
    for row in rows:
        surplus[row.op] += 0 if row.is_mapped else row.count
    surplus -= Counter(node.op for node in graph.nodes if node not in expected)
    kinds = {row.op for row in rows if row.is_refused} & surplus.keys() or surplus.keys()
    mapped = set(expected)
    candidates = [node for node in reversed(graph.nodes) if node in mapped and node.op in kinds]
    behind = {node: with_all_behind(graph, [node]) & mapped for node in candidates}
    left: set[Node] = set()
    for node in sorted(candidates, key=lambda n: (len(behind[n]), _size(n)), reverse=True):
        if Counter(each.op for each in left | behind[node]) <= surplus:
            left |= behind[node]
    # With several subgraphs, what lies behind a refused op is mapped again.
    return left or set(sorted(candidates, key=_size, reverse=True)[:1])


def failed_on(graph: Graph, target: Target, failure: Failure) -> Refusals:
    """The ops that the failure names, or else the likeliest. None where no cut can help."""
    if failure.op:
        named = [node for node in graph.nodes if node.op == failure.op]
        if failure.op_index is not None:
            named = [node for node in named if graph.nodes.index(node) == failure.op_index]
        in_int8 = (node for node in named if any(value.quant for value in tensors(node)))
        return dict.fromkeys(in_int8, "its error names this op")
    if not failure.search_may_cure:
        return {}
    expected = _expected(graph, target)
    risky = {each.node for each in place(graph, target).risks if each.rule.effect is Effect.RISK}
    if risks := [node for node in expected if node in risky]:
        return dict.fromkeys(risks, "a guess: it has failed on ops like this one")
    guess = next(_by_suspicion(graph, expected), ())
    return dict.fromkeys(_first(graph, guess), "a guess, by the kind and size of its tensors")


def _by_suspicion(graph: Graph, mapped: list[Node]) -> Iterator[set[Node]]:
    """Each suspect with its like in the same layer: tile by tile, the retries would run out."""
    last, work = ending(graph), {node: multiply_adds(node) for node in mapped}
    latest_first = [node for node in reversed(mapped) if node.op != Op.QUANTIZE]
    usual = [node for node in latest_first if node.op in _USUAL_SUSPECTS or node in last]
    suspects = [*sorted(usual, key=_size, reverse=True), *filter(work.get, latest_first)]
    for least in (_LEAST_KEPT * sum(work.values()), 0):
        for node in suspects:
            alike = (
                [each for each in usual if each.layer == node.layer] if node in usual else [node]
            )
            lost = with_all_behind(graph, alike)
            if sum(amount for each, amount in work.items() if each not in lost) > least:
                yield lost.intersection(mapped)


def _expected(graph: Graph, target: Target) -> list[Node]:
    """On the device: as predicted, less what edgeopt's own flag leaves to the host."""
    placement = place(graph, target)
    flagged = with_all_behind(graph, trailing_reshapes(graph, placement))
    return [node for nodes in placement.subgraphs for node in nodes if node not in flagged]


def _first(graph: Graph, nodes: Collection[Node]) -> list[Node]:
    made = {value for node in nodes for value in node.outputs}
    return [node for node in graph.nodes if node in nodes and made.isdisjoint(node.inputs)]


def _size(node: Node) -> int:
    return max(value.size for value in tensors(node))
