"""Divides a float graph into a body for the device and a float tail for the host."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from edgeopt.analysis import latency
from edgeopt.analysis.ending import ending, subgraph_of, with_all_behind
from edgeopt.analysis.mapping import violations_of
from edgeopt.analysis.precision import as_if_quantized
from edgeopt.ir.graph import Graph
from edgeopt.ir.node import Node, Value
from edgeopt.ir.ops.names import JOINS, SQUASHES, Op
from edgeopt.targets.rule import Effect
from edgeopt.targets.target import Target

Causes = Mapping[Node, str]  # the ops that have to be in the tail, each with a sentence on why

_DEVICE, _HOST = "device", "host"
_TICKS_PER_MS = 10**9  # a flow is exact only in whole numbers


@dataclass(frozen=True)
class Partition:
    floats: frozenset[Node] = frozenset()  # the tail, but for what reads the body's int8 as it is
    causes: Causes = field(default_factory=dict)


def partition(
    graph: Graph,
    target: Target,
    link: str | None = None,
    ruined: Causes | None = None,
    lowered: bool = True,
) -> Partition:
    """The fastest cut that leaves to the host all that must be there. If nothing must, no tail.

    `ruined` is what int8 was measured to ruin; without it, that is guessed from the graph. Until
    the graph is `lowered`, an op that one of the target's passes cures needs no tail.
    """
    last = replace(subgraph_of(graph, ending(graph)), outputs=())
    in_int8 = dict(zip(last.nodes, as_if_quantized(last, target)[1]))
    causes = {
        **(dict(_unlike_joins(last)) if ruined is None else ruined),
        **dict(_decoding(last)),
        **dict(_refused(in_int8, target, lowered)),
    }
    tail = with_all_behind(last, causes)
    made = {value for node in tail for value in node.outputs}
    first = {n: causes[n] for n in last.nodes if n in causes and made.isdisjoint(n.inputs)}
    if tail and target.timing:
        tail = minimum_cut(graph, in_int8, tail, target, link)
    floats = (node for node in tail if node.op != Op.ARG_MAX or graph.producer(node.input) in tail)
    return Partition(frozenset(floats), first)


def _refused(
    in_int8: Mapping[Node, Node], target: Target, lowered: bool
) -> Iterator[tuple[Node, str]]:
    for node, stand_in in in_int8.items():
        found = [v for v in violations_of(stand_in, target) if v.rule.effect is not Effect.DOUBT]
        if not lowered and any(target.lowers_with(each.rule.fix(node)) for each in found):
            continue
        if found:
            yield node, found[0].reason
        elif not target.runs_in_int8(node):
            yield node, "It has no int8 form."


def _decoding(graph: Graph) -> Iterator[tuple[Node, str]]:
    """What stretches a tensor's range far beyond that of any one of its numbers."""
    for node in graph.nodes:
        constants = (value for value in node.inputs if value.is_constant)
        if node.op == Op.EXP:
            yield node, "In int8, its largest results would leave the others no steps."
        elif node.op in (Op.ADD, Op.SUB) and any(map(_varies_by_place, constants)):
            yield node, "In int8, a grid of offsets would take up the steps."


def _varies_by_place(constant: Value) -> bool:
    rows = constant.array.reshape(-1, constant.channels)
    return bool((rows != rows[0]).any())


def _unlike_joins(graph: Graph) -> Iterator[tuple[Node, str]]:
    squashed: set[Value] = set()
    for node in graph.nodes:
        kinds = {value in squashed for value in node.variables}
        if node.op in SQUASHES or kinds == {True}:
            squashed.update(node.outputs)
        elif node.op in JOINS and True in kinds:
            yield node, "In int8, scores would share one scale with numbers of any size."


def minimum_cut(
    graph: Graph, in_int8: Mapping[Node, Node], forced: set[Node], target: Target, link: str | None
) -> set[Node]:
    """The host's side. Each edge that a cut severs is a price paid; one with none cannot be cut."""
    import networkx as nx

    prices = latency.Prices(target, link)
    flow: nx.DiGraph[Hashable] = nx.DiGraph()

    def charge(start: Hashable, end: Hashable, ms: float) -> None:
        flow.add_edge(start, end, capacity=round(ms * _TICKS_PER_MS))

    for node, stand_in in in_int8.items():
        charge(_DEVICE, node, latency.on_host(node))
        if node in forced:
            flow.add_edge(node, _HOST)
        else:
            charge(node, _HOST, prices.on_device(stand_in))
    for value in dict.fromkeys(v for node in in_int8 for v in (*node.variables, *node.outputs)):
        producer = graph.producer(value)
        source = producer if producer in in_int8 else _DEVICE
        fetched, converted = (value, "fetched"), (value, "dequantized")
        charge(source, fetched, prices.fetching(value))
        charge(source, converted, latency.dequantizing(value))
        if value in graph.outputs:
            flow.add_edge(fetched, _HOST)
        for reader in filter(in_int8.__contains__, graph.consumers(value)):
            flow.add_edge(fetched, reader)
            if reader.op != Op.ARG_MAX:
                flow.add_edge(converted, reader)
            if source != _DEVICE:
                flow.add_edge(reader, source)  # nothing returns to the device
    _, (_, on_host) = nx.minimum_cut(flow, _DEVICE, _HOST)
    return {node for node in in_int8 if node in on_host}
