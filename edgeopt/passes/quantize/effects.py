"""What an error in each channel of a tensor costs at the output, and the range that costs least."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from edgeopt.ir.node import Array
from edgeopt.passes.quantize.statistics import Range

_BINS = 2048
# Of each side of the whole range, the shares that are tried for a tensor and for one channel.
_SHARES, _OWN_SHARES = np.geomspace(1, 0.02, 96), np.geomspace(1, 0.1, 16)
PER_SQUARED_SPAN = 1 / 255**2 / 12  # the mean square of a rounding error


@dataclass(frozen=True)
class Effects:
    """Each array has a row for each channel. A weight is what a squared error costs."""

    rounding: Array  # the weight of all the values that rounding moves
    variance: Array
    ends: Array  # of the range that the channel would take if it had a scale of its own
    levels: Array
    clipping: Array  # the weight of the values near each level, if they are clipped

    @classmethod
    def measured(cls, rounding: Array, variance: Array, levels: Array, clipping: Array) -> Effects:
        whole = np.array([levels.min(axis=1).clip(max=0), levels.max(axis=1).clip(0)])
        ends = []
        for sign, own, other in zip((-1, 1), whole, whole[::-1]):
            tried = np.outer(_OWN_SHARES, own).astype(np.float32)
            costs = rounding * np.square(tried - other) * PER_SQUARED_SPAN
            for cost, end in zip(costs, tried if own.any() else ()):
                excess = np.maximum(sign * (levels - end[:, None]), 0)
                cost += np.einsum("cl,cl,cl->c", excess, excess, clipping)
            ends.append(own * _OWN_SHARES[costs.argmin(axis=0)])
        return cls(rounding, variance, np.transpose(ends), levels, clipping)

    def scaled(self, factors: Array) -> Effects:
        rows, squares = factors[:, None], np.square(factors)
        return Effects(
            self.rounding / squares,
            self.variance * squares,
            self.ends * rows,
            self.levels * rows,
            self.clipping / np.square(rows),
        )

    def repeated(self, copies: Array) -> Effects:
        """Copies that are averaged clip together, but each rounds in its own way."""
        rounding, clipping = self.rounding / copies**2, self.clipping / copies[:, None]
        one = replace(self, rounding=rounding, clipping=clipping)
        return Effects(*(np.repeat(each, copies, axis=0) for each in vars(one).values()))

    def best_range(self, least: Range, powers_of_two: bool = False) -> Range | None:
        """Of those that hold `least`. None if nothing is known of what clipping costs."""
        low, high = self.levels.min(initial=least[0]), self.levels.max(initial=least[1])
        low, high = min(float(low), 0), max(float(high), 0)
        if low == high or not 0 < self.clipping.sum() < np.inf:
            return None
        bins = np.rint((self.levels - low) * ((_BINS - 1) / (high - low))).astype(np.intp)
        weights = np.bincount(bins.ravel(), self.clipping.ravel(), _BINS)
        levels = np.linspace(low, high, _BINS)
        lows, highs = np.minimum(low * _SHARES, least[0]), np.maximum(high * _SHARES, least[1])
        if powers_of_two:
            highs = np.unique(2 ** np.ceil(np.log2(np.maximum(-lows, highs))))
            lows = -highs
        under = np.square((lows[:, None] - levels).clip(0)) @ weights
        over = np.square((levels - highs[:, None]).clip(0)) @ weights
        rounding = self.rounding.sum() * np.square(highs - lows[:, None]) * PER_SQUARED_SPAN
        costs = under[:, None] + over + rounding
        if powers_of_two:
            costs[~np.eye(len(costs), dtype=bool)] = np.inf
        first, last = np.unravel_index(costs.argmin(), costs.shape)
        return lows[first].item(), highs[last].item()
