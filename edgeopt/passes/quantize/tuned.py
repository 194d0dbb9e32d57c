"""Quantization without training: plain min/max, and the steps that can improve on it."""

from __future__ import annotations

from collections.abc import Collection
from copy import copy
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np

from edgeopt.analysis.findings import Prediction
from edgeopt.analysis.prediction import predict
from edgeopt.data.dataset import Dataset
from edgeopt.evaluation.tasks.base import Task
from edgeopt.ir.graph import Graph
from edgeopt.ir.node import Array, Node
from edgeopt.passes.quantize.apply import apply
from edgeopt.passes.quantize.bias import correct_biases
from edgeopt.passes.quantize.equalize import equalize
from edgeopt.passes.quantize.factors import equalize_by_effect
from edgeopt.passes.quantize.gradients import Probe, measure_effects
from edgeopt.passes.quantize.lanes import with_copies, with_offsets
from edgeopt.passes.quantize.levels import find_levels
from edgeopt.passes.quantize.logits import logit_channels, useful_ranges
from edgeopt.passes.quantize.normalizing import steady_norms
from edgeopt.passes.quantize.observed import Observed
from edgeopt.passes.quantize.outliers import RUNAWAY, rare_samples, sane_extremes, tame_samples
from edgeopt.passes.quantize.parts import joined, parted
from edgeopt.passes.quantize.plan import Plan, Scheme, bounds_of, make_plan
from edgeopt.passes.quantize.ranges import chosen_ranges
from edgeopt.passes.quantize.rounding import with_compensated_rounding
from edgeopt.passes.quantize.spending import ALLOWANCES, Purse
from edgeopt.passes.quantize.statistics import Range, Statistics, among, collect
from edgeopt.runtime.litert import Sample
from edgeopt.training.executor import computable_ends

# Steps that fit something take so many samples, or fewer where each gives many numbers: the most,
# the fewest, and the numbers in the largest tensor of them all.
_WEIGHING, _ROUNDING, _CORRECTING = (48, 24, 64e6), (32, 8, 32e6), (48, 4, 32e6)
_AFTER_WEIGHING = 3  # times as many: the model is then a hard one, and the time is spent anyway


@dataclass(frozen=True)
class QuantConfig:
    """All that `apply` needs, and the float graph that its tensors should resemble."""

    graph: Graph
    plan: Plan
    ideal: Graph
    seen: Statistics  # of `ideal`
    tail: Graph | None = None  # it takes the outputs of `graph`, and stays in float

    @property
    def limits(self) -> dict[str, Range]:
        """Of the outputs that may hold clipped logits. What lies beyond them is no error."""
        if not self.tail and not self.plan.scheme.score_logits:
            return {}
        quants = self.plan.quants(self.graph)
        return {v.name: bounds_of(quants[v.name]) for v in self.graph.outputs if v.is_float}

    def quantized(self) -> Graph:
        return apply(self.graph, self.plan, self.tail)


@dataclass(frozen=True)
class Recipe:
    """Which steps to take. With none, it is plain min/max."""

    slack: float | None = None  # how far past most samples a range may reach
    steadied: bool = False  # its normalizations
    equalized: bool = False
    weighed: bool = False  # effects are measured, and set the factors, the ranges and the copies
    rounded: bool = False  # its weights, so that their errors cancel
    corrected: bool = False  # its biases


class Calibrator:
    """Follows any recipe on one set of samples, and does no step twice.

    `amounts` is each sample's amount of each class, so that rare ones are not taken for outliers.
    `floats` are the graph's tail.
    """

    def __init__(
        self,
        graph: Graph,
        scheme: Scheme,
        samples: Dataset,
        amounts: Array | None = None,
        floats: Collection[Node] = (),
        task: Task | None = None,
    ) -> None:
        self.scheme, self.task, self._whole = scheme, task or Task(), graph
        self.graph, self._tail = parted(graph, floats)
        self._logits = logit_channels(graph, scheme.score_logits, bool(floats))
        self._start(samples, amounts, collect(self.graph, samples))

    def on(self, positions: Array) -> Calibrator:
        part, amounts = copy(self), None if self.amounts is None else self.amounts[positions]
        part._start(self.samples.subset(positions), amounts, among(self._seen, positions))
        return part

    def without_runaways(self) -> Calibrator:
        """On a few images some models' maps run away, and those would set every factor.

        A vector, such as squeeze-excite's, may rightly be silent on most images and loud on some.
        """
        values = self.graph.values
        maps = {n: x for n, x in self._seen.items() if values[n].size > values[n].channels}
        kept = np.union1d(tame_samples(maps or self._seen, RUNAWAY), self._rare).astype(int)
        return self if len(kept) == len(self.samples) else self.on(kept)

    def has_unsteady_norms(self) -> bool:
        return self._observed(True).graph is not self.graph

    def has_gradients(self) -> bool:
        return bool(computable_ends(self.graph))

    def _start(self, samples: Dataset, amounts: Array | None, seen: Statistics) -> None:
        self.samples, self.amounts, self._seen = samples, amounts, seen
        self._observed, self._weighed = cache(self._observe), cache(self._weigh)
        self.config = cache(self._follow)

    @property
    def _rare(self) -> list[int]:
        return rare_samples(self.graph, self._seen, self.amounts)

    @cached_property
    def _plain(self) -> Prediction | None:
        target = self.scheme.target
        return predict(self.config(Recipe()).quantized(), target) if target.timing else None

    def _observe(self, steadied: bool) -> Observed:
        graph = steady_norms(self.graph, self._seen, self.scheme.target) if steadied else self.graph
        return Observed(graph, self._seen if graph is self.graph else collect(graph, self.samples))

    def _weigh(self, steadied: bool) -> Observed:
        observed, rare = self._observed(steadied), self._rare
        count, body = self._count(*_WEIGHING), observed.graph
        order = dict.fromkeys([*rare[: count // 2], *range(len(self.samples))])
        samples = list(self.samples.subset(np.array(list(order)[:count])))
        if levels := find_levels(self._whole, self.samples):
            probe = Probe.of_cells(body, levels, len(samples))
        else:
            whole = joined(body, self._tail) if self._tail else body
            probe = Probe.of_task(whole, self.task, samples)
        return replace(observed, effects=measure_effects(probe, observed.seen, samples))

    def _follow(self, recipe: Recipe) -> QuantConfig:
        more = _AFTER_WEIGHING if recipe.weighed else 1
        if recipe.corrected:
            config = self.config(replace(recipe, corrected=False))
            samples = self._tame(more * self._count(*_CORRECTING))
            graph = correct_biases(config.graph, config.plan, samples, config.ideal)
            return replace(config, graph=graph)
        if recipe.rounded:
            config = self.config(replace(recipe, rounded=False))
            samples = self._tame(more * self._count(*_ROUNDING))
            graph = with_compensated_rounding(config.graph, self.scheme, samples)
            return replace(config, graph=graph)
        if not recipe.equalized:
            return self._planned(self._observed(recipe.steadied), recipe)
        for allowance in ALLOWANCES:
            purse = Purse(self.scheme.target, self._plain, allowance)
            config = self._planned(self._equalized(recipe, purse), recipe)
            if purse.left == allowance or not purse.is_overdrawn(config.quantized()):
                break
        return config

    def _equalized(self, recipe: Recipe, purse: Purse) -> Observed:
        if not recipe.weighed:
            return equalize(self._observed(recipe.steadied), purse)
        observed = equalize_by_effect(self._weighed(recipe.steadied), self.scheme, purse)
        return with_copies(observed, self.scheme, purse) if self._plain else observed

    def _planned(self, observed: Observed, recipe: Recipe) -> QuantConfig:
        graph, seen = observed.graph, observed.seen
        ranges = {name: extremes.range() for name, extremes in seen.items()}
        heads = {name: seen[name].widest for name in self._logits if name in seen}
        if recipe.slack:
            ranges = chosen_ranges(observed, self.scheme, recipe.slack, self._rare)
            heads = {name: sane_extremes(seen[name], self._rare) for name in heads}
        ranges |= useful_ranges(heads, self._logits)
        if dictated := self.scheme.logit_range:
            ranges |= {name: dictated for name in heads if self._logits[name].all()}
        plan = make_plan(graph, self.scheme, ranges)
        graph = with_offsets(observed, plan) if observed.places else graph
        return QuantConfig(graph, plan, graph, seen, self._tail)

    def _tame(self, count: int) -> list[Sample]:
        """A sample that int8 rightly clips would drag every mean after it."""
        return list(self.samples.subset(tame_samples(self._seen)[-count:]))

    def _count(self, most: int, fewest: int, numbers: float) -> int:
        largest = max(value.size for value in self.graph.values.values())
        return min(most, max(int(numbers // largest), fewest))
