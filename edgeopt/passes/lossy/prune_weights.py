from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cache, partial

import numpy as np

from edgeopt.errors import EdgeoptError
from edgeopt.frameworks import model_optimization, tensorflow
from edgeopt.ir.graph import Graph
from edgeopt.ir.node import Array, Node
from edgeopt.ir.ops.names import Op
from edgeopt.passes.base import Context, lossy
from edgeopt.passes.lossy.matches import Layers, chosen, learned_layers, require_share
from edgeopt.passes.recovery.folding import folded_for_fitting
from edgeopt.passes.recovery.reconstruction import impose

_SPARSITY = 0.5  # unless one is given
_RISING_STEPS, _STEPS = 25, 40  # the zeros come in over the first; the rest only settle the weights
_ROW_FLOOR = 0.1  # of the median filter, so that a faint one does not keep its weights
_PULL = 1.5  # of the solved weights towards the sparse ones, at each step


@lossy("prune-weights", reconstructs=True)
def prune_weights(
    graph: Graph,
    context: Context,
    sparsity: float | None = None,
    m_by_n: str | None = None,
    gradual: bool = True,
    layers: Layers = None,
) -> Graph:
    """Set the smallest weights to zero. The file compresses better; it runs and caches no better.

        [0.9, -0.1, 0.2, -0.7]      becomes      [0.95, 0, 0, -0.65]

    `sparsity` is the share of all weights that become zero, 0.5 by default; large layers give more
    than small ones. `m_by_n=2x4` zeroes
    two of every four neighbouring input channels, in the layers whose width allows it. Each layer
    loses its weights on tfmot's polynomial schedule while the others are fitted to make up for
    them, or all at once with `gradual=false`.
    """
    if m_by_n is not None and sparsity is not None:
        raise EdgeoptError("prune-weights takes sparsity or m_by_n, not both.")
    folded = folded_for_fitting(graph, context)
    nodes = chosen(learned_layers(folded), layers, lambda node: [node])
    if m_by_n is None:
        wanted = require_share("sparsity", _SPARSITY if sparsity is None else sparsity)
        shares, block = _shares(nodes, wanted), None
    else:
        zeros, block = _pattern(m_by_n)
        mixing = (node for node in nodes if node.op != Op.DEPTHWISE_CONV_2D)
        shares = {node: zeros / block for node in mixing if not node.weights.channels % block}
    projections = {
        node: partial(_sparse, share=share, block=block, gradual=gradual)
        for node, share in shares.items()
    }
    return impose(folded, context, projections, "zeros") if projections else graph


def _pattern(m_by_n: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d+)[x/:](\d+)", str(m_by_n))
    if not match or not 0 < int(match[1]) < int(match[2]):
        raise EdgeoptError(f"m_by_n={m_by_n} is not m zeros in every n weights, such as 2x4.")
    return int(match[1]), int(match[2])


def _shares(nodes: list[Node], sparsity: float) -> dict[Node, float]:
    """Small layers have few weights and need them, so what a layer keeps goes with its sides.

    That is the sum of its shape, not the product: the Erdos-Renyi allocation.
    """
    if not nodes or not sparsity:
        return {}
    sizes = np.array([node.weights.size for node in nodes])
    sides = np.array([sum(node.weights.shape) for node in nodes])
    whole = np.zeros(len(nodes), bool)
    while True:
        kept = sides * ((1 - sparsity) * sizes.sum() - sizes[whole].sum()) / sides[~whole].sum()
        if not (kept > sizes)[~whole].any():
            return {n: 1 - k / n.weights.size for n, k, full in zip(nodes, kept, whole) if not full}
        whole |= kept > sizes


def _sparse(
    weights: Array, covariance: Array | None, share: float, block: int | None, gradual: bool
) -> Array:
    """The sparse weights whose outputs differ least, by ADMM.

    Sizes are compared in units in which every input, and every output, spreads by 1.
    """
    if covariance is None:
        return np.asarray(weights * _mask(weights / _row_sizes(weights), share, 1.0, block))
    inputs = np.sqrt(np.einsum("gii->gi", covariance))[:, None]
    correlation = covariance / inputs / inputs.swapaxes(-1, -2)
    unit = _row_sizes(weights * inputs) / inputs
    damped = np.linalg.inv(correlation + _PULL * np.eye(weights.shape[-1])).astype(np.float32)
    solved = (weights / unit).astype(np.float32)
    aim, dual = solved @ correlation.astype(np.float32), np.zeros_like(solved)
    for step, part in enumerate(_schedule(gradual)):
        if step <= _RISING_STEPS:
            mask = _mask(solved + dual, share, part, block)
        sparse = (solved + dual) * mask
        dual += solved - sparse
        solved = (aim + _PULL * (sparse - dual)) @ damped
    return np.asarray(np.where(mask, sparse * unit, 0))


@cache
def _schedule(gradual: bool) -> Sequence[float]:
    """At each step, the part of the final zeros that is in place."""
    if not gradual:
        return [1.0] * _STEPS
    half = model_optimization().sparsity.keras.PolynomialDecay(0, 0.5, 0, _RISING_STEPS)  # not 1
    return [2 * float(half(tensorflow().constant(step))[1]) for step in range(1, _STEPS + 1)]


def _row_sizes(weights: Array) -> Array:
    sizes = np.linalg.norm(weights, axis=-1, keepdims=True)
    return np.asarray(sizes + _ROW_FLOOR * np.median(sizes) + 1e-30)


def _mask(weights: Array, share: float, part: float, block: int | None) -> Array:
    """Which weights stay, with this part of the final zeros in place."""
    sizes = np.abs(weights).flatten()
    if block:
        blocks = sizes.reshape(-1, block)
        np.put_along_axis(blocks, np.argsort(blocks)[:, round(share * block) :], np.inf, axis=1)
    count = int(np.ceil(part * share * sizes.size - 1e-6))
    mask = np.ones(sizes.size, bool)
    mask[np.argpartition(sizes, max(count - 1, 0))[:count]] = False
    return mask.reshape(weights.shape)
