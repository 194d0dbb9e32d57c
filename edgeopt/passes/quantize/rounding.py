"""Rounds each layer's weights so that their errors cancel on the inputs that it really gets."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from math import ceil

import numpy as np

from edgeopt.ir.graph import Graph
from edgeopt.ir.node import Array, Node
from edgeopt.ir.operands import bias_of, has_real_weights
from edgeopt.passes.compensation import rounded_in_turn
from edgeopt.passes.quantize.plan import Scheme
from edgeopt.passes.windows import as_matrices, fan_in, window_reader, with_matrices
from edgeopt.runtime.litert import Runner, Sample, in_parallel

_WIDEST = 288  # inputs that make up for one another; a wider layer is rounded in blocks
_ROWS_PER_INPUT, _FEWEST_ROWS = 6, 256
_MOST_USES = 4  # of one array. Rounding each step of a recurrent layer apart would swell the file
_DAMPING = 0.01  # of the mean variance; it grows as the rows get few for the inputs


def with_compensated_rounding(graph: Graph, scheme: Scheme, samples: Sequence[Sample]) -> Graph:
    """With float weights that lie on their int8 steps. Zeros and clusters are left alone."""
    layers = [
        node
        for node in filter(scheme.in_int8, graph.nodes)
        if has_real_weights(node) and node.layer not in graph.source.keep
    ]
    uses = Counter(map(_fingerprint, layers))
    layers = [node for node in layers if uses[_fingerprint(node)] <= _MOST_USES]
    if not layers:
        return graph
    read = _windows(graph, layers, samples)
    results = in_parallel(lambda n: _rounded(layers[n], scheme, read[n]), len(layers))
    rounded = dict(zip(layers, results))
    return graph.with_nodes(rounded.get(node, node) for node in graph.nodes)


def _fingerprint(node: Node) -> bytes:
    weights = node.weights.array.ravel()
    return weights[:: max(len(weights) // 256, 1)].tobytes()


def _windows(graph: Graph, layers: Sequence[Node], samples: Sequence[Sample]) -> list[list[Array]]:
    """For each layer and sample, [group, row, input] at some random pixels."""
    inner = list(dict.fromkeys(node.input for node in layers if node.input not in graph.inputs))
    runner = Runner(graph.between(graph.inputs, inner)) if inner else None
    readers = list(map(window_reader, layers))

    def windows_of(position: int) -> list[Array]:
        sample, rng = samples[position], np.random.default_rng(position)
        values = dict(zip((*graph.inputs, *inner), (*sample, *(runner(*sample) if runner else ()))))
        found = []
        for node, read in zip(layers, readers):
            rows = max(_ROWS_PER_INPUT * min(fan_in(node), _WIDEST), _FEWEST_ROWS)
            pixels = node.output.size // node.output.channels
            places = rng.choice(pixels, min(ceil(rows / len(samples)), pixels), replace=False)
            found.append(read([values[node.input]], places[None]))
        return found

    return list(map(list, zip(*in_parallel(windows_of, len(samples)))))


def _rounded(node: Node, scheme: Scheme, windows: list[Array]) -> Node:
    weights, inputs = as_matrices(node), np.concatenate(windows, axis=1, dtype=np.float32)
    if not (np.isfinite(weights).all() and np.isfinite(inputs).all()):
        return node
    scales = np.maximum(scheme.weight_scales(node, node.weights.array), 1e-30).ravel()
    scales = np.resize(scales, (*weights.shape[:2], 1))
    mean = inputs.mean(axis=1, keepdims=True)
    steps, varying = _in_blocks(weights / scales), _in_blocks(inputs - mean)
    is_largest = np.abs(steps) > 126.99  # these set the scale

    def nearest(wanted: Array, column: int) -> Array:
        wanted = np.where(is_largest[..., column], steps[..., column], wanted)
        return np.asarray(np.rint(wanted).clip(-127, 127))

    blocks = rounded_in_turn(steps, _damped_covariance(varying), nearest)
    rounded = _whole(blocks, weights.shape) * scales
    shift = (weights - rounded) @ mean.swapaxes(1, 2)
    return with_matrices(node, rounded, bias_of(node) + shift.ravel())


def _damped_covariance(inputs: Array) -> Array:
    """An input that was quiet on these rows must not be handed the others' errors."""
    _, rows, width = inputs.shape
    inputs = inputs / (np.abs(inputs).max(initial=0) or 1)
    covariance = (inputs.swapaxes(1, 2) @ inputs).astype(float)
    variances = np.einsum("gii->gi", covariance)
    variances += (_DAMPING + width / rows) * variances.mean(axis=1, keepdims=True) + 1e-20
    return np.asarray(covariance)


def _in_blocks(table: Array) -> Array:
    """[group, row, input] as more groups of fewer inputs, filled up with zeros.

    Inputs are dealt out in turn, which mostly keeps the taps of one channel together.
    """
    groups, rows, width = table.shape
    blocks = 1 << (ceil(width / _WIDEST) - 1).bit_length()
    filled = np.pad(table, [(0, 0), (0, 0), (0, -width % blocks)])
    dealt = filled.reshape(groups, rows, -1, blocks).transpose(0, 3, 1, 2)
    return np.ascontiguousarray(dealt).reshape(groups * blocks, rows, -1)


def _whole(blocks: Array, shape: tuple[int, ...]) -> Array:
    groups, rows, width = shape
    dealt = blocks.reshape(groups, -1, *blocks.shape[1:]).transpose(0, 2, 3, 1)
    return dealt.reshape(groups, rows, -1)[..., :width]
