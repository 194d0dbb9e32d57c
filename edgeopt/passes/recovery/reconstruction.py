"""Layer-wise reconstruction: repairs a changed graph by least squares, before any training.

Each layer is fitted to give what it gave before, from the inputs that it gets now. That takes
seconds, and does what re-estimating BatchNorm does and more, for models without BatchNorm too.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from edgeopt.analysis.ending import learned_part
from edgeopt.frameworks import tensorflow
from edgeopt.ir.batching import takes_batches
from edgeopt.ir.graph import Graph
from edgeopt.ir.node import Array, Node, Value
from edgeopt.ir.operands import bias_of, has_real_weights
from edgeopt.passes.base import Context
from edgeopt.passes.recovery.observation import fitting_samples, observe, pixels
from edgeopt.passes.windows import (
    as_matrices,
    fan_in,
    gather,
    group_count,
    mixes_channels,
    window_reader,
    with_matrices,
)
from edgeopt.progress import track
from edgeopt.training.executor import Tensor, computable_part, compute

# From weights [group, output, input] and, where known, their inputs' covariance [group, input,
# input], to the nearest weights that have some structure.
Projection = Callable[[Array, Array | None], Array]

_WIDEST = 2500  # inputs to one output; solving for more takes longer than training them
# Rows of the least-squares problem: enough to pin its unknowns down, within 128 MiB.
_ROWS_PER_INPUT, _FEWEST_ROWS, _MOST_NUMBERS = 16, 8192, 2**25
_CHUNK = 32  # samples that go through a layer at once
_UNCHANGED = 1e-7  # a relative squared error that is only rounding
_GAIN_PRIOR = 1e-3  # keeps the gain near 1 for a channel that has hardly any signal left
# The ridge is a share of each input's energy, and grows as the rows get few for the inputs.
_RIDGE, _RIDGE_PER_INPUT_A_ROW = 0.003, 0.5
_ENERGY_FLOOR = 0.01  # of the mean energy, so that a still input gets a ridge too


def reconstruct(
    graph: Graph,
    before: Graph,
    context: Context,
    kept: Mapping[str, Array] | None = None,
    projections: Mapping[Node, Projection] | None = None,
) -> Graph:
    """Layers are paired by their outputs' names. `kept` gives the channels that a value has left.

    Without data, only the projections are applied.
    """
    projections = projections or {}
    fitted = _fit_all(graph, before, context, kept or {}, projections)
    for node, project in projections.items():
        if node not in fitted:
            fitted[node] = with_matrices(node, project(as_matrices(node), None), bias_of(node))
    return graph.with_nodes(fitted.get(node, node) for node in graph.nodes) if fitted else graph


def impose(
    graph: Graph,
    context: Context,
    projections: Mapping[Node, Projection],
    kind: Literal["zeros", "clusters"],
) -> Graph:
    """Gives these layers a structure, and records that it must survive."""
    keep = {**graph.source.keep, **{node.layer: kind for node in projections}}
    graph = reconstruct(graph, graph, context, projections=projections)
    return replace(graph, source=replace(graph.source, keep=keep))


def _fit_all(
    graph: Graph,
    before: Graph,
    context: Context,
    kept: Mapping[str, Array],
    projections: Mapping[Node, Projection],
) -> dict[Node, Node]:
    if context.data is None or not context.reconstruct:
        return {}
    part, samples = computable_part(learned_part(graph)), fitting_samples(before, context)
    rows = {
        node.output.name: _rows(node)
        for node in part.nodes
        if has_real_weights(node) and (old := before.values.get(node.output.name))
        if old.shape == node.output.shape or old.name in kept
    }
    wanted = observe(before, {before.values[name]: n for name, n in rows.items()}, samples)
    size = _CHUNK if takes_batches(part) else 1
    chunks = [samples[start : start + size] for start in range(0, len(samples), size)]
    live: dict[Value, Sequence[Tensor]] = {
        value: [np.concatenate([s[i].reshape(value.shape) for s in chunk]) for chunk in chunks]
        for i, value in enumerate(part.inputs)
    }
    fitted: dict[Node, Node] = {}
    for node in track(part.nodes, "Reconstructing layers", len(part.nodes)):
        results = _run(node, live, len(chunks))
        if (name := node.output.name) in rows:
            places = pixels(node.output, len(samples), rows[name])
            target = wanted.pop(before.values[name])[:, kept.get(name, slice(None))]
            got, project = gather(results[0], node.output, places), projections.get(node)
            if project or np.square(got - target).mean() > _UNCHANGED * np.square(target).mean():
                keep = None if project else graph.source.keep.get(node.layer)
                solvable = not keep and mixes_channels(node) and fan_in(node) <= _WIDEST
                read = (
                    window_reader(node)(live[node.input], places) if solvable or project else None
                )
                fitted[node] = _fit(node, read, got, target, project, keep == "clusters")
                results = _run(fitted[node], live, len(chunks))
        live.update(zip(node.outputs, results))
        for value in {value for value in node.variables if part.consumers(value)[-1] is node}:
            del live[value]
    return fitted


def _rows(node: Node) -> int:
    affordable = _MOST_NUMBERS // (fan_in(node) * group_count(node))
    return max(min(max(_FEWEST_ROWS, _ROWS_PER_INPUT * fan_in(node)), affordable), 1)


def _run(node: Node, live: Mapping[Value, Sequence[Tensor]], chunks: int) -> list[Sequence[Tensor]]:
    def operand(value: Value) -> Sequence[Tensor]:
        if not value.is_constant:
            return live[value]
        return [tensorflow().constant(value.real) if value.size else None] * chunks

    return list(zip(*(compute(node, chunk) for chunk in zip(*map(operand, node.inputs)))))


def _fit(
    node: Node,
    read: Array | None,
    got: Array,
    target: Array,
    project: Projection | None,
    only_bias: bool,
) -> Node:
    """First a gain for each output; then, given what it read, a ridge step on what is left."""
    got_mean, target_mean = got.mean(0), target.mean(0)
    got, target = got - got_mean, target - target_mean
    prior = _GAIN_PRIOR * np.square(target).mean(0) + 1e-20
    gain = ((got * target).mean(0) + prior) / (np.square(got).mean(0) + prior)
    gain = np.ones_like(gain) if only_bias else gain
    weights = as_matrices(node) * gain.reshape(group_count(node), -1, 1)
    bias = (bias_of(node) - got_mean) * gain + target_mean
    if read is None:
        return with_matrices(node, weights, bias)
    centre = read.mean(1, keepdims=True)
    read -= centre
    solved, covariance = weights, None
    if fan_in(node) <= _WIDEST:
        covariance = _covariance(read)
        left = (target - got * gain).T.reshape(*weights.shape[:2], -1)
        wanted = (left @ read).swapaxes(1, 2) / read.shape[1]
        solved = weights + np.linalg.solve(covariance, wanted).swapaxes(1, 2)
    solved = project(solved, covariance) if project else solved
    return with_matrices(node, solved, bias - ((solved - weights) * centre).sum(-1).ravel())


def _covariance(read: Array) -> Array:
    _, rows, inputs = read.shape
    covariance = (read.swapaxes(1, 2) @ read).astype(np.float64) / rows
    energy = np.einsum("gii->gi", covariance)  # a view of the diagonals
    ridge = _RIDGE + _RIDGE_PER_INPUT_A_ROW * inputs / rows
    energy += ridge * (energy + _ENERGY_FLOOR * energy.mean()) + 1e-20
    return np.asarray(covariance)
