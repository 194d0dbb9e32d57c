"""Ranges that leave out wild samples, but not the rare findings that a model is there for."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from edgeopt.ir.graph import Graph
from edgeopt.ir.node import Array
from edgeopt.passes.quantize.statistics import Extremes, Range, Statistics

# A sample is wild, and so is a part of a range, when it reaches this many times further than most.
WILD = 1.5
RUNAWAY = 4.0
_MOST = 0.9
_ABSURD = 2.0  # no box is so many times larger than those of most samples
_RARE = 0.5  # of the share that each class would have if they were level


def robust_ranges(
    graph: Graph, seen: Statistics, slack: float, rare: Sequence[int] = ()
) -> dict[str, Range]:
    """`slack` times the range of most samples, or of all the rare ones but one if that is wider.

    Inputs and outputs are the user's: never cut.
    """
    ranges = {name: extremes.range() for name, extremes in seen.items()}
    edges = {value.name for value in graph.inputs} | behind_outputs(graph, seen)
    for name in ranges.keys() - edges:
        (low, high), reach = ranges[name], slack * _usual_reach(seen[name], rare)
        ranges[name] = max(low, -reach), min(high, reach)
    return ranges


def sane_extremes(seen: Extremes, rare: Sequence[int]) -> Array:
    """By channel, within the whole range of all samples but those on which a head runs away."""
    lows, highs = seen.by_sample[:, seen.reach <= _ABSURD * _usual_reach(seen, rare)]
    return np.asarray(seen.widest.clip(lows.min(), highs.max()))


def rare_range(seen: Extremes, rare: Sequence[int]) -> Range:
    """Of all the rare samples but the furthest, which may be a corrupt one."""
    kept = sorted(rare, key=seen.reach.__getitem__)[:-1]
    lows, highs = seen.by_sample[:, kept]
    return float(lows.min(initial=0)), float(highs.max(initial=0))


def _usual_reach(seen: Extremes, rare: Sequence[int]) -> float:
    low, high = seen.range(_MOST)
    # A tensor that most samples leave at zero is there for the others.
    return max(-low, high, *map(abs, rare_range(seen, rare))) if max(-low, high) > 0 else np.inf


def tame_samples(seen: Statistics, limit: float = WILD) -> Array:
    """The positions of those that drive no tensor much further than most do; at least half."""
    reach = np.stack([extremes.reach for extremes in seen.values()])
    usual = np.quantile(reach, _MOST, axis=1, keepdims=True)
    wildness = (reach / np.where(usual > 0, usual, np.inf)).max(axis=0)
    return np.flatnonzero(wildness <= max(limit, np.median(wildness)))


def rare_samples(graph: Graph, seen: Statistics, amounts: Array | None) -> list[int]:
    """Those with a rare class, the rarest first, or an unusual answer if there are no classes.

    A lesion drives a model as far as a corrupt image does, and is too rare for the samples that
    judge a step to show that it was clipped. `amounts` is each sample's amount of each class.
    """
    if amounts is not None:
        shares = (amounts > 0).mean(axis=0)
        rarest = np.where(amounts > 0, shares * np.count_nonzero(shares), np.inf).min(axis=1)
        return [int(n) for n in np.argsort(rarest, kind="stable") if rarest[n] < _RARE]
    is_rare = np.zeros(len(next(iter(seen.values())).reach), bool)
    for name in behind_outputs(graph, seen):
        (lows, highs), (low, high) = seen[name].by_sample, seen[name].range(_MOST)
        is_rare |= np.maximum(high, highs) - np.minimum(low, lows) > WILD * (high - low)
    return list(np.flatnonzero(is_rare).tolist())


def behind_outputs(graph: Graph, seen: Statistics) -> set[str]:
    """The observed tensors that are outputs, or whose numbers are only moved into one."""
    names = {value.name for value in graph.outputs}
    for node in reversed(graph.nodes):
        if any(value.name in names and value.name not in seen for value in node.outputs):
            names.update(value.name for value in node.variables)
    return names & seen.keys()
