"""Bias correction: move each bias until the int8 layer's mean output is the float layer's."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from itertools import chain
from math import ceil

import numpy as np

from edgeopt.ir.graph import Graph
from edgeopt.ir.node import Array, Node, Value
from edgeopt.ir.operands import with_numbers
from edgeopt.ir.ops.table import WEIGHTED
from edgeopt.passes.gates import find_gates
from edgeopt.passes.quantize.apply import apply, quantize_parameters
from edgeopt.passes.quantize.plan import Plan, bounds_of
from edgeopt.passes.quantize.statistics import Range, channel_means
from edgeopt.progress import track
from edgeopt.runtime.litert import CORES, Runner, Sample, in_parallel

Batch = list[Array]  # one tensor, sample by sample

_ASTRAY = 2.0  # times the usual sample's distance from the others: a further one counts less
_LEAST_ACTIVE = 1 / 3  # a channel that is on more seldom than this is corrected only in part
_VALUES_FOR_A_SHARE = 2**17


def correct_biases(
    graph: Graph, plan: Plan, samples: Sequence[Sample], ideal: Graph | None = None
) -> Graph:
    """Correct the layers in order, each on the int8 output of those before it.

    So no error is corrected twice. What the plan clips on purpose does not count as an error.
    `ideal` is the float graph, if this one's weights are rounded already.
    """
    quantized = apply(graph, plan)
    layers = [node for node in graph.nodes if node.op in WEIGHTED and plan.scheme.in_int8(node)]
    twins = (node for node in quantized.nodes if node.op in WEIGHTED and node.output.quant)
    bounds = _counted(graph, plan, layers)
    originals = {t: n for t, n in zip(twins, layers, strict=True) if n.output.name in bounds}
    if not originals:
        return graph
    means = channel_means(ideal or graph, samples, bounds)
    live = {value: list(batch) for value, batch in zip(quantized.inputs, zip(*samples))}
    reads_left = Counter(value for node in quantized.nodes for value in node.variables)
    corrected: dict[Node, Node] = {}
    pending: list[Node] = []
    for node in track(quantized.nodes, "Correcting biases", len(quantized.nodes)):
        if (layer := originals.get(node)) is None:
            pending.append(node)
            continue
        reads_left.subtract(value for each in pending for value in each.variables)
        kept = [value for each in pending for value in each.outputs if reads_left[value]]
        results, name = _run([*pending, node], live, [*kept, node.output]), layer.output.name
        shift = _shift(node.output, results.pop(node.output), means[name], bounds[name][0] == 0)
        live = {value: batch for value, batch in (live | results).items() if reads_left[value]}
        assert node.bias and node.input.quant and node.output.quant
        corrected[layer] = with_numbers(layer, layer.weights.array, node.bias.real + shift)
        steps = node.input.quant.scale[0], node.output.quant.scale[0]
        written = quantize_parameters(corrected[layer], plan.scheme, *steps)
        pending = [node.with_parameters(written.weights, written.inputs[-1])]
    return graph.with_nodes(corrected.get(node, node) for node in graph.nodes)


def _counted(graph: Graph, plan: Plan, layers: Sequence[Node]) -> dict[str, Range]:
    """For each layer to correct, the part of its range that counts.

    Ahead of a gate that is the positive part: a shift to suit the rest takes from what passes,
    and squeeze-excite makes more of that in each block.
    """
    quants = plan.quants(graph)
    bounds = {node.output.name: bounds_of(quants[node.output.name]) for node in layers}
    for gate in find_gates(graph):
        bounds.pop(gate.reader.output.name, None)  # it has to follow its input
        if gate.x.name in bounds and (high := bounds[gate.x.name][1]) > 0:
            bounds[gate.x.name] = 0.0, high
    return bounds


def _run(nodes: list[Node], live: dict[Value, Batch], outputs: list[Value]) -> dict[Value, Batch]:
    inputs = [value for value in live if any(value in node.inputs for node in nodes)]
    runner = Runner(Graph(tuple(nodes), tuple(inputs), tuple(outputs)), raw=True)
    samples = list(zip(*(live[value] for value in inputs)))
    # A few layers run in microseconds, so each thread takes its whole share at once.
    size = ceil(len(samples) / CORES)
    shares = in_parallel(lambda n: [runner(*each) for each in samples[n * size :][:size]], CORES)
    results = chain.from_iterable(shares)
    return {value: list(batch) for value, batch in zip(outputs, zip(*results))}


def _shift(value: Value, batch: Batch, wanted: Array, is_rectified: bool) -> Array:
    """`wanted` has each sample's means. A shift moves those only where the channel is on."""
    assert value.quant is not None
    rows, active = [array.reshape(-1, value.channels) for array in batch], np.ones(1)
    if is_rectified:
        zero = np.int8(value.quant.zero_point[0])
        rows = [np.maximum(each, zero) for each in rows]
        some = np.concatenate(rows[: ceil(_VALUES_FOR_A_SHARE / value.size)])
        active = np.maximum((some > zero).mean(axis=0), _LEAST_ACTIVE)
    sums = np.array([each.sum(axis=0, dtype=np.int32) for each in rows])
    return np.asarray(_common(wanted - value.quant.dequantize(sums / len(rows[0]))) / active)


def _common(errors: Array) -> Array:
    """What the samples' errors share, less what chance would give (after James and Stein)."""
    errors = errors.astype(float)
    distances = np.linalg.norm(errors - np.median(errors, axis=0), axis=1) + 1e-30
    weights = np.minimum(_ASTRAY * np.median(distances) / distances, 1) ** 2
    weights /= weights.sum()
    mean = weights @ errors
    by_chance = np.square(weights) @ np.square(errors - mean)
    return np.asarray(mean**3 / (mean**2 + by_chance + 1e-60))
