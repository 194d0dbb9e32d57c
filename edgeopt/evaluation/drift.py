"""How far a candidate's outputs are from the original's. None of it needs labels."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass

import numpy as np

from edgeopt.evaluation.intervals import Ratios, bootstrap
from edgeopt.evaluation.outputs import Head
from edgeopt.ir.node import Array

IDENTICAL_DB = 150.0  # JSON has no infinity
OUTPUT_STEP = 1 / 256  # an 8-bit output cannot tell smaller probabilities apart
SURE = 0.75  # an answer this probable was no toss-up
LARGEST_OUTPUT = 1e15  # stands in for a candidate's NaN, and can still be squared


class Noise:
    """The error on one output, against that output's own spread."""

    def __init__(self) -> None:
        self._moments: list[tuple[float, float, float]] = []  # mean, variance, squared error
        self.max_error = 0.0

    def add(self, original: Array, candidate: Array) -> None:
        errors = (candidate - original).ravel()
        mean = float(original.mean())
        centred = original.ravel() - mean
        size = len(errors)
        self._moments.append((mean, float(centred @ centred) / size, float(errors @ errors) / size))
        self.max_error = max(self.max_error, float(np.abs(errors).max()))

    def relative(self) -> Array:
        """Each sample's noise over the signal of all. A constant offset is no signal."""
        means, variances, noise = np.array(self._moments).T
        signal = variances.mean() + means.var() or np.square(means).mean() or 1.0
        return np.asarray(noise / signal)

    def decibels(self) -> float:
        return _decibels(float(self.relative().mean()))

    def at_best(self, groups: Array) -> float:
        """The upper end of the interval of `decibels`."""
        relative = self.relative()
        interval = bootstrap(lambda weights: float(weights @ relative) / weights.sum(), groups)
        return _decibels(interval[0]) if interval else IDENTICAL_DB


@dataclass(frozen=True)
class Expectation:
    """The scores that both models would get if the original's probabilities were the truth."""

    original: Ratios
    candidate: Ratios


class Decisions:
    """The head's answers beside the original's."""

    def __init__(self, head: Head) -> None:
        self.head = head
        self.divergences: list[float] = []
        self._agreements: list[float] = []
        self._expected: list[Array] = []  # a sample: (model, hits | totals | places, column)
        # By class: the samples that the original is sure of, and those that the candidate loses.
        self.sure: Counter[int] = Counter()
        self.lost: Counter[int] = Counter()

    def add(self, original: Array, candidate: Array) -> None:
        p, q = self.head.probabilities(original), self.head.probabilities(candidate)
        divergence = _divergence(p, q) + (0 if self.head.exclusive else _divergence(1 - p, 1 - q))
        self.divergences.append(divergence)
        before, after = self.head.decide(original), self.head.decide(candidate)
        self._agreements.append(float(np.mean(before == after)))
        self._expected.append(np.array([self._expect(p, before), self._expect(p, after)]))
        if self.head.task == "classes" and p[answer := int(before[0]), 0] >= SURE:
            self.sure[answer] += 1
            self.lost[answer] += int(after[0]) != answer

    def agreement(self) -> float:
        return 100 * float(np.mean(self._agreements))

    def expectation(self) -> Expectation:
        expected = np.array(self._expected, float)
        scored = np.flatnonzero(expected[:, 0, 2].sum(axis=0))  # classes that the original finds
        before, after = expected[..., scored[scored >= self.head.first_scored]].transpose(
            1, 2, 0, 3
        )
        return Expectation(Ratios(before[0], before[1]), Ratios(after[0], after[1]))

    def _expect(self, p: Array, decided: Array) -> Array:
        if self.head.task == "classes":
            return np.array([p[decided[0]], [1], [1]])
        said = decided == np.arange(len(p))[:, None] if self.head.exclusive else decided.T
        places = said.sum(axis=1)
        return np.array([2 * (p * said).sum(axis=1), p.sum(axis=1) + places, places])


class Drift:
    def __init__(self, head: Head | None, branches: int) -> None:
        self.decisions = Decisions(head) if head else None
        self.branches = [Noise() for _ in range(branches)]
        self.head = Noise()

    def add(self, originals: list[Array], candidates: list[Array]) -> None:
        big = LARGEST_OUTPUT
        candidates = [c if np.isfinite(c).all() else np.full_like(c, big) for c in candidates]
        for noise, original, candidate in zip([*self.branches, self.head], originals, candidates):
            noise.add(original, candidate.clip(-big, big))
        if self.decisions:
            self.decisions.add(originals[-1], candidates[-1])

    def error(self) -> float:
        """Divergence of the head plus noise-to-signal of the rest.

        Averaging the samples' square roots keeps a few wild ones from deciding.
        """
        terms = [noise.relative() for noise in self.branches]
        terms += [np.array(self.decisions.divergences)] if self.decisions else []
        return float(sum(np.sqrt(term.clip(0, LARGEST_OUTPUT)).mean() ** 2 for term in terms))


def _divergence(p: Array, q: Array) -> float:
    """Kullback-Leibler for each place, softened so that a probability rounded to 0 is no cliff."""
    p, q = p + OUTPUT_STEP, q + OUTPUT_STEP
    return float((p * np.log(p / q) - p + q).sum() / p.shape[1])


def _decibels(noise_to_signal: float) -> float:
    limit = 10 ** (IDENTICAL_DB / 10)
    return -10 * math.log10(min(max(noise_to_signal, 1 / limit), limit))
