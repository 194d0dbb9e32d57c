"""The places where a graph computes a function that has a close form."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from edgeopt.ir.graph import Graph
from edgeopt.ir.node import FLOAT, Array, Node, Value
from edgeopt.ir.operands import is_8_bit
from edgeopt.ir.ops.names import Op
from edgeopt.ir.pointwise import compute
from edgeopt.passes.spellings import find_spellings

_ACTIVATIONS = ("elu", "gelu", "gelu_tanh", "mish", "selu", "softplus")
# Without one of these, a function is spelled in ops that map.
_LACKING = {Op.DEQUANTIZE, Op.DIV, Op.ELU, Op.EXP, Op.GELU, Op.LOG, Op.POW, Op.SQRT}
_OPS: dict[str, str] = {Op.DIV: "division", Op.SQRT: "sqrt"}


@dataclass(frozen=True)
class FunctionMatch:
    """In an int8 file it runs from int8 to int8, round any float ops between."""

    function: str
    operands: tuple[Value, ...]
    nodes: tuple[Node, ...]
    factor: float = 1.0

    @property
    def y(self) -> Value:
        return self.nodes[-1].output

    def exactly(self, *operands: Array) -> Array:
        return compute(self.nodes, dict(zip(self.operands, operands)))[self.y]


def find_matches(graph: Graph) -> list[FunctionMatch]:
    if not _lacks(graph.nodes):
        return []
    matches = [
        FunctionMatch(each.function, (each.x,), each.nodes, each.factor)
        for each in find_spellings(graph)
        if each.function in _ACTIVATIONS and each.x.is_float != graph.is_quantized
    ]
    spelled = {node for match in matches for node in match.nodes}
    for node in graph.nodes:
        if node.op in _OPS and node.variables and node not in spelled:
            matches += _around(graph, node)
    return [match for match in matches if _lacks(match.nodes) and _is_workable(match.y)]


def _lacks(nodes: tuple[Node, ...]) -> bool:
    return any(node.op in _LACKING for node in nodes)


def _around(graph: Graph, node: Node) -> Iterator[FunctionMatch]:
    if not graph.is_quantized or node.output.quant:
        yield FunctionMatch(_OPS[node.op], node.inputs, (node,))
        return
    before = {value: graph.producer(value) for value in node.variables}
    entries = {value: each for value, each in before.items() if each and each.op == Op.DEQUANTIZE}
    exits = graph.consumers(node.output)
    if len(entries) == len(before) and [each.op for each in exits] == [Op.QUANTIZE]:
        operands = tuple(entries[v].input if v in entries else v for v in node.inputs)
        yield FunctionMatch(_OPS[node.op], operands, (*entries.values(), node, *exits))


def _is_workable(y: Value) -> bool:
    return bool(y.size) and (is_8_bit(y) or (y.dtype == FLOAT and not y.signature))
