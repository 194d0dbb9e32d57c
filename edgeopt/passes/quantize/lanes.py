"""Carries the noisiest channels several times over, in lanes that the device has idle.

    conv -> x -> ... -> w x      becomes      conv -> x - s/4, x + s/4 -> ... -> w/2 and w/2

The copies are offset by parts of a step s, so they round differently, and their mean is finer.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from edgeopt.analysis.channels import ChannelGroup, ChannelMap, picked_channels, trace_channels
from edgeopt.ir.graph import Graph
from edgeopt.ir.node import Array
from edgeopt.ir.operands import bias_of, has_real_weights, with_numbers
from edgeopt.ir.ops.names import Op
from edgeopt.passes.quantize.noise import NoiseModel
from edgeopt.passes.quantize.observed import Observed
from edgeopt.passes.quantize.plan import Plan, Scheme
from edgeopt.passes.quantize.spending import Offer, Purse
from edgeopt.passes.repeating import repeated

_MOST_COPIES = 8
_LEAST_SHARE = 0.02  # of the noise, for a group of channels to be looked at
_MORE_WORDS = (0, 1, 2, 3, 4, 6, 8, 12, 16)  # that are tried, after filling the last one


def with_copies(observed: Observed, scheme: Scheme, purse: Purse) -> Observed:
    graph = observed.graph
    channels = trace_channels(graph, "remove")
    model, ones = NoiseModel(observed, scheme, channels), np.ones(len(channels.free), int)
    noise, total = np.zeros(len(ones)), model.pulls(ones.astype(float)).total
    for name, each in model.by_tensor(ones).items():
        if (ids := channels.ids.get(graph.values[name])) is not None:
            np.add.at(noise, ids, each)
    noise[observed.fixed(channels) | _unrepeatable(graph, channels)] = 0
    offers = [
        list(_offers(graph, channels, group, noise, scheme.target.word, purse))
        for group in channels.groups
        if noise[group.ids].sum() > _LEAST_SHARE * total
    ]
    added = purse.buy([row for row in offers if row], total / 2)  # about what will be left
    return observed.repeated(channels, ones + sum(added)) if added else observed


def with_offsets(observed: Observed, plan: Plan) -> Graph:
    """The graph, with each layer's copies spread over one step of its output."""
    graph, quants = observed.graph, plan.quants(observed.graph)
    offsets = {name: places * quants[name].scale[0] for name, places in observed.places.items()}
    return graph.with_nodes(
        with_numbers(node, node.weights.array, bias_of(node) + offsets[node.output.name])
        if has_real_weights(node) and node.output.name in offsets
        else node
        for node in graph.nodes
    )


def _offers(
    graph: Graph, channels: ChannelMap, group: ChannelGroup, noise: Array, word: int, purse: Purse
) -> Iterator[Offer[Array]]:
    """Each is the copies added, by channel id. With k copies, 1/k of the noise is left."""
    counts = np.arange(1, _MOST_COPIES)
    gains = np.outer(noise[group.ids], 1 / counts - 1 / (counts + 1)).ravel()
    best_first, ops = np.argsort(-gains), {node.op for node in graph.nodes} | {Op.SLICE}
    for words in _MORE_WORDS:
        if 0 < (more := -len(group.ids) % word + words * word) <= np.count_nonzero(gains):
            added = np.bincount(group.ids[best_first[:more] // len(counts)], minlength=len(noise))
            wider = repeated(graph, channels, added + 1)
            if ops.issuperset(node.op for node in wider.nodes):
                yield Offer(added, gains[best_first[:more]].sum(), purse.price(graph, wider))


def _unrepeatable(graph: Graph, channels: ChannelMap) -> Array:
    """By id: where a structure is kept, a depthwise layer fans out, or a crop counts them."""
    fixed = ~channels.free
    for node in graph.nodes:
        fans_out = node.op == Op.DEPTHWISE_CONV_2D and node.output.channels > node.input.channels
        crops = node.op == Op.STRIDED_SLICE and not picked_channels(node)
        if fans_out or crops or node.layer in graph.source.keep:
            for value in (*node.variables, *node.outputs):
                fixed[channels.ids.get(value, 0)] = True
    return fixed
