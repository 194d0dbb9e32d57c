"""The ranges that quantization-aware training learned, to which its model clips.

They are kept beside the graph, not in it: int8 clips to them for nothing. Whatever runs or writes
such a graph in float takes it `clipped`.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from edgeopt.ir.builder import Builder
from edgeopt.ir.graph import Graph, substitute
from edgeopt.ir.node import Node, Value
from edgeopt.ir.ops.names import RESHAPES, Op
from edgeopt.ir.pattern import P
from edgeopt.ir.rewrite import apply_rules, rule
from edgeopt.passes.base import Context, Pass

_LOWEST: dict[str | None, float] = {Op.RELU: 0.0, Op.RELU6: 0.0}
_HIGHEST: dict[str | None, float] = {Op.RELU6: 6.0}
_MOVING = (*RESHAPES, Op.TRANSPOSE, Op.CONCATENATION)


def clipped(graph: Graph) -> Graph:
    """The function that was trained, but for its rounding.

    x, with a learned range      becomes      MINIMUM(MAXIMUM(x, low), high)
    """
    ranges = graph.source.ranges
    if graph.is_quantized or not ranges:
        return graph
    b = Builder(graph.values)
    producers: dict[Value, Node] = {}
    new: dict[Value, Value] = {}

    def clip(x: Value, low: float, high: float) -> Value:
        node = producers.get(x)
        if node and node.op in _MOVING and node.activation == "NONE":
            # Before the join, so that an output's parts can still be told apart.
            return b.like(node, *(clip(v, low, high) if v.is_float else v for v in node.inputs))
        op = node.op if node else None
        if low > _LOWEST.get(op, -np.inf):
            x = b.op(Op.MAXIMUM, x, low)
        return b.op(Op.MINIMUM, x, high) if high < _HIGHEST.get(op, np.inf) else x

    def clip_each(values: Iterable[Value]) -> None:
        for value in values:
            if value.name in ranges:
                new[value] = clip(value, *_with_exact_zero(*ranges[value.name]))

    for value in graph.inputs:
        b.layer = value.name
        clip_each([value])
    for node in graph.nodes:
        b.nodes.append(substitute(node, new))
        producers.update(dict.fromkeys(node.outputs, b.nodes[-1]))
        b.layer = node.layer
        clip_each(node.outputs)
    outputs = tuple(new.get(value, value) for value in graph.outputs)
    result = Graph(tuple(b.nodes), graph.inputs, outputs, graph.source).without_dead_nodes()
    # A name stays with the numbers that the int8 tensor of that name holds.
    names = {}
    for old, now in new.items():
        if old is not now and old not in graph.inputs:
            names[old] = replace(old, name=b.name(f"{old.name}/unclipped"))
            names[now] = replace(now, name=old.name)
    return result.substitute(names)


def _with_exact_zero(low: float, high: float) -> tuple[float, float]:
    """Training shifts a range so that zero is one of its 256 steps."""
    low, high = min(low, 0.0), max(high, 0.0)
    step = (high - low) / 255
    below = round(-low / step) if step else 0
    return -below * step, (255 - below) * step


def _keep_ranges(graph: Graph, context: Context) -> Graph:
    """Take out the rounding that training simulated, and keep its ranges for the quantizer.

        float x -> QUANTIZE -> DEQUANTIZE      becomes      x, with that range

    Only in a graph that computes nothing on integers.
    """
    ranges = dict(graph.source.ranges)

    @rule(P(Op.DEQUANTIZE, P(Op.QUANTIZE, "x")), shared=True)
    def strip(b: Builder, node: Node, x: Value) -> Value | None:
        steps = node.input
        if not (x.is_float and steps.quant and steps.dtype.itemsize == 1):
            return None
        if x.is_constant:
            rounded = steps.quant.quantize(x.array, steps.dtype)
            return x.with_data(steps.quant.dequantize(rounded))
        if steps.quant.per_channel:
            return None
        limits = np.iinfo(steps.dtype)
        low, high = steps.quant.dequantize(np.array([limits.min, limits.max])).tolist()
        ranges[x.name] = ranges[node.output.name] = low, high
        return x

    stripped = apply_rules(graph, strip)
    if stripped is graph or stripped.is_quantized:
        return graph
    known = {name: bounds for name, bounds in ranges.items() if name in stripped.values}
    return replace(stripped, source=replace(graph.source, ranges=known))


keep_learned_ranges = Pass("keep-learned-ranges", _keep_ranges)
