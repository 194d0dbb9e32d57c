"""Keeps zeros and codebooks in the weights while they train."""

from __future__ import annotations

from dataclasses import dataclass
from importlib import import_module
from typing import Any

import numpy as np

from edgeopt.frameworks import model_optimization
from edgeopt.ir.graph import Graph
from edgeopt.ir.node import Array, Node, Value
from edgeopt.ir.operands import has_real_weights
from edgeopt.training.executor import Tensor
from edgeopt.training.hooks import Hook, other_axes
from edgeopt.training.state import TrainingState

STEPS = 127  # of an int8 weight, on either side of zero

_ALGORITHM = "tensorflow_model_optimization.python.core.clustering.keras.clustering_algorithm"
_CENTROID_RATE = 3e-4  # a small part of an int8 step
_LARGEST_CENTROID = 0.999  # -1 and 1 are taken, and set the scale
# Steps, and a share of the run: the rest of it settles the centroids for their final members.
_REASSIGN_EVERY, _REASSIGN_UNTIL = 25, 0.6


@dataclass
class _Codebook:
    """weights = scales * centroids[indices]. The centroids -1, 0 and 1 and their weights stay."""

    scales: Array
    centroids: Array
    indices: Array

    @classmethod
    def of(cls, node: Node) -> _Codebook | None:
        """None for filters that each have values of their own, as after folding BatchNorm."""
        books = []
        for axes in (None, other_axes(node)):
            scales = np.abs(node.weights.array).max(axes, keepdims=True) + np.float32(1e-30)
            steps = np.rint(node.weights.array / scales * STEPS)
            centroids, indices = np.unique(steps / STEPS, return_inverse=True)
            books.append(cls(scales, centroids, indices.reshape(steps.shape).astype(np.int32)))
        book = min(books, key=lambda book: len(book.centroids))
        distinct = len(np.unique(node.weights.array))
        exact = np.allclose(book.weights(), node.weights.array, rtol=1e-4, atol=0)
        return book if exact or distinct == len(book.centroids) else None

    def __post_init__(self) -> None:
        self.fixed = np.isin(self.centroids, (-1, 0, 1))
        self.pinned = self.fixed[self.indices]

    def weights(self) -> Array:
        return np.asarray(np.rint(self.centroids * STEPS)[self.indices] / STEPS * self.scales)


class Structure(Hook):
    """Zeros stay zeros. Clustered layers train on tfmot's algorithm: gradients reach the centroids,
    and pass straight through to hidden weights that may then change cluster.
    """

    def __init__(self, graph: Graph) -> None:
        layers = filter(has_real_weights, graph.nodes)
        self.kinds = {n: graph.source.keep[n.layer] for n in layers if n.layer in graph.source.keep}
        books = {
            node: _Codebook.of(node) for node, kind in self.kinds.items() if kind == "clusters"
        }
        self.books = {node: book for node, book in books.items() if book}
        self.trained: dict[Node, tuple[Any, Any]] = {}  # tfmot's algorithm, and the indices

    def start(self, state: TrainingState) -> None:
        for node, book in self.books.items():
            model_optimization()
            centroids = state.variable(book.centroids, _CENTROID_RATE)
            algorithm = import_module(_ALGORITHM).ClusteringAlgorithm(centroids)
            self.trained[node] = algorithm, state.variable(book.indices)

    def constant(self, node: Node, value: Value, tensor: Tensor) -> Tensor:
        if node in self.books and value is node.weights:
            (algorithm, indices), scales = self.trained[node], self.books[node].scales
            return algorithm.get_clustered_weight(indices, tensor / scales) * scales
        return self.export(node, value, tensor)

    def after_step(self, state: TrainingState) -> None:
        reassign = state.steps % _REASSIGN_EVERY == 0 and state.progress < _REASSIGN_UNTIL
        for node, (algorithm, indices) in self.trained.items():
            book = self.books[node]
            moved = np.clip(
                algorithm.cluster_centroids.numpy(), -_LARGEST_CENTROID, _LARGEST_CENTROID
            )
            book.centroids = np.where(book.fixed, book.centroids, moved)
            algorithm.cluster_centroids.assign(book.centroids)
            if reassign:
                nearest = algorithm.get_pulling_indices(state.current(node.weights) / book.scales)
                book.indices = np.where(book.pinned, book.indices, nearest).astype(np.int32)
                indices.assign(book.indices)

    def export(self, node: Node, value: Value, array: Array) -> Array:
        if node not in self.kinds or value is not node.weights:
            return array
        if self.kinds[node] == "zeros":
            return array * (value.array != 0)  # type: ignore[no-any-return]
        return self.books[node].weights() if node in self.books else value.array
