"""Spends predicted time on precision, where it buys the most."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from edgeopt.analysis.findings import Prediction
from edgeopt.analysis.latency import Prices
from edgeopt.analysis.prediction import predict
from edgeopt.ir.graph import Graph
from edgeopt.targets.target import Target

T = TypeVar("T")

_MOST_SLOWER = 0.15  # than the min/max file, on any link
ALLOWANCES = (0.145, 0.11, 0.05, 0.0)  # each is spent in turn, until the whole file keeps to that
_WORTH = 1.5  # a hundredth of the time must buy so many hundredths of the noise
_LEAST_PRICE = 0.0005  # nothing is changed for nothing
_UNTIMED_PRICE = 0.005  # of a change, on a target without a timing model


@dataclass(frozen=True)
class Offer(Generic[T]):
    change: T
    gain: float  # in noise
    price: float  # as a share of the min/max file's time


class Purse:
    """`plain` is the prediction for the min/max file, of whose time it may add `allowance`."""

    def __init__(self, target: Target, plain: Prediction | None, allowance: float) -> None:
        self._target, self._plain, self.left = target, plain, allowance

    def price(self, before: Graph, after: Graph) -> float:
        if self._plain is None:
            return _UNTIMED_PRICE
        old, new = set(before.nodes), set(after.nodes)
        shares = [_LEAST_PRICE]
        for link, latency in self._plain.latency_ms.items():
            of = Prices(self._target, link).on_device
            shares.append((sum(map(of, new - old)) - sum(map(of, old - new))) / latency.estimate)
        return max(shares)

    def buy(self, offers: Sequence[Sequence[Offer[T]]], noise: float) -> list[T]:
        """At most one of each row. The rate that they must beat rises until the purse can pay."""
        for rate in _WORTH * noise * np.geomspace(1, 1e6, 200):
            best = [max(row, key=lambda each: each.gain - rate * each.price) for row in offers]
            taken = [each for each in best if each.gain > rate * each.price]
            if (price := sum(each.price for each in taken)) <= self.left:
                self.left -= price
                return [each.change for each in taken]
        return []

    def is_overdrawn(self, quantized: Graph) -> bool:
        """Prices are of single ops. This asks of the whole file, with its cache and its mapping."""
        if (plain := self._plain) is None:
            return False
        now = predict(quantized, self._target)
        is_slow = any(
            now.latency_ms[link].estimate > (1 + _MOST_SLOWER) * before.estimate
            for link, before in plain.latency_ms.items()
        )
        return is_slow or _troubles(now) > _troubles(plain)


def _troubles(prediction: Prediction) -> int:
    overflows = prediction.memory is not None and prediction.memory.fit != "yes"
    off_device = len(prediction.ops) - prediction.mapped_ops
    return overflows + off_device + len(prediction.risks) + len(prediction.rejections)
