"""Where each op runs: the target's rules, then the cut that its compiler makes."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from functools import cache

from edgeopt.analysis.ending import ending, with_all_behind
from edgeopt.analysis.precision import is_edge
from edgeopt.ir.graph import Graph
from edgeopt.ir.node import Node
from edgeopt.ir.ops.names import CONVERSIONS, RESHAPES, Op
from edgeopt.targets.rule import DeviceRule, Effect, tensors
from edgeopt.targets.target import Target

Subgraphs = list[list[Node]]


@dataclass(frozen=True)
class Violation:
    """A rule that a node breaks."""

    node: Node
    rule: DeviceRule
    value: str

    @property
    def reason(self) -> str:
        return f"{self.rule.sentence.removesuffix('.')} ({self.value})."


@dataclass(frozen=True)
class Placement:
    subgraphs: Subgraphs  # what the device runs
    islands: Subgraphs  # what it could run, were it allowed any number of subgraphs
    uncertain: set[Node]
    violations: dict[Node, list[Violation]]  # the gravest first
    rejections: list[Violation]
    risks: list[Violation]
    unsupported: list[Violation]  # why each op that cannot run on the device cannot
    cpu_fallback: dict[Node, Violation]  # each op that could, with the first such op in front of it
    tail: set[Node]  # what is meant for the host. It is in neither of the two above

    @property
    def blocker(self) -> Violation | None:
        """What gets the file rejected, else the first op that others fall back behind, else any."""
        causes = set(self.cpu_fallback.values())
        ranked = [
            *(each for each in self.rejections if each.rule.certain),
            *(each for each in self.unsupported if each in causes),
            *sorted(self.unsupported, key=_is_conversion),
        ]
        return ranked[0] if ranked else None


def place(graph: Graph, target: Target) -> Placement:
    """For a quantized graph."""
    if programs := target.programs_in(graph):
        parts = [[node] for node in programs]
        return Placement(parts, parts, set(), {}, [], [], [], {}, ending(graph, programs))

    violations = {node: found for node in graph.nodes if (found := violations_of(node, target))}
    every = [each for found in violations.values() for each in found]
    rejections = [each for each in every if each.rule.effect is Effect.REJECTED]
    blocking = [each for each in every if each.rule.blocks]
    doubts = [each for each in every if each.rule.effect in (Effect.DOUBT, Effect.RISK)]

    def cut(believed: list[Violation]) -> Subgraphs:
        return _partition(graph, {violation.node for violation in believed})

    allowed = 1 if target.one_subgraph else None
    islands = cut(blocking)
    placed = _members(islands[:allowed])
    at_best = _members(cut([each for each in blocking if each.rule.certain])[:allowed])
    at_worst = set() if rejections else _members(cut(blocking + doubts)[:allowed])
    uncertain = (at_best ^ placed) | (at_worst ^ placed)

    tail = _tail(graph, blocking, target)
    blocked = dict.fromkeys(each.node for each in blocking if not is_edge(graph, each.node))
    unsupported = [violations[node][0] for node in blocked if node not in tail]
    fallback = _cpu_fallback(graph, _members(islands) - placed - tail, placed, unsupported)
    # An op that is refused only by inference may be tried after all, if it is next in line.
    tried = placed | {
        node
        for node in at_best - placed
        if all(before in placed or is_edge(graph, before) for before in _producers(graph, node))
    }
    risks = [v for v in every if v.rule.effect in (Effect.RISK, Effect.COST) and v.node in tried]
    if any(each.rule.certain for each in rejections):
        islands, uncertain = [], set()
    return Placement(
        islands[:allowed],
        islands,
        uncertain,
        violations,
        rejections,
        risks,
        unsupported,
        fallback,
        tail,
    )


def _tail(graph: Graph, blocking: list[Violation], target: Target) -> set[Node]:
    """The model's ending from where it leaves int8, or from an op that no pass would map."""
    last = ending(graph)
    blocked = {each.node for each in blocking} & last
    curable = {
        each.node
        for each in blocking
        if target.lowers_with(each.rule.fix(each.node))
        and not any(value.is_float for value in tensors(each.node))
    }
    return with_all_behind(graph, blocked - curable)


def trailing_reshapes(graph: Graph, placement: Placement) -> list[Node]:
    """The risky reshapes that only lead out of the model. On the host they cost nothing."""

    def only_leaves(node: Node) -> bool:
        behind = {each.op for each in graph.descendants(node)}
        return node.op in RESHAPES and behind <= {*RESHAPES, *CONVERSIONS, Op.CONCATENATION}

    risky = dict.fromkeys(violation.node for violation in placement.risks)
    return [
        node
        for node in risky
        if only_leaves(node) and not all(is_edge(graph, each) for each in _producers(graph, node))
    ]


def violations_of(node: Node, target: Target) -> list[Violation]:
    found: list[Violation] = []
    for rule in _rules_for(target, node.op):
        # The other rules take for granted what these establish: constant shapes and axes.
        if rule.effect is not Effect.REJECTED and found and found[0].rule.effect is Effect.REJECTED:
            break
        if value := rule.check(node):
            found.append(Violation(node, rule, value))
    return found


@cache
def _rules_for(target: Target, op: str) -> list[DeviceRule]:
    rules = (rule for rule in target.rules if rule.applies_to(op))
    return sorted(rules, key=lambda rule: (list(Effect).index(rule.effect), not rule.certain))


def _partition(graph: Graph, blocked: Collection[Node]) -> Subgraphs:
    """The device's subgraphs as a TFLite delegate forms them.

    Device and CPU take turns, starting with the side of the first op. In its turn, each takes every
    op of its own whose inputs are ready. So a branch beside a blocked op survives the cut, and
    blocked ops at the very start cut nothing.
    """
    turns: dict[Node, int] = {}  # even turns are the device's
    subgraphs: dict[int, list[Node]] = {}
    first = int(bool(graph.nodes) and graph.nodes[0] in blocked)
    for node in graph.nodes:
        ready = max((turns[before] for before in _producers(graph, node)), default=first)
        turns[node] = ready + (ready + (node in blocked)) % 2
        if node not in blocked:
            subgraphs.setdefault(turns[node], []).append(node)
    return [subgraphs[turn] for turn in sorted(subgraphs)]


def _cpu_fallback(
    graph: Graph, supported: set[Node], placed: set[Node], unsupported: list[Violation]
) -> dict[Node, Violation]:
    """One sweep in running order, in which each op inherits the first cause in front of it."""
    rank = {each: index for index, each in enumerate(sorted(unsupported, key=_is_conversion))}
    causes = {each.node: each for each in unsupported}
    for node in graph.nodes:
        ahead = [causes[each] for each in (node, *_producers(graph, node)) if each in causes]
        if ahead and node not in placed:
            causes[node] = min(ahead, key=rank.__getitem__)
    return {node: cause for node, cause in causes.items() if node in supported}


def _is_conversion(violation: Violation) -> bool:
    """A conversion is there for the sake of another op, which is the one to name."""
    return violation.node.op in CONVERSIONS


def _producers(graph: Graph, node: Node) -> list[Node]:
    return [before for value in node.inputs if (before := graph.producer(value))]


def _members(subgraphs: Subgraphs) -> set[Node]:
    return {node for subgraph in subgraphs for node in subgraph}
