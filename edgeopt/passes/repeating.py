"""Takes channels out of a graph, or repeats them, in every tensor and weight that has them."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from edgeopt.analysis.channels import ChannelMap, picked_channels
from edgeopt.ir.builder import Builder
from edgeopt.ir.graph import Graph, substitute
from edgeopt.ir.node import Array, Node, Value
from edgeopt.ir.ops.names import Op
from edgeopt.ir.ops.table import WEIGHTED

# The operand whose last number is the output's channel count.
_SHAPE_OPERAND: dict[str, int] = {Op.RESHAPE: 1, Op.TRANSPOSE_CONV: 0, Op.SLICE: 2}


def repeated(graph: Graph, channels: ChannelMap, copies: Array) -> Graph:
    """`copies` says how often each channel id is to be there. Layers read the copies' mean."""
    copies = copies.astype(int)
    counts = {v: copies[ids] for v, ids in channels.ids.items() if (copies[ids] != 1).any()}
    new = {v: replace(v, shape=(*v.shape[:-1], int(each.sum()))) for v, each in counts.items()}

    b = Builder(graph.values)

    def changed(node: Node) -> list[Node]:
        if counts.keys().isdisjoint((*node.inputs, *node.outputs)):
            return [node]
        if picks := picked_channels(node):
            b.layer, ends = node.layer, np.cumsum(counts[node.input])
            runs = np.split(np.arange(ends[-1]), ends[:-1])
            places = [np.concatenate([runs[channel] for channel in each]) for each in picks]
            results = (new.get(value, value) for value in node.outputs)
            return [_picking(b, new[node.input], *each) for each in zip(places, results)]
        outputs = copies[channels.ids[node.output]]
        inputs = copies[channels.read_by(node)] if node.op in WEIGHTED else outputs
        operands = tuple(
            _constant(node, index, inputs, outputs) if value.is_constant else value
            for index, value in enumerate(node.inputs)
        )
        attrs = dict(node.attrs)
        if attrs.get("new_shape"):
            attrs["new_shape"] = new[node.output].shape
        return [substitute(replace(node, inputs=operands, attrs=attrs), new)]

    return graph.with_nodes(each for node in graph.nodes for each in changed(node))


def _picking(b: Builder, x: Value, places: Array, result: Value) -> Node:
    if (np.diff(places) == 1).all():
        b.op(Op.SLICE, x, b.ints([0] * (x.rank - 1) + [places[0]]), b.ints(result.shape))
    else:
        b.op(Op.GATHER, x, b.ints(places), axis=x.rank - 1)
    return replace(b.nodes[-1], outputs=(result,))


def _constant(node: Node, index: int, inputs: Array, outputs: Array) -> Value:
    value = node.inputs[index]
    if _SHAPE_OPERAND.get(node.op) == index:
        return value.with_data([*value.ints[:-1], outputs.sum()])
    if node.op in WEIGHTED and node.op != Op.DEPTHWISE_CONV_2D and index == 1:
        shared = value.array.repeat(outputs, axis=0) / np.maximum(inputs, 1, dtype=np.float32)
        return value.with_data(shared.repeat(inputs, axis=-1))
    if value.is_float and value.channels == len(outputs):
        return value.with_data(value.array.repeat(outputs, axis=-1))
    return value
