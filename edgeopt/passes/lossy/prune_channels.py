from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from edgeopt.analysis.channels import ChannelGroup, ChannelMap, trace_channels
from edgeopt.analysis.cost import multiply_adds
from edgeopt.analysis.memory import Memory
from edgeopt.analysis.prediction import predict
from edgeopt.errors import EdgeoptError
from edgeopt.ir.graph import Graph, substitute
from edgeopt.ir.node import Array, Node, Value
from edgeopt.ir.operands import bias_of, has_real_weights, with_numbers
from edgeopt.ir.ops.names import Op
from edgeopt.ir.ops.table import WEIGHTED
from edgeopt.ir.rewrite import note_decline
from edgeopt.passes.base import Context, lossy
from edgeopt.passes.gates import open_gates
from edgeopt.passes.lossy.importance import importance
from edgeopt.passes.lossy.matches import Layers, chosen, require_share
from edgeopt.passes.lower import lower
from edgeopt.passes.recovery.folding import folded_for_fitting
from edgeopt.passes.recovery.reconstruction import reconstruct
from edgeopt.passes.repeating import repeated
from edgeopt.targets.target import MIB, Target

_FINE = 4  # a layer under one set of lanes still costs its readers less with each word it loses
_LOOK_AHEAD = 3  # widths tried for each cut, since the next one alone may save nothing
_UNITS = {"": 1, "k": 10**3, "m": 10**6, "ki": 2**10, "mi": 2**20}


@lossy("prune-channels", reconstructs=True)
def prune_channels(
    graph: Graph,
    context: Context,
    ratio: float | None = None,
    size: float | str | None = None,
    of: str = "bytes",
    layers: Layers = None,
) -> Graph:
    """Remove whole filters, those that matter least for the cache that they take.

        CONV(192 filters) -> DEPTHWISE(192) -> CONV      becomes
        CONV(128 filters) -> DEPTHWISE(128) -> CONV

    `ratio=0.5` removes half of the on-chip bytes, and `size=4MiB` leaves that many. With neither,
    it prunes until the model fits the low end of the cache's capacity. `of=parameters`,
    `of=multiply-adds` or `of=time` counts that in place of bytes. Time is predicted: computing,
    and streaming over `--link` what the cache cannot hold.
    Channels are followed through residual adds, concatenations, splits, shuffles, depthwise layers
    and gates, and widths end on multiples of the target's lanes.
    """
    excess = _excess(graph, context, ratio, size, of)
    if excess(graph) <= 0:
        if ratio is None and size is None:
            note_decline(
                graph.source.name, "the model already fits the cache. Give it ratio= or size="
            )
        return graph
    graph = folded_for_fitting(graph, context)
    channels = trace_channels(graph, "remove")
    groups = chosen(channels.groups, layers, lambda group: group.producers)
    scores = importance(graph, channels, context) if groups else np.zeros(0)
    cuts = _cheapest_first(graph, channels, groups, scores, context, of)

    def staying(count: int) -> Array:
        return ~np.isin(np.arange(len(channels.free)), np.concatenate([[], *cuts[:count]]))

    def enough(count: int) -> bool:
        return excess(repeated(graph, channels, staying(count))) <= 0

    if not enough(len(cuts)):
        left = _total(repeated(graph, channels, staying(len(cuts))), context, of)
        raise UnreachableError(
            f"prune-channels cannot get that far: with every layer that it may change at its "
            f"narrowest, {left / _total(graph, context, of):.0%} of the {of} would be left."
        )
    stays = staying(bisect_left(range(len(cuts)), True, key=enough))
    kept = {value.name: stays[ids] for value, ids in channels.ids.items()}
    return reconstruct(repeated(graph, channels, stays), graph, context, kept)


class UnreachableError(EdgeoptError):
    """No pruning makes the model that small."""


def _excess(
    graph: Graph, context: Context, ratio: float | None, size: float | str | None, of: str
) -> Callable[[Graph], float]:
    """By how much a graph is over the goal."""
    target = context.target
    known = ["bytes", "parameters", "multiply-adds", *(["time"] if target.timing else [])]
    if of not in known:
        raise EdgeoptError(f"For {target.name}, of= takes one of {', '.join(known)}, not {of}.")
    if ratio is not None and size is not None:
        raise EdgeoptError("prune-channels takes a ratio or a size, not both.")
    if ratio is not None:
        goal = (1 - require_share("ratio", ratio)) * _total(graph, context, of)
    elif size is not None:
        goal = _amount(size)
    elif target.cache and of == "bytes":
        return lambda graph: overflow(graph, target)
    else:
        raise EdgeoptError("prune-channels needs ratio= or size= here: there is no cache to fit.")
    if of == "bytes" and target.cache and ratio != 0:
        return lambda graph: _quantized_memory(graph, target).needed_bytes - goal
    return lambda graph: _total(graph, context, of) - goal


def overflow(graph: Graph, target: Target) -> int:
    """The bytes by which the parameters may pass the low end of the cache's capacity."""
    if not target.cache:
        return 0
    memory = _quantized_memory(graph, target)
    return memory.needed_bytes - memory.capacity_bytes[0]


def _quantized_memory(graph: Graph, target: Target) -> Memory:
    """With room for what recovery or the quantizer may add: biases, and a layer in each swish."""
    lowered = lower(graph, target)
    lowered = lowered.with_nodes(map(_with_a_bias, lowered.nodes))
    memory = predict(open_gates(lowered, lowered.values), target).memory
    assert memory
    return memory


def _with_a_bias(node: Node) -> Node:
    if not has_real_weights(node) or bias_of(node).any():
        return node
    return with_numbers(node, node.weights.array, np.ones(node.output.channels))


def _total(graph: Graph, context: Context, of: str) -> float:
    target = context.target
    lowered = lower(graph, target)
    if of == "time" and (link := context.timed_link):
        streaming = predict(lowered, target).latency_ms[link].streaming
        return streaming + sum(_cost(node, target, of) for node in lowered.nodes)
    if not target.cache:
        return sum(_cost(node, target, of) for node in lowered.nodes)
    prediction = predict(lowered, target)
    if of == "bytes" and prediction.memory:
        return prediction.memory.needed_bytes
    return prediction.cost.multiply_adds if of == "multiply-adds" else prediction.cost.parameters


def _amount(size: float | str) -> float:
    match = re.fullmatch(r"(\d+(?:\.\d+)?)\s*([km]i?|)b?", str(size).lower())
    if not match or not float(match[1]):
        raise EdgeoptError(f"size={size} is not a size. Write it like 6MiB, 500k or 2000000.")
    return float(match[1]) * _UNITS[match[2]]


def _cheapest_first(
    graph: Graph,
    channels: ChannelMap,
    groups: Sequence[ChannelGroup],
    scores: Array,
    context: Context,
    of: str,
) -> list[Array]:
    """Every cut, as the ids that it removes, in order of importance lost for each unit saved."""
    target = context.target
    layers = [node for node in graph.nodes if has_real_weights(node)]
    widths = {node: np.array([node.weights.channels, node.output.channels]) for node in layers}
    ranked = [group.ids[np.argsort(-scores[group.ids], kind="stable")] for group in groups]
    # For each group, the inputs and outputs that each layer loses with one of its channels.
    reach = [_reach(layers, channels, ids[0]) for ids in ranked]
    resized = cache(_resized)
    # Until these bytes are gone, each one that goes also saves its time on the link.
    uncached = overflow(graph, target) if of == "time" else 0

    @cache
    def cost(node: Node, inputs: int, outputs: int, is_streaming: bool) -> float:
        layer = resized(node, inputs, outputs)
        return _cost(layer, target, of) + (_streaming_ms(layer, context) if is_streaming else 0)

    def best_cut(index: int) -> tuple[float, int]:
        ids, options = ranked[index], [(np.inf, 0)]
        for width in _narrower(len(ids), target.lanes)[:_LOOK_AHEAD]:
            saved = sum(
                cost(node, *widths[node], uncached > 0)
                - cost(node, *widths[node] - each * (len(ids) - width), uncached > 0)
                for node, each in reach[index].items()
            )
            options.append((scores[ids[width:]].sum() / max(saved, 1e-12), width))
        return min(options)

    def cache_taken(index: int) -> int:
        nodes = (resized(node, *widths[node]) for node in reach[index])
        return sum(target.cache.stored(node).on_chip for node in nodes) if target.cache else 0

    offers, cuts = [best_cut(index) for index in range(len(groups))], []
    while offers and min(offers)[1]:
        index = offers.index(min(offers))
        ranked[index], cut = np.split(ranked[index], [offers[index][1]])
        cuts.append(cut)
        was_streaming, before = uncached > 0, cache_taken(index)
        for node, each in reach[index].items():
            widths[node] -= each * len(cut)
        uncached -= before - cache_taken(index)
        for other, nodes in enumerate(reach):
            if (was_streaming and uncached <= 0) or not nodes.keys().isdisjoint(reach[index]):
                offers[other] = best_cut(other)
    return cuts


def _reach(layers: Sequence[Node], channels: ChannelMap, channel: int) -> dict[Node, Array]:
    sides = {node: (channels.read_by(node), channels.ids[node.output]) for node in layers}
    counts = {node: np.array([(ids == channel).sum() for ids in sides[node]]) for node in layers}
    return {node: each for node, each in counts.items() if each.any()}


def _narrower(width: int, lanes: int) -> list[int]:
    """The widths below this one that waste no lanes, widest first."""
    lanes = max(lanes, 2 * _FINE)
    return [*range(_FINE, min(width, lanes), _FINE), *range(lanes, width, lanes)][::-1]


def _resized(node: Node, inputs: int, outputs: int) -> Node:
    """The layer with other widths, and no numbers in its weights."""
    x, weights, y = node.input, node.weights, node.output
    first = 1 if node.op == Op.DEPTHWISE_CONV_2D else outputs
    blank = np.broadcast_to(np.float32(1), (first, *weights.shape[1:-1], inputs))
    shapes = {
        x: replace(x, shape=(*x.shape[:-1], x.channels * inputs // weights.channels)),
        y: replace(y, shape=(*y.shape[:-1], outputs)),
    }
    return substitute(node, {weights: Value.constant("blank", blank), **shapes})


def _cost(node: Node, target: Target, of: str) -> float:
    if of == "time" and target.timing:
        return target.timing.compute(node)
    if of == "bytes" and target.cache:
        return target.cache.stored(node).on_chip
    if of == "multiply-adds":
        return multiply_adds(node)
    return node.weights.size if node.op in WEIGHTED else 0


def _streaming_ms(node: Node, context: Context) -> float:
    target, link = context.target, context.timed_link
    assert target.cache and target.timing and link
    traffic = target.cache.stored(node).payload * target.timing.streams(node)
    return traffic / MIB * target.timing.links[link].per_streamed_mib
