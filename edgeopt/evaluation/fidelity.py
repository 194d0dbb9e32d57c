"""How good a model is, and how much of that a candidate keeps."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace

import numpy as np

from edgeopt.data.dataset import Dataset
from edgeopt.errors import DataError
from edgeopt.evaluation import verdict as rules
from edgeopt.evaluation.drift import Decisions, Drift, Noise
from edgeopt.evaluation.intervals import (
    FEWEST_GROUPS,
    Interval,
    Ratios,
    agresti_min,
    bootstrap,
    widened,
)
from edgeopt.evaluation.outputs import Task
from edgeopt.evaluation.recording import Metric, Recording, Run
from edgeopt.evaluation.scores import METRICS, Scores, class_score
from edgeopt.evaluation.verdict import Judgement, Verdict
from edgeopt.ir.graph import Graph
from edgeopt.ir.node import Array
from edgeopt.runtime.litert import Runner

LEAST_AGREEMENT = 90.0  # under it, a small estimated loss only shows that the original is unsure
METRIC_RESAMPLES = 100


@dataclass(frozen=True)
class OutputFidelity:
    name: str
    snr_db: float
    floor_db: float | None  # None for an output that is judged in points
    max_error: float


@dataclass(frozen=True)
class ClassDrop:
    """Recall, or Dice or F1, of the class that lost the most."""

    name: str
    original: float
    candidate: float
    drop: float


@dataclass(frozen=True)
class Fidelity:
    task: Task
    metric: str
    samples: int
    max_drop: float
    verdict: Verdict
    reason: str
    labelled: bool = False
    original: Scores | None = None
    candidate: Scores | None = None
    drop: float | None = None  # in points; a gain is negative
    interval: Interval | None = None
    estimated: bool = False  # the drop comes from the original's probabilities, not from labels
    agreement: float | None = None
    worst_class: ClassDrop | None = None
    outputs: list[OutputFidelity] = field(default_factory=list)
    output_error: float = 0.0
    warnings: list[str] = field(default_factory=list)


def assess(reference: Recording) -> Scores:
    """The recorded model alone, against the labels."""
    scores = _scores(reference, reference.run)
    tally = reference.run.tally
    doubt = tally and (tally.misordered() or tally.near_chance())
    warnings = [*reference.reading.warnings, *([doubt] if doubt else [])]
    if scores.score is None and scores.mean_absolute_error is None and not warnings:
        warnings.append("The data has no labels to score this model by. Compare it with --against.")
    return replace(scores, warnings=warnings)


def output_error(
    reference: Recording, candidate: Graph | Runner, data: Dataset | None = None
) -> float:
    """One smooth number for choosing between candidates: 0 for the original, lower is better."""
    return _drift(reference, candidate, data, None).error() if len(reference.data) else 0.0


def compare(
    reference: Recording,
    candidate: Graph | Runner,
    data: Dataset | None = None,
    max_drop: float = 1.0,
    floor_db: float = rules.SNR_FLOOR_DB,
) -> Fidelity:
    """Judge a candidate. `data` is the same samples, if it prepares them differently."""
    task, samples = reference.reading.task, len(reference.data)
    result = Fidelity(
        task, METRICS[task], samples, max_drop, "inconclusive", "No sample was left to check on."
    )
    if not samples:
        return result
    run = reference.new_run()
    drift = _drift(reference, candidate, data, run)
    result = replace(
        result,
        agreement=drift.decisions.agreement() if drift.decisions else None,
        outputs=_outputs(reference, drift, None if reference.metric else floor_db),
        output_error=drift.error(),
        warnings=[*reference.reading.warnings, *_few_patients(reference.data.groups)],
    )
    if reference.metric:
        return _by_metric(result, reference, run, reference.metric)
    judgements = _by_noise(reference, drift, floor_db)
    if drift.decisions:
        result = _by_decisions(result, reference, run, drift.decisions)
        overall = Judgement(result.verdict, result.reason)
        judgements = [overall, *_by_class(reference, drift.decisions, max_drop), *judgements]
    elif run.errors:
        result = _with_scores(result, reference, run)
    return _judged(result, rules.worst(judgements))


def _drift(
    reference: Recording, candidate: Graph | Runner, data: Dataset | None, run: Run | None
) -> Drift:
    data = reference.data if data is None else data
    assert len(data) == len(reference.data), "the two models must see the same samples"
    runner = candidate if isinstance(candidate, Runner) else Runner(candidate)
    drift = Drift(reference.reading.head, len(reference.branches))
    for position, excerpts in enumerate(reference.play(runner, data, run)):
        drift.add(reference.excerpts_of(position), excerpts)
    return drift


def _outputs(reference: Recording, drift: Drift, floor_db: float | None) -> list[OutputFidelity]:
    def of(name: str, noise: Noise, floor: float | None) -> OutputFidelity:
        return OutputFidelity(name, noise.decibels(), floor, noise.max_error)

    head = [of(reference.head_name, drift.head, None)] if reference.reading.head else []
    return head + [of(b.name, n, floor_db) for b, n in zip(reference.branches, drift.branches)]


def _by_noise(reference: Recording, drift: Drift, floor_db: float) -> list[Judgement]:
    """For each output but the head, the noisiest first."""
    groups = reference.data.groups
    pairs = sorted(zip(reference.branches, drift.branches), key=lambda pair: pair[1].decibels())
    return [
        rules.judge_noise(b.name, noise.decibels(), noise.at_best(groups), len(groups), floor_db)
        for b, noise in pairs
    ]


def _by_class(reference: Recording, decisions: Decisions, max_drop: float) -> list[Judgement]:
    names = reference.data.classes if reference.reading.labelled else ()
    judged = (
        rules.judge_class(names[n] if names else str(n), decisions.sure[n], lost, max_drop)
        for n, lost in decisions.lost.most_common()
    )
    return list(filter(None, judged))


def _by_decisions(
    result: Fidelity, reference: Recording, run: Run, decisions: Decisions
) -> Fidelity:
    """By the labels where they can be trusted, and otherwise by the original's probabilities."""
    before, after, groups = reference.run.tally, run.tally, reference.data.groups
    misordered = before.misordered() if before else None
    near_chance = before.near_chance() if before and not misordered else None
    if before and after and not misordered and not near_chance:
        result = _with_scores(result, reference, run)
        if result.original and result.original.score is not None:
            return _with_drop(result, before.ratios(), after.ratios(), groups)

    expected = decisions.expectation()
    warnings = [*result.warnings, *filter(None, [misordered, near_chance])]
    result = replace(result, estimated=True, labelled=False, warnings=warnings)
    result = _with_drop(result, expected.original, expected.candidate, groups)
    judgement = Judgement(result.verdict, result.reason)
    if near_chance:
        result = replace(result, original=_scores(reference, reference.run))
        if result.verdict != "missed":
            result = replace(result, drop=None, interval=None)
        return _judged(result, rules.doubted(judgement, near_chance))
    if decisions.agreement() < min(LEAST_AGREEMENT, 100 - result.max_drop):
        why = (
            f"The models agree on {decisions.agreement():.1f}% of their answers, and without "
            "labels it is not clear what that costs. Give labelled samples as --eval-data."
        )
        return _judged(result, rules.doubted(judgement, why))
    return result


def _with_drop(result: Fidelity, before: Ratios, after: Ratios, groups: Array) -> Fidelity:
    def drop(weights: Array | None = None) -> float:
        return before.score(weights) - after.score(weights)

    if math.isnan(drop()):
        return replace(result, reason="The original finds nothing in these samples to compare.")
    interval: Interval | None
    if result.task == "classes":
        interval = widened(agresti_min(before.hits - after.hits), drop, groups)
    else:
        interval = bootstrap(drop, groups)
    what = f"{result.metric}, estimated without labels," if result.estimated else result.metric
    judgement = rules.judge_drop(drop(), interval, result.samples, result.max_drop, what)
    return _judged(replace(result, drop=drop(), interval=interval), judgement)


def _by_metric(result: Fidelity, reference: Recording, run: Run, metric: Metric) -> Fidelity:
    result = _with_scores(result, reference, run)
    assert result.original and result.candidate
    assert result.original.score is not None and result.candidate.score is not None
    targets, both = _targets(reference.data), [_stacked(reference.run), _stacked(run)]

    def resampled_drop(weights: Array) -> float:
        drawn = np.arange(len(weights)).repeat(weights.astype(int))
        own = None if targets is None else targets[drawn]
        try:
            before, after = (metric(own, [output[drawn] for output in each]) for each in both)
        except (ValueError, ZeroDivisionError):  # a draw can lack a class that the metric needs
            return math.nan
        return before - after

    drop = result.original.score - result.candidate.score
    interval = bootstrap(resampled_drop, reference.data.groups, METRIC_RESAMPLES)
    name = result.original.metric
    judgement = rules.judge_drop(drop, interval, result.samples, result.max_drop, name)
    return _judged(replace(result, metric=name, drop=drop, interval=interval), judgement)


def _with_scores(result: Fidelity, reference: Recording, run: Run) -> Fidelity:
    before, after = _scores(reference, reference.run), _scores(reference, run)
    head = reference.reading.head
    pairs = list(zip(before.classes, after.classes))[head.first_scored if head else 0 :]
    drops = []
    for old, new in pairs:
        was, now = class_score(result.task, old), class_score(result.task, new)
        drops += [ClassDrop(old.name, was, now, was - now)] if old.support else []
    return replace(
        result,
        labelled=reference.data.kind != "unlabelled",
        original=before,
        candidate=after,
        worst_class=max(drops, key=lambda c: (c.drop, -c.candidate), default=None),
    )


def _scores(reference: Recording, run: Run) -> Scores:
    data, task = reference.data, reference.reading.task
    if run.tally:
        scores = run.tally.scores(data.groups)
    else:
        error = float(np.mean(run.errors)) if run.errors else math.nan
        known = error if math.isfinite(error) else None
        scores = Scores(task, METRICS[task], len(data), mean_absolute_error=known)
    if reference.metric is None or not len(data):
        return scores
    score = float(reference.metric(_targets(data), _stacked(run)))
    if not math.isfinite(score):
        raise DataError(f"The metric gave {score}. It must give a number, higher for better.")
    name = getattr(reference.metric, "__name__", "<lambda>").replace("<lambda>", "your metric")
    return replace(scores, metric=name, score=score, interval=None)


def _targets(data: Dataset) -> Array | None:
    if data.kind == "unlabelled":
        return None
    targets = [np.asarray(data.target(position)) for position in range(len(data))]
    if len({target.shape for target in targets}) == 1:
        return np.array(targets)
    return np.fromiter(targets, object)  # each image's own number of boxes, say


def _stacked(run: Run) -> list[Array]:
    return [
        np.stack([a[0] if a.shape[:1] == (1,) else a for a in arrays])
        for arrays in zip(*run.outputs)
    ]


def _few_patients(groups: Array) -> list[str]:
    count = len(np.unique(groups))
    if count >= min(FEWEST_GROUPS, len(groups)):
        return []
    return [f"The samples come from {count} patients or volumes: others may fare differently."]


def _judged(result: Fidelity, judgement: Judgement) -> Fidelity:
    return replace(result, verdict=judgement.verdict, reason=judgement.reason)
