from __future__ import annotations

from functools import partial

import numpy as np

from edgeopt.errors import EdgeoptError
from edgeopt.ir.graph import Graph
from edgeopt.ir.node import Array, Node
from edgeopt.passes.base import Context, lossy
from edgeopt.passes.compensation import rounded_in_turn
from edgeopt.passes.lossy.matches import Layers, chosen, learned_layers, require_whole
from edgeopt.passes.recovery.folding import folded_for_fitting
from edgeopt.passes.recovery.reconstruction import Projection, impose
from edgeopt.passes.recovery.structure import STEPS
from edgeopt.passes.windows import as_matrices

_ROUNDS = 4  # of Lloyd's algorithm, inside as many of fitting the scales
_FITTED_WEIGHTS = 20_000  # a sample this large places a few centroids as well as all weights do
_NEGLIGIBLE = 1e-4  # of a typical filter's largest effect: such a weight becomes zero


@lossy("cluster", reconstructs=True)
def cluster(
    graph: Graph,
    context: Context,
    clusters: int = 16,
    preserve_sparsity: bool = True,
    layers: Layers = None,
) -> Graph:
    """Give each layer a few shared weight values. The file compresses better; it is no faster.

        [0.9, -0.1, 1.0, -0.2]      becomes      [0.95, -0.15, 0.95, -0.15]

    The int8 weights of a layer then hold at most `clusters` different bytes. Each filter keeps its
    own scale where the target allows that. A pruned layer's zeros stay zeros, unless
    `preserve_sparsity=false`.
    """
    require_whole("clusters", clusters, 2, 255)
    folded = folded_for_fitting(graph, context)
    projections: dict[Node, Projection] = {}
    for node in chosen(learned_layers(folded), layers, lambda node: [node]):
        zeros = (as_matrices(node) == 0) & (preserve_sparsity and node.layer in graph.source.keep)
        if zeros.any() and clusters < 3:
            raise EdgeoptError("Zeros take a cluster: ask for 3, or for preserve_sparsity=false.")
        axes = (2,) if context.target.scales_per_channel(node) else (0, 1, 2)
        projections[node] = partial(_clustered, count=clusters, axes=axes, zeros=zeros)
    return impose(folded, context, projections, "clusters") if projections else graph


def _clustered(
    weights: Array, covariance: Array | None, count: int, axes: tuple[int, ...], zeros: Array
) -> Array:
    """scales * centroids[indices], with the centroids between -1 and 1.

    Each scale's largest weight is held at -1 or 1. The int8 scale, which that weight sets, then
    takes the centroids to the same bytes in every filter.
    """
    energy = np.ones((1, 1, 1)) if covariance is None else np.einsum("gii->gi", covariance)[:, None]
    # A huge weight on an input that never moves must not set the scale.
    effects = np.abs(weights) * np.sqrt(energy)
    faint = effects <= _NEGLIGIBLE * np.median(effects.max(axis=2))
    zeros = zeros | (faint & (count > 2))
    sizes = np.abs(weights * ~zeros)
    largest = (sizes == sizes.max(axes, keepdims=True)) & ~zeros
    pinned = np.where(largest, np.where(weights > 0, 1, -1), np.where(zeros, 0, np.nan))
    centroids, scales = _codebook(weights * ~zeros, energy, count, axes, pinned)
    if covariance is None:
        return np.asarray(_nearest(weights / scales, centroids, pinned) * scales)

    def nearest(wanted: Array, column: int) -> Array:
        return _nearest(wanted, centroids, pinned[..., column])

    return np.asarray(rounded_in_turn(weights / scales, covariance, nearest) * scales)


def _codebook(
    weights: Array, energy: Array, count: int, axes: tuple[int, ...], pinned: Array
) -> tuple[Array, Array]:
    """Lloyd's algorithm, on the centroids and the scales in turn. -1, 0 and 1 stay put."""
    centroids = np.linspace(-1, 1, count)
    centroids[count // 2] *= count == 2
    movable = ~np.isin(centroids, (-1, 0, 1))
    scales = np.abs(weights).max(axes, keepdims=True) + 1e-30
    free = np.isnan(pinned)
    stride = free.sum() // _FITTED_WEIGHTS + 1
    worth = np.broadcast_to(energy, weights.shape)[free][::stride]
    for _ in range(_ROUNDS):
        some = (weights / scales)[free][::stride]
        for _ in range(_ROUNDS):
            members = np.searchsorted(_borders(centroids), some)
            totals, masses = (np.bincount(members, each, count) for each in (worth * some, worth))
            means = np.clip(totals / (masses + 1e-30), -1, 1)
            centroids = np.where(movable & (masses > 0), means, centroids)
        values = _nearest(weights / scales, centroids, pinned)
        overlap, norm = ((energy * values * w).sum(axes, keepdims=True) for w in (weights, values))
        scales = np.maximum(overlap / (norm + 1e-30), 1e-30)
    return np.rint(centroids * STEPS) / STEPS, scales


def _nearest(weights: Array, centroids: Array, pinned: Array) -> Array:
    nearest = centroids[np.searchsorted(_borders(centroids), weights)]
    return np.where(np.isnan(pinned), nearest, pinned)


def _borders(centroids: Array) -> Array:
    return np.asarray((centroids[1:] + centroids[:-1]) / 2)
