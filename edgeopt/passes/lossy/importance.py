"""How much the model's output depends on each channel, given the channels that stay."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from edgeopt.analysis.channels import ChannelMap
from edgeopt.analysis.ending import learned_part
from edgeopt.frameworks import tensorflow
from edgeopt.ir.batching import takes_batches
from edgeopt.ir.graph import Graph
from edgeopt.ir.node import Array, Node, Value
from edgeopt.ir.ops.names import Op
from edgeopt.passes.base import Context
from edgeopt.passes.lower import runnable
from edgeopt.passes.quantize.levels import find_levels
from edgeopt.passes.recovery.observation import fitting_samples, observe
from edgeopt.passes.windows import mixes_channels
from edgeopt.runtime.litert import Sample
from edgeopt.training.batches import Feed
from edgeopt.training.cells import CellDistillation, Level
from edgeopt.training.distillation import TEMPERATURE, ends
from edgeopt.training.executor import Tensor, computable_part, execute

# The share of a channel that is taken to be its own, however well the others predict it.
_OWN = 0.05
_ROWS_PER_CHANNEL = 1 / 8  # with so few, a correlation is believed by half
_BATCH = 8  # gradients of every layer's input are held for so many samples


def importance(graph: Graph, channels: ChannelMap, context: Context) -> Array:
    """By channel id. Without data, it is the size of the weights that read the channel."""
    levels = [] if context.data is None else find_levels(graph, context.data, runnable)
    part = learned_part(graph) if levels else graph
    part = part if context.data is None else computable_part(part)
    mixing = filter(mixes_channels, part.nodes)
    readers = [node for node in mixing if channels.free[channels.ids[node.input]].any()]
    scores = np.zeros(len(channels.free))
    if context.data is None:
        for node in readers:
            squares = np.square(node.weights.array).reshape(-1, node.weights.channels).sum(axis=0)
            np.add.at(scores, channels.read_by(node), squares / (squares.mean() + 1e-30))
        return scores
    samples = fitting_samples(graph, context)
    seen = observe(graph, [_before_flatten(graph, node) for node in readers], samples)
    means = {value: table.mean(axis=0) for value, table in seen.items()}
    scores = _sensitivity(part, levels, channels, means, samples, context.seed)
    for group in channels.groups:
        tables = [_columns(table, channels.ids[v], group.ids) for v, table in seen.items()]
        if alike := [_correlation(table) for table in tables if table is not None]:
            scores[group.ids] = _beyond_the_others(scores[group.ids], np.mean(alike, axis=0))
    return scores


def _before_flatten(graph: Graph, reader: Node) -> Value:
    node = graph.producer(reader.input)
    flattens = node and node.op == Op.RESHAPE and node.output.channels % node.input.channels == 0
    return node.input if node and flattens else reader.input


def _sensitivity(
    graph: Graph,
    levels: Sequence[Level],
    channels: ChannelMap,
    means: dict[Value, Array],
    samples: Sequence[Sample],
    seed: int,
) -> Array:
    """The squared change of the outputs, to first order, were a channel held at its mean."""
    tf, rng, cells = tensorflow(), np.random.default_rng(seed), CellDistillation(levels)
    heads = dict.fromkeys(cells.taps) or ends(graph)
    size = min(_BATCH, len(samples)) if takes_batches(graph) else 1

    def effects(inputs: list[Tensor], noise: list[Tensor]) -> list[Tensor]:
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            values = execute(graph, inputs)
            if levels:
                probe = list(cells.probes(values, dict(zip(heads, noise))))
            else:
                probe = list(map(_probe, heads.values(), (values[name] for name in heads), noise))
        watched = [values[value.name] for value in means]
        gradients = tape.gradient(probe, watched, unconnected_gradients="zero")
        return [
            tf.reduce_sum(tf.reshape(g * (values[v.name] - mean), (size, -1, v.channels)), 1)
            for g, (v, mean) in zip(gradients, means.items())
        ]

    traced = tf.function(effects, autograph=False)
    scores = np.zeros(len(channels.free))
    shapes = [graph.values[name].shape for name in heads]
    for batch in Feed(samples).batches(graph, (), size, len(samples) // size):
        noise = [rng.standard_normal((size * first, *rest), np.float32) for first, *rest in shapes]
        total = np.zeros((len(scores), size))
        for value, effect in zip(means, traced(batch.inputs, noise)):
            np.add.at(total, channels.ids[value], effect.numpy().T)
        scores += np.square(total).sum(axis=1)
    return scores


def _probe(op: str | None, x: Tensor, noise: Tensor) -> Tensor:
    """A random projection whose squared gradient averages to the distillation loss's curvature."""
    tf = tensorflow()
    if op == Op.SOFTMAX:
        p = tf.nn.softmax(x / TEMPERATURE)
        direction = tf.sqrt(p) * noise - p * tf.reduce_sum(tf.sqrt(p) * noise, -1, keepdims=True)
    elif op == Op.LOGISTIC:
        direction = noise * tf.sqrt(tf.sigmoid(x / TEMPERATURE) * tf.sigmoid(-x / TEMPERATURE))
    else:
        direction = noise / (tf.math.reduce_std(x) + 1e-6)
    return tf.reduce_sum(x * tf.stop_gradient(direction)) / np.sqrt(np.prod(x.shape[1:]))


def _columns(table: Array, ids: Array, wanted: Array) -> Array | None:
    present, first = np.unique(ids, return_index=True)
    if not np.isin(wanted, present).all():
        return None
    return table[:, first[np.searchsorted(present, wanted)]]


def _correlation(table: Array) -> Array:
    """Shrunk towards none, the more so the fewer the rows."""
    table = (table - table.mean(axis=0)) / (table.std(axis=0) + 1e-12)
    rows, columns = table.shape
    own = _OWN + (1 - _OWN) * columns / (columns + rows / _ROWS_PER_CHANNEL)
    return np.asarray((1 - own) * (table.T @ table) / rows + own * np.eye(columns))


def _beyond_the_others(scores: Array, correlation: Array) -> Array:
    """Take the channels best first, scoring each for what those before it do not predict.

    This is a Cholesky factorization with pivoting. Reconstruction makes the prediction come true.
    """
    count = len(scores)
    factor, result = np.zeros((count, count), np.float32), np.zeros(count)
    unexplained, waiting = correlation.diagonal().copy(), np.ones(count, bool)
    for rank in range(count):
        best = np.where(waiting, scores * unexplained, -np.inf).argmax()
        result[best], waiting[best] = scores[best] * unexplained[best], False
        left = correlation[best] - factor[:rank, best] @ factor[:rank]
        factor[rank] = left / np.sqrt(max(unexplained[best], 1e-6))
        unexplained -= np.square(factor[rank])
    return result
