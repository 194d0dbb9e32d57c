"""Which channels are coupled: they can only be removed, or scaled, together.

Every channel (position on the last axis) of every tensor gets an id, and coupled channels share
one. Pruning removes an id everywhere; equalization multiplies it by one factor everywhere.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from typing import Literal

import numpy as np

from edgeopt.analysis.ending import ending
from edgeopt.ir.graph import Graph
from edgeopt.ir.node import Array, Node, Value
from edgeopt.ir.ops.layout import permutation, slices, spelled_out, split_axis
from edgeopt.ir.ops.names import Op
from edgeopt.ir.ops.reductions import axes
from edgeopt.ir.ops.spec import Channels
from edgeopt.ir.ops.table import OPS, WEIGHTED, can_infer

Purpose = Literal["remove", "scale", "scale gates"]

_SATURATING = {Op.LOGISTIC, Op.TANH, Op.RELU6}
_PICKING = (Op.SLICE, Op.STRIDED_SLICE, Op.SPLIT, Op.SPLIT_V, Op.GATHER)


@dataclass(frozen=True)
class ChannelGroup:
    """The free ids that some layers write between them, such as both sides of a residual add."""

    ids: Array
    producers: tuple[Node, ...]


@dataclass(frozen=True)
class ChannelMap:
    ids: dict[Value, Array]
    free: Array  # by id: False where it reaches an input, an output or an op that we cannot follow
    groups: list[ChannelGroup]

    def read_by(self, node: Node) -> Array:
        """The id at each position of a convolution's or dense layer's input axis."""
        return np.resize(self.ids[node.input], node.weights.channels)


def trace_channels(graph: Graph, purpose: Purpose) -> ChannelMap:
    """A factor ends at a depthwise layer and cannot cross a nonlinearity; a removal crosses both.

    For scaling, a fused ReLU6 counts as a ReLU: the caller keeps the channels below its ceiling.
    In x * gate, x carries the factor, or else the gate does for "scale gates".
    """
    tracer = _Tracer(graph, purpose)
    for node in graph.nodes:
        tracer.visit(node)
    for value in (*graph.inputs, *graph.outputs):
        tracer.pin(value)
    return tracer.result()


class _Tracer:
    """A union-find over channels, in which id 0 stands for all that are pinned."""

    def __init__(self, graph: Graph, purpose: Purpose) -> None:
        from networkx.utils import UnionFind  # a tenth of a second that not every command needs

        self.graph, self.scaling = graph, purpose != "remove"
        self.by_gates = purpose == "scale gates"
        self.coupled: UnionFind[int] = UnionFind()
        self.count = 1
        self.ids: dict[Value, Array] = {}
        self.producers: list[Node] = []
        self.picked: list[Value] = []
        # What an ending leaves out of a map is not pruned: recovery compares those maps whole.
        self.ending = set() if self.scaling else ending(graph)

    def visit(self, node: Node) -> None:
        if not self.scaling and node not in self.ending and (picks := picked_channels(node)):
            self.ids.update((y, self._of(node.input)[each]) for y, each in zip(node.outputs, picks))
            self.picked += node.outputs
            return
        ids = self._through(node) if can_infer(node) and node.variables else None
        if ids is None:
            for value in (*node.variables, *node.outputs):
                self.pin(value)
            return
        self.ids.update(dict.fromkeys(node.outputs, ids))
        if self.scaling and node.activation not in ("NONE", "RELU", "RELU6"):
            self.pin(node.output)

    def pin(self, value: Value) -> None:
        self.coupled.union(0, *set(self._of(value).tolist()))

    def result(self) -> ChannelMap:
        roots = np.arange(self.count)
        for coupled in self.coupled.to_sets():
            roots[list(coupled)] = min(coupled)
        unique, compact = np.unique(roots, return_inverse=True)
        ids = {value: compact[each] for value, each in self.ids.items()}
        # Layers that write the same id belong to one group.
        writers: dict[int, list[Node]] = defaultdict(list)
        for node in self.producers:
            for each in set(ids[node.output].tolist()) - {0}:
                writers[each].append(node)
        # Those that a split sends different ways do not, or pruning could leave one way empty.
        ways = [set(ids[value].tolist()) for value in self.picked]
        members: dict[tuple[tuple[Node, ...], tuple[bool, ...]], list[int]] = defaultdict(list)
        for each, nodes in sorted(writers.items()):
            members[tuple(nodes), tuple(each in way for way in ways)].append(each)
        groups = [ChannelGroup(np.array(each), nodes) for (nodes, _), each in members.items()]
        return ChannelMap(ids, unique != 0, groups)

    def _through(self, node: Node) -> Array | None:
        """The ids of the node's output, or None if channels cannot be followed through it."""
        rule, x = OPS[node.op].channels, node.input
        if node.op in (*WEIGHTED, Op.PRELU) and not node.only_input_varies:
            return None
        match rule:
            case Channels.MIX if node.weights.channels % x.channels == 0:
                return self._produce(node)
            case Channels.DEPTHWISE if self.scaling:
                return self._produce(node)
            case Channels.DEPTHWISE:
                return np.repeat(self._of(x), node.output.channels // x.channels)
            case Channels.POINTWISE if self.scaling:
                return None
            case Channels.PRODUCT if self.scaling:
                return self._through_one_factor(node)
            case Channels.LINEAR | Channels.POINTWISE | Channels.PRODUCT:
                return self._side_by_side(node)
            case Channels.CONCAT if len(node.variables) == len(node.inputs):
                if node.attrs["axis"] % x.rank == x.rank - 1:
                    return np.concatenate([self._of(part) for part in node.inputs])
                return self._side_by_side(node)
            case Channels.LAYOUT if _keeps_channels(node):
                return np.resize(self._of(x), node.output.channels)
        return None

    def _produce(self, node: Node) -> Array:
        self._of(node.input)
        self.producers.append(node)
        self.count += node.output.channels
        return np.arange(self.count - node.output.channels, self.count)

    def _side_by_side(self, node: Node) -> Array | None:
        whole = [value for value in node.variables if value.channels == node.output.channels]
        spread = [value for value in node.variables if value not in whole]
        if not whole or (spread and self.scaling):
            return None
        for value in spread:
            self.pin(value)
        if len(whole) > 1:
            for together in zip(*(self._of(value).tolist() for value in whole)):
                self.coupled.union(*together)
        return self._of(whole[0])

    def _through_one_factor(self, node: Node) -> Array | None:
        operands = sorted(node.variables, key=lambda v: (self._is_gate(v), -v.size))
        carrier, *others = reversed(operands) if self.by_gates else operands
        if carrier.channels != node.output.channels:
            return None
        for other in others:
            self.pin(other)
        return self._of(carrier)

    def _is_gate(self, value: Value) -> bool:
        node = self.graph.producer(value)
        if node and node.op in (Op.MUL, Op.RESHAPE) and len(node.variables) == 1:
            return self._is_gate(node.variables[0])
        return node is not None and not _SATURATING.isdisjoint((node.op, node.activation))

    def _of(self, value: Value) -> Array:
        return self.ids.setdefault(value, np.zeros(value.channels, int))


def picked_channels(node: Node) -> list[Array]:
    """The input's channels in each output, if all that it does is to split or shuffle them."""
    if node.op not in _PICKING or not can_infer(node) or len(node.variables) != 1:
        return []
    x = node.input
    if x.is_constant or any(y.shape[:-1] != x.shape[:-1] or y.rank != x.rank for y in node.outputs):
        return []
    channels = np.arange(x.channels)
    if node.op == Op.GATHER:
        is_plain = node.attrs["axis"] % x.rank == x.rank - 1 and not node.attrs["batch_dims"]
        return [channels[node.inputs[1].array]] if is_plain else []
    if node.op in (Op.SPLIT, Op.SPLIT_V):
        return np.split(channels, np.cumsum([y.channels for y in node.outputs])[:-1])
    *others, last = spelled_out(slices(node), x.rank)
    is_plain = all(isinstance(each, slice) and (each.step or 1) > 0 for each in others)
    return [channels[last]] if is_plain and isinstance(last, slice) else []


def _keeps_channels(node: Node) -> bool:
    """Whether the last axis comes through whole: once or, in a flatten, many times over."""
    x, last = node.input, node.input.rank - 1
    match node.op:
        case Op.RESHAPE | Op.SQUEEZE | Op.EXPAND_DIMS:
            return node.output.channels % x.channels == 0
        case Op.MEAN | Op.SUM | Op.REDUCE_MAX | Op.REDUCE_MIN:
            return last not in axes(node)
        case Op.TRANSPOSE:
            return permutation(node)[-1] == last
        case Op.SPLIT | Op.SPLIT_V:
            return split_axis(node) != last
        case Op.SLICE | Op.STRIDED_SLICE:
            positions = np.broadcast_to(np.arange(x.channels), x.shape)[slices(node)]
            first_row = positions.flat[: x.channels].tolist()
            return node.output.channels == x.channels and first_row == list(range(x.channels))
    return node.output.channels == x.channels
