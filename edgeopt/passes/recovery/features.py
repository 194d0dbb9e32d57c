"""Feature distillation, between graphs whose channels no longer line up."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from edgeopt.frameworks import tensorflow
from edgeopt.ir.graph import Graph
from edgeopt.ir.node import Array, Node, Value
from edgeopt.passes.recovery.observation import observe
from edgeopt.passes.windows import mixes_channels
from edgeopt.runtime.litert import Sample
from edgeopt.training.distillation import relative_error
from edgeopt.training.executor import Tensor, computable_part
from edgeopt.training.hooks import Hook, TrainingStep

_MOST_TAPS = 16  # the teacher hands each over for every sample
_WIDEST = 4096  # channels; pairing them takes their number squared


class Features(Hook):
    """Matches what the same layers read in both graphs, where the network is at its narrowest.

    Where channels were removed or rescaled, each is paired with the teacher's most alike one.
    """

    def __init__(
        self, student: Graph, teacher: Graph, samples: Sequence[Sample], weight: float
    ) -> None:
        pairs = _pairs(computable_part(student), teacher)
        moved = {a: b for a, b in pairs.items() if (a.name, a.shape) != (b.name, b.shape)}
        ours = observe(student, list(moved), samples)
        theirs = observe(teacher, moved.values(), samples)
        self._pairs = pairs
        self._alignments = {a: _aligned(ours[a], theirs[b]) for a, b in moved.items()}
        self.taps = [value.name for value in pairs.values()]
        self.weight = weight / max(len(pairs), 1)

    def loss(self, step: TrainingStep) -> Tensor:
        errors = []
        for ours, theirs in self._pairs.items():
            wanted = step.teacher[theirs.name]
            if ours in self._alignments:
                channels, scale, shift = self._alignments[ours]
                wanted = tensorflow().gather(wanted, channels, axis=-1) * scale + shift
            errors.append(relative_error(step.values[ours.name], wanted))
        return self.weight * sum(errors)


def _pairs(student: Graph, teacher: Graph) -> dict[Value, Value]:
    by_layer = {node.layer: node for node in _readers(teacher)}
    # The members of an ensemble may each have a layer of one name.
    by_output = {(node.layer, node.output.name): node for node in _readers(teacher)}
    pairs = {}
    for node in _readers(student):
        other = by_output.get((node.layer, node.output.name), by_layer.get(node.layer))
        if other and other.input.shape[:-1] == node.input.shape[:-1] and _reads_little(other):
            pairs[node.input] = other.input
    stride = len(pairs) // (_MOST_TAPS + 1) + 1
    return dict(list(pairs.items())[::-stride])


def _readers(graph: Graph) -> list[Node]:
    """The layers that mix channels, but the first: what it reads cannot change."""
    return [node for node in graph.nodes if mixes_channels(node)][1:]


def _reads_little(node: Node) -> bool:
    x = node.input
    return (x.channels <= node.output.channels or x.size == x.channels) and x.channels <= _WIDEST


def _aligned(ours: Array, theirs: Array) -> tuple[Array, Array, Array]:
    """The teacher's channel for each of the student's, and the scale and shift between them."""
    (a, a_spread), (b, b_spread) = ((x - x.mean(0), x.std(0) + 1e-6) for x in (ours, theirs))
    correlation = (a / a_spread).T @ (b / b_spread)
    channels = np.abs(correlation).argmax(axis=1)
    scale = np.sign(correlation[np.arange(len(channels)), channels]) * a_spread / b_spread[channels]
    return channels, scale, ours.mean(0) - scale * theirs.mean(0)[channels]
