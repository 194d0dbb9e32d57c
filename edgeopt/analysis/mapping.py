"""Where each op runs: the target's rules, then the cut that its compiler makes."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from functools import cache

from edgeopt.analysis.precision import is_edge
from edgeopt.ir.graph import Graph
from edgeopt.ir.node import Node
from edgeopt.ir.ops.names import RESHAPES, Op
from edgeopt.targets.rule import Effect, Rule
from edgeopt.targets.target import Target

Subgraphs = list[list[Node]]

_CONVERSIONS = (Op.QUANTIZE, Op.DEQUANTIZE)


@dataclass(frozen=True)
class Breach:
    """A rule that a node breaks."""

    node: Node
    rule: Rule
    value: str

    @property
    def reason(self) -> str:
        return f"{self.rule.sentence.removesuffix('.')} ({self.value})."


@dataclass(frozen=True)
class Placement:
    subgraphs: Subgraphs  # what the device runs
    islands: Subgraphs  # what it could run, were it allowed any number of subgraphs
    uncertain: set[Node]
    breaches: dict[Node, list[Breach]]  # the gravest first
    rejections: list[Breach]
    risks: list[Breach]
    culprits: list[Breach]  # why each op that cannot run on the device cannot
    stranded: dict[Node, Breach]  # each op that could, with the first culprit in front of it

    @property
    def blocker(self) -> Breach | None:
        """What gets the file rejected, else the first culprit that strands others, else any."""
        guilty = set(self.stranded.values())
        real = [breach for breach in self.culprits if breach.node.op not in _CONVERSIONS]
        fatal = [breach for breach in self.rejections if breach.rule.certain]
        ranked = [*fatal, *(b for b in self.culprits if b in guilty), *real, *self.culprits]
        return ranked[0] if ranked else None


def place(graph: Graph, target: Target) -> Placement:
    """For a quantized graph."""
    if parts := [[node] for node in target.programs_in(graph)]:
        return Placement(parts, parts, set(), {}, [], [], [], {})

    breaches = {node: found for node in graph.nodes if (found := _breaches(node, target))}
    every = [breach for found in breaches.values() for breach in found]
    rejections = [breach for breach in every if breach.rule.effect is Effect.REJECTED]
    blocking = [breach for breach in every if breach.rule.blocks]
    doubts = [breach for breach in every if breach.rule.effect in (Effect.DOUBT, Effect.RISK)]

    def cut(believed: list[Breach], one: bool = target.one_subgraph) -> Subgraphs:
        return _partition(graph, {breach.node for breach in believed})[: 1 if one else None]

    subgraphs, islands = cut(blocking), cut(blocking, one=False)
    at_best = _members(cut([breach for breach in blocking if breach.rule.certain]))
    at_worst = set() if rejections else _members(cut(blocking + doubts))
    placed = _members(subgraphs)
    uncertain = (at_best ^ placed) | (at_worst ^ placed)
    if any(breach.rule.certain for breach in rejections):
        subgraphs, islands, uncertain = [], [], set()

    blocked = dict.fromkeys(breach.node for breach in blocking if not is_edge(graph, breach.node))
    culprits = [breaches[node][0] for node in blocked]
    # An op that is refused only by inference may be tried after all, if it is next in line.
    tried = placed | {
        node
        for node in at_best - placed
        if all(before in placed or is_edge(graph, before) for before in _producers(graph, node))
    }
    risks = [b for b in every if b.rule.effect in (Effect.RISK, Effect.COST) and b.node in tried]
    innocent = _members(cut(blocking, one=False)) - placed
    stranded = _blame(graph, innocent, placed, {breach.node: breach for breach in culprits})
    return Placement(subgraphs, islands, uncertain, breaches, rejections, risks, culprits, stranded)


def trailing_reshapes(graph: Graph, placement: Placement) -> list[Node]:
    """The risky reshapes that only lead out of the model. On the host they cost nothing."""

    def only_leaves(node: Node) -> bool:
        return all(
            each.op in (*RESHAPES, *_CONVERSIONS) for each in {node, *graph.descendants(node)}
        )

    risky = dict.fromkeys(breach.node for breach in placement.risks)
    return [
        node
        for node in risky
        if only_leaves(node) and not all(is_edge(graph, each) for each in _producers(graph, node))
    ]


def _breaches(node: Node, target: Target) -> list[Breach]:
    found: list[Breach] = []
    for rule in _rules_for(target, node.op):
        # The other rules take for granted what these establish: constant shapes and axes.
        if rule.effect is not Effect.REJECTED and found and found[0].rule.effect is Effect.REJECTED:
            break
        if value := rule.check(node):
            found.append(Breach(node, rule, value))
    return found


@cache
def _rules_for(target: Target, op: str) -> list[Rule]:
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


def _blame(
    graph: Graph, innocent: set[Node], placed: set[Node], culprits: dict[Node, Breach]
) -> dict[Node, Breach]:
    behind: dict[Node, Breach] = {}
    order = {node: index for index, node in enumerate(graph.nodes)}
    for node in graph.nodes:
        if node in placed:
            continue
        suspects = [behind[before] for before in _producers(graph, node) if before in behind]
        suspects += [culprits[node]] if node in culprits else []
        if suspects:  # a conversion is there for the sake of another op, which is the real culprit
            behind[node] = min(suspects, key=lambda b: (b.node.op in _CONVERSIONS, order[b.node]))
    return {node: breach for node, breach in behind.items() if node in innocent}


def _producers(graph: Graph, node: Node) -> list[Node]:
    return [before for value in node.inputs if (before := graph.producer(value))]


def _members(subgraphs: Subgraphs) -> set[Node]:
    return {node for subgraph in subgraphs for node in subgraph}
