"""The rounding noise that reaches the output, as a function of each channel's factor.

Numbers that share a scale get steps of 1/255 of their span, and each errs by a twelfth of the
step's square. A factor on a channel divides the cost of that by its own square, but may widen the
span, or that of the weights which take the factor back. In logarithms the sum is convex.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from edgeopt.analysis.channels import ChannelMap
from edgeopt.ir.node import Array, Node, Value
from edgeopt.ir.operands import along_inputs, has_real_weights
from edgeopt.ir.ops.names import Op
from edgeopt.ir.ops.spatial import groups
from edgeopt.passes.quantize.effects import PER_SQUARED_SPAN
from edgeopt.passes.quantize.observed import Observed
from edgeopt.passes.quantize.plan import Scheme, make_plan
from edgeopt.passes.quantize.saturation import lowest_used

SHARPNESS = 12  # the power of the norm that stands for a maximum, so that near rivals share it
_COMPENSATED = 0.5  # about this share of the weights' noise is left after their rounding


@dataclass(frozen=True)
class Pulls:
    """By channel id: half the fall and half the rise of the noise, per logarithm of its factor."""

    total: float
    up: Array
    down: Array


class NoiseModel:
    def __init__(self, observed: Observed, scheme: Scheme, channels: ChannelMap) -> None:
        self._observed, self._scheme, self._channels = observed, scheme, channels
        layers = [
            node
            for node in filter(scheme.in_int8, observed.graph.nodes)
            if has_real_weights(node) and node.output.name in observed.effects
        ]
        self._names, entries = self._tensors()
        entries += [
            self._depthwise(node)
            for node in layers
            if node.op == Op.DEPTHWISE_CONV_2D and not scheme.target.scales_per_channel(node)
        ]
        self._scales = _Scales(entries)
        self._matrices = [
            self._matrix(node)
            for node in layers
            if node.op != Op.DEPTHWISE_CONV_2D and (node.op != Op.CONV_2D or groups(node) == 1)
        ]

    def pulls(self, factors: Array) -> Pulls:
        up, down = np.zeros((2, len(factors)))
        total = self._scales.pull(factors, up, down)
        total += sum(each.pull(factors, up, down) for each in self._matrices)
        return Pulls(total, up, down)

    def by_tensor(self, factors: Array) -> dict[str, Array]:
        """The noise from each channel's own rounding."""
        values = self._observed.graph.values
        ends = np.cumsum([values[name].channels for name in self._names], dtype=int)
        return dict(zip(self._names, np.split(self._scales.noise(factors)[0], ends)))

    def _ids(self, value: Value) -> Array:
        return self._channels.ids.get(value, np.zeros(value.channels, int))

    def _tensors(self) -> tuple[list[str], list[_Entries]]:
        graph, seen, effects = self._observed.graph, self._observed.seen, self._observed.effects
        plan = make_plan(graph, self._scheme, {name: each.range() for name, each in seen.items()})
        floors = lowest_used(graph, seen)
        sharing: dict[str, list[str]] = defaultdict(list)
        for name, value in graph.values.items():
            if name in effects and (node := graph.producer(value)) and self._scheme.in_int8(node):
                sharing[plan.owners[name]].append(name)

        def rows(name: str) -> Array:
            lows, highs = effects[name].ends.T
            sides = np.maximum([-floors.get(name, lows), highs], 0)
            if self._scheme.target.power_of_two:
                sides[:] = sides.max(axis=0)
            return np.array([*sides, effects[name].rounding])

        entries = []
        for names in sharing.values():
            ids = np.concatenate([self._ids(graph.values[name]) for name in names])
            table = np.concatenate(list(map(rows, names)), axis=1)
            entries.append(_Entries(ids, np.zeros_like(ids), table[:2], table[2]))
        return [name for names in sharing.values() for name in names], entries

    def _depthwise(self, node: Node) -> _Entries:
        """One with a scale for each channel takes any factors for nothing."""
        weights = node.weights.array
        cost = self._observed.effects[node.output.name].rounding * _COMPENSATED
        cost = cost * along_inputs(node, self._variance(node.input)) * weights[..., 0].size
        largest = np.abs(weights).max(axis=(0, 1, 2))
        read = along_inputs(node, self._ids(node.input))
        return _Entries(self._ids(node.output), read, np.array([largest, largest]), cost)

    def _matrix(self, node: Node) -> _Matrix:
        weights = np.abs(node.weights.array).reshape(
            node.output.channels, -1, node.weights.channels
        )
        sizes = weights.max(axis=1).astype(float)
        largest = sizes.max() or 1.0
        cost = self._observed.effects[node.output.name].rounding * _COMPENSATED
        return _Matrix(
            self._ids(node.output),
            along_inputs(node, self._ids(node.input)),
            _sharpened(sizes / largest),
            cost * (2 * largest) ** 2 * PER_SQUARED_SPAN,
            along_inputs(node, self._variance(node.input)) * weights.shape[1],
            self._scheme.target.scales_per_channel(node),
        )

    def _variance(self, value: Value) -> Array:
        """A tensor whose numbers were only moved has that of its sources."""
        effects, node = self._observed.effects, self._observed.graph.producer(value)
        if value.name in effects:
            return effects[value.name].variance
        sources = [self._variance(v) for v in node.variables if v.is_float] if node else []
        return np.resize(np.concatenate(sources or [np.zeros(1)]), value.channels)


@dataclass(frozen=True)
class _Entries:
    """Channels that share a scale. Each is multiplied by one factor and divided by another."""

    times: Array
    over: Array
    sides: Array  # how far each goes under zero, and over it
    cost: Array


class _Scales:
    """All such scales, end to end."""

    def __init__(self, scales: list[_Entries]) -> None:
        nothing = _Entries(np.zeros(1, int), np.zeros(1, int), np.zeros((2, 1)), np.zeros(1))
        scales = [*scales, nothing]
        self._times, self._over, self._sides, self._cost = (
            np.concatenate(parts, axis=-1) for parts in zip(*(vars(s).values() for s in scales))
        )
        self._counts = np.array([len(each.times) for each in scales])
        self._starts = np.cumsum(self._counts) - self._counts

    def noise(self, factors: Array) -> tuple[Array, Array]:
        """Each channel's, and its share in setting the span."""
        ratios = factors[self._times] / factors[self._over]
        sides = self._sides * ratios
        widest = self._over_each_scale(np.maximum, sides) + 1e-30
        shares = _sharpened(sides / widest)
        shares *= widest / (self._over_each_scale(np.add, shares) + 1e-30)
        span = widest.sum(axis=0)
        return self._cost * (span / ratios) ** 2 * PER_SQUARED_SPAN, shares.sum(axis=0) / span

    def pull(self, factors: Array, up: Array, down: Array) -> float:
        noise, shares = self.noise(factors)
        widening = shares * self._over_each_scale(np.add, noise)
        for ids, gain, loss in (self._times, noise, widening), (self._over, widening, noise):
            up += np.bincount(ids, gain, len(up))
            down += np.bincount(ids, loss, len(up))
        return float(noise.sum())

    def _over_each_scale(self, reduction: np.ufunc, numbers: Array) -> Array:
        return np.repeat(reduction.reduceat(numbers, self._starts, axis=-1), self._counts, axis=-1)


@dataclass(frozen=True)
class _Matrix:
    """The weights of a layer that mixes channels. Their errors meet every input."""

    outputs: Array
    inputs: Array
    sharpened: Array  # the size of each weight
    cost: Array  # by output
    variance: Array  # by input
    per_channel: bool

    def pull(self, factors: Array, up: Array, down: Array) -> float:
        out, read = factors[self.outputs], factors[self.inputs]
        variance, shrunk = self.variance * read**2, _sharpened(1 / read)
        rows = self.sharpened @ shrunk + 1e-200
        if self.per_channel:
            noise = self.cost * rows ** (2 / SHARPNESS) * variance.sum()
            shares = noise / rows
        else:
            grown = _sharpened(out)
            noise = self.cost / out**2 * (grown @ rows) ** (2 / SHARPNESS) * variance.sum()
            shares = noise.sum() * grown / (grown @ rows)
            np.add.at(up, self.outputs, noise)
            np.add.at(down, self.outputs, shares * rows)
        np.add.at(up, self.inputs, shrunk * (shares @ self.sharpened))
        np.add.at(down, self.inputs, noise.sum() * variance / (variance.sum() + 1e-200))
        return float(noise.sum())


def _sharpened(x: Array) -> Array:
    return np.asarray(x**SHARPNESS)
