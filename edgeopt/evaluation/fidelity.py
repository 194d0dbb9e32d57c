"""How good a model is, and how much of that a candidate keeps."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from edgeopt.data.dataset import Dataset
from edgeopt.errors import DataError
from edgeopt.evaluation import verdict as rules
from edgeopt.evaluation.branches import Branch
from edgeopt.evaluation.drift import Decisions, Drift
from edgeopt.evaluation.intervals import FEWEST_GROUPS, Interval, agresti_min, bootstrap, widened
from edgeopt.evaluation.outputs import Task
from edgeopt.evaluation.recording import Metric, Model, Recording, Run
from edgeopt.evaluation.scores import METRICS, Scores, Tally, class_score
from edgeopt.evaluation.verdict import Judgement, Verdict
from edgeopt.ir.graph import Graph
from edgeopt.ir.node import Array
from edgeopt.runtime.litert import Runner

LEAST_AGREEMENT = 90.0  # under it, a small estimated loss only shows that the original is unsure
METRIC_RESAMPLES = 100
# Where classes have fewer samples than this on average, one lost sample is no sign of a collapse.
SAMPLES_A_CLASS = 10
# For scores that no decision shows. It asks only that they survive, so --min-snr does not move it.
SCORE_FLOOR_DB = 10.0


@dataclass(frozen=True)
class OutputFidelity:
    name: str
    snr_db: float  # of its worst unit, if it has a floor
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
    estimate: float | None = None  # the points lost by those probabilities, labels or not
    agreement: float | None = None
    worst_class: ClassDrop | None = None
    outputs: list[OutputFidelity] = field(default_factory=list)
    output_error: float = 0.0
    warnings: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)  # why no model could pass on this data
    unseen_classes: list[str] = field(default_factory=list)  # the original finds them nowhere

    def judged(self, *others: Judgement) -> Fidelity:
        """With the worst of its own verdict and these."""
        worst = rules.worst([Judgement(self.verdict, self.reason), *others])
        return replace(self, verdict=worst.verdict, reason=worst.reason)

    def doubted(self, doubts: Sequence[str]) -> Fidelity:
        """Doubt takes a pass away, and leaves a miss."""
        every = list(dict.fromkeys([*self.doubts, *doubts]))
        if not every or self.verdict == "missed":
            return replace(self, doubts=every)
        return replace(self, doubts=every, verdict="unverified", reason=" ".join(every))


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
    candidate: Graph | Runner | Model,
    data: Dataset | None = None,
    max_drop: float = 1.0,
    floor_db: float = rules.SNR_FLOOR_DB,
    *,
    by_labels: bool = True,
) -> Fidelity:
    """Judge a candidate. `data` is the same samples, if it prepares them differently."""
    task, samples = reference.reading.task, len(reference.data)
    result = Fidelity(task, METRICS[task], samples, max_drop, "passed", "")
    if not samples:
        return result.doubted(["No sample was left to check on."])
    run = reference.new_run()
    drift = _drift(reference, candidate, data, run)
    result = replace(
        result,
        agreement=drift.decisions.agreement() if drift.decisions else None,
        outputs=list(_outputs(reference, drift, None if reference.metric else floor_db)),
        output_error=drift.error(),
        warnings=[*reference.reading.warnings, *_few_patients(reference.data.groups)],
        unseen_classes=_unseen_classes(reference),
    )
    if reference.metric:
        return _by_metric(result, reference, run, reference.metric).doubted(reference.doubts)
    by_noise = list(_by_noise(reference, drift, floor_db))
    if decisions := drift.decisions:
        result = _by_decisions(result, reference, run, decisions, by_labels).judged(
            *_by_class(reference, decisions, max_drop),
            *_by_faint_scores(reference, decisions),
        )
    else:
        result = _saying(
            _with_scores(result, reference, run) if run.errors else result, by_noise[0]
        )
    return result.judged(*by_noise).doubted(reference.doubts)


def floor_of(branch: Branch, floor_db: float) -> float:
    return SCORE_FLOOR_DB if branch.as_scores else floor_db


def faint_scores(reference: Recording) -> list[int]:
    """The sigmoids that never reach one half, though the labels hold their class.

    No decision shows what becomes of them, and their user must be cutting them lower.
    """
    head, tally = reference.reading.head, reference.run.tally
    if not head or not tally or head.form != "sigmoid" or head.layout:
        return []
    missed = tally.never_found()[head.classes - head.units :]
    return list(np.flatnonzero(missed).tolist())


def _drift(
    reference: Recording, candidate: Graph | Runner | Model, data: Dataset | None, run: Run | None
) -> Drift:
    data = reference.data if data is None else data
    assert len(data) == len(reference.data), "the two models must see the same samples"
    runner = Runner(candidate) if isinstance(candidate, Graph) else candidate
    model: Model = (lambda _, sample: runner(*sample)) if isinstance(runner, Runner) else runner
    drift = Drift(reference.reading.head, reference.signals)
    for position, excerpts in enumerate(reference.play(model, data, run)):
        drift.add(reference.excerpts_of(position), excerpts)
    return drift


def _outputs(
    reference: Recording, drift: Drift, floor_db: float | None
) -> Iterator[OutputFidelity]:
    if drift.decisions:
        noise = drift.decisions.noise
        yield OutputFidelity(reference.head_name, noise.pooled_decibels(), None, noise.max_error)
    for branch, noise in zip(reference.branches, drift.branches):
        snr = noise.decibels(noise.worst_unit())
        floor = None if floor_db is None else floor_of(branch, floor_db)
        yield OutputFidelity(branch.name, snr, floor, noise.max_error)


def _unseen_classes(reference: Recording) -> list[str]:
    if not (head := reference.reading.head):
        return []
    found = np.sum(reference.run.amounts or [], axis=0)
    return [name for name, amount in zip(head.names(reference.data.classes), found) if not amount]


def _by_noise(reference: Recording, drift: Drift, floor_db: float) -> Iterator[Judgement]:
    """For the worst unit of each output but the head, the noisiest first."""
    groups = reference.data.groups
    found = [(b, n, n.worst_unit()) for b, n in zip(reference.branches, drift.branches)]
    for branch, noise, unit in sorted(found, key=lambda each: each[1].decibels(each[2])):
        what = f"Unit {unit} of output" if noise.units > 1 else "Output"
        snr, at_best = noise.decibels(unit), noise.at_best(unit, groups)
        floor = floor_of(branch, floor_db)
        yield rules.judge_noise(f"{what} {branch.name}", snr, at_best, len(groups), floor)


def _by_faint_scores(reference: Recording, decisions: Decisions) -> Iterator[Judgement]:
    groups, noise, head = reference.data.groups, decisions.noise, decisions.head
    names = head.names(reference.data.classes)[-head.units :]
    for unit in faint_scores(reference):
        what = f"The score of class {names[unit]!r}, which never reaches 0.5,"
        snr, at_best = noise.decibels(unit), noise.at_best(unit, groups)
        yield rules.judge_noise(what, snr, at_best, len(groups), SCORE_FLOOR_DB)


def _by_class(reference: Recording, decisions: Decisions, max_drop: float) -> Iterator[Judgement]:
    names = decisions.head.names(reference.data.classes)
    are_few = len(names) * SAMPLES_A_CLASS <= len(reference.data)
    for number, lost in decisions.lost.most_common():
        found = rules.judge_class(names[number], decisions.sure[number], lost, max_drop)
        if found and (are_few or found.verdict == "missed"):
            yield found


def _by_decisions(
    result: Fidelity, reference: Recording, run: Run, decisions: Decisions, by_labels: bool
) -> Fidelity:
    """By the labels where they can be trusted, with the estimate as a second witness."""
    before, after, groups = reference.run.tally, run.tally, reference.data.groups
    estimate = decisions.estimator.estimate(groups)
    if math.isnan(estimate.points):
        return result.doubted(reference.doubts or ["The original finds nothing in these samples."])
    result = replace(result, estimate=estimate.points)
    misordered = before.misordered() if before else None
    near_chance = before.near_chance() if before and not misordered else None
    if by_labels and before and after and not misordered and not near_chance:
        scored = _with_scores(result, reference, run)
        if scored.original and scored.original.score is not None:
            return _witnessed(_by_labels(scored, before, after, groups), estimate.points)

    warnings = [*result.warnings, *filter(None, [misordered])]
    result = replace(result, estimated=True, warnings=warnings)
    what = f"{result.metric}, estimated without labels,"
    result = _with_drop(result, estimate.points, estimate.interval, what)
    if near_chance:
        result = replace(result, original=_scores(reference, reference.run))
        if result.verdict != "missed":
            result = replace(result, drop=None, interval=None)
        return result.doubted([near_chance])
    if decisions.agreement() < min(LEAST_AGREEMENT, 100 - result.max_drop):
        why = (
            f"The models agree on {decisions.agreement():.1f}% of their answers, and without "
            "labels it is not clear what that costs."
        )
        return result.judged(Judgement("unverified", why))
    return result


def _by_labels(result: Fidelity, old: Tally, new: Tally, groups: Array) -> Fidelity:
    before, after = old.ratios(), new.ratios()

    def drop(weights: Array | None = None) -> float:
        return before.score(weights) - after.score(weights)

    interval: Interval | None
    if result.task == "classes":
        interval = widened(agresti_min(before.hits - after.hits), drop, groups)
    else:
        interval = bootstrap(drop, groups)
    return _with_drop(result, drop(), interval, result.metric)


def _witnessed(result: Fidelity, estimate: float) -> Fidelity:
    """Errors made and errors mended often cancel by luck, and the estimate does not."""
    # Each mask holds thousands of answers, so even a few give an interval to trust.
    is_trusted = result.samples >= rules.FEWEST_TO_PASS or result.task == "masks"
    high = result.interval[1] if result.interval and is_trusted else math.inf
    settled = rules.LABELS_SETTLE * result.max_drop
    limit = settled if result.samples >= rules.ENOUGH_SAMPLES else result.max_drop
    if high <= settled or not rules.is_over(estimate, limit):
        return result
    why = (
        f"The outputs moved by an estimated {estimate:.2f} points of {result.metric}, over the "
        f"budget of {result.max_drop:g}. The labels show a loss of {result.drop:.2f}, but "
        f"{result.samples} samples are too few to rule the estimate out."
    )
    return result.judged(Judgement("unverified", why))


def _with_drop(result: Fidelity, drop: float, interval: Interval | None, what: str) -> Fidelity:
    judgement = rules.judge_drop(drop, interval, result.samples, result.max_drop, what)
    return _saying(replace(result, drop=drop, interval=interval), judgement)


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
    return _with_drop(replace(result, metric=name), drop, interval, name)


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


def _saying(result: Fidelity, judgement: Judgement) -> Fidelity:
    return replace(result, verdict=judgement.verdict, reason=judgement.reason)
