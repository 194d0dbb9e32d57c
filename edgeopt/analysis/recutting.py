"""Moves the cut of a graph that is already quantized. The body keeps every byte that it had."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from edgeopt.analysis.ending import ending, with_all_behind
from edgeopt.analysis.partition import minimum_cut
from edgeopt.errors import ModelError
from edgeopt.ir.builder import Builder
from edgeopt.ir.graph import Graph
from edgeopt.ir.node import FLOAT, Node, Value
from edgeopt.ir.ops.names import CONVERSIONS, Op
from edgeopt.ir.ops.table import OPS
from edgeopt.targets.rule import tensors
from edgeopt.targets.target import Target


def longer_tail(
    graph: Graph, target: Target, link: str | None, refused: Collection[Node]
) -> set[Node]:
    """Behind the fastest cut that is ahead of these ops, and of the tail that it has already."""
    last = ending(graph)
    in_float = (node for node in last if any(value.is_float for value in tensors(node)))
    forced = with_all_behind(graph, [*refused, *in_float])
    if not target.timing:
        return forced
    movable = {node: node for node in graph.nodes if node in last or node in forced}
    return minimum_cut(graph, movable, forced, target, link)


def with_float_tail(
    graph: Graph, tail: Collection[Node], as_bytes: Collection[Value] = ()
) -> tuple[Graph, dict[Node, Node]]:
    """The graph, and what each op became. Outputs of the tail are float, but for `as_bytes`.

    The tail's weights are the int8 ones, dequantized: the layers may have been trained as those.
    """
    b = Builder(graph.values)
    b.nodes += (node for node in graph.nodes if node not in tail)
    became = {node: node for node in b.nodes}
    floats: dict[Value, Value] = {}

    def in_float(value: Value) -> Value:
        if value not in floats:
            if not value.quant:
                return value
            if value.is_constant:
                return Value.constant(value.name, value.real)
            floats[value] = b.op(Op.DEQUANTIZE, value, dtype=FLOAT)
        return floats[value]

    for node in filter(tail.__contains__, graph.nodes):
        b.layer = node.layer
        if node.op in CONVERSIONS and not node.input.is_constant:
            floats[node.output] = in_float(node.input)
            continue
        if node.op not in OPS and any(value.quant for value in node.outputs):
            raise ModelError(f"edgeopt cannot write {node} in float.")
        inputs = tuple(map(in_float, node.inputs))
        floats |= {v: Value(v.name, v.shape) for v in node.outputs if v.quant}
        outputs = tuple(floats.get(value, value) for value in node.outputs)
        version = node.version if inputs == node.inputs else None
        b.nodes.append(replace(node, inputs=inputs, outputs=outputs, version=version))
        became[node] = b.nodes[-1]

    # Each output keeps its name, by which programs and states know it.
    names: dict[Value, str] = {}
    given = {value: value for value in graph.outputs}
    for value in [each for each in given if each in floats and graph.producer(each) in tail]:
        result = floats[value]
        b.layer = value.name
        if value.quant and value in as_bytes:
            if result.name == value.name:
                names[result] = b.name(f"{value.name}/float")
            b.nodes.append(Node(Op.QUANTIZE, (result,), (value,), {}, value.name))
            continue
        if result in names or result in given.values():  # two outputs of one tensor
            result = b.reshape(result, result.shape)
        names[result], given[value] = value.name, result
    whole = Graph(
        tuple(b.nodes), graph.inputs, tuple(given[v] for v in graph.outputs), graph.source
    )
    named = whole.substitute({value: replace(value, name=name) for value, name in names.items()})
    renamed = dict(zip(whole.nodes, named.nodes))
    return named, {old: renamed[new] for old, new in became.items()}
