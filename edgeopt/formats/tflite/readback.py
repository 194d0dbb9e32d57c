"""A written file as the `tflite` package reads it, which shares no code with our own reader."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from edgeopt.formats.tflite.options import enum_names
from edgeopt.ir.graph import Graph
from edgeopt.ir.indices import fixed_indices
from edgeopt.ir.node import ABSENT, Node
from edgeopt.ir.ops.table import version_of


class MiswrittenError(Exception):
    """The file does not say what the graph does. It is a bug in edgeopt."""


def read_back(content: bytes, graph: Graph) -> None:
    """Check each op's code, version and operand types."""
    if fault := next(_Inspector(content).faults(graph), None):
        raise MiswrittenError(f"the file was written wrongly: {fault}")


class _Inspector:
    def __init__(self, content: bytes) -> None:
        import tflite  # 40 ms, which only a command that writes a model needs

        self.model = tflite.Model.GetRootAs(content)
        self.op_names = enum_names(tflite.BuiltinOperator)
        self.type_names = enum_names(tflite.TensorType)

    def faults(self, graph: Graph) -> Iterator[str]:
        for index, each in enumerate((graph, *graph.source.subgraphs)):
            subgraph = self.model.Subgraphs(index)
            if (count := subgraph.OperatorsLength()) != len(each.nodes):
                yield f"it has {count} ops, not {len(each.nodes)}"
            tensors = map(subgraph.Tensors, range(subgraph.TensorsLength()))
            types = [self.type_names[tensor.Type()].lower() for tensor in tensors]
            for node, operator in zip(each.nodes, map(subgraph.Operators, range(count))):
                found = (*self._code_faults(node, operator), *_type_faults(node, operator, types))
                yield from (f"{node} {fault}" for fault in found)

    def _code_faults(self, node: Node, operator: Any) -> Iterator[str]:
        code = self.model.OperatorCodes(operator.OpcodeIndex())
        name = self.op_names.get(code.BuiltinCode())
        # An op that is newer than the package is carried through, and has no name there.
        if name != node.op and (name or node.op in self.op_names.values()):
            yield f"reads back as {name or code.BuiltinCode()}"
        if code.Version() != version_of(node):
            yield f"has version {code.Version()}, not {version_of(node)}"


def _type_faults(node: Node, operator: Any, types: list[str]) -> Iterator[str]:
    inputs = list(map(operator.Inputs, range(operator.InputsLength())))
    outputs = map(operator.Outputs, range(operator.OutputsLength()))
    found = [types[index] if index >= 0 else None for index in (*inputs, *outputs)]
    meant = [None if v is ABSENT else v.dtype.name for v in (*node.inputs, *node.outputs)]
    if found != meant:
        yield f"has the types {found}, not {meant}"
    elif wide := {found[place] for place in fixed_indices(node)} - {"int32", None}:
        yield f"has indices of {wide.pop()}, which old runtimes misread"
