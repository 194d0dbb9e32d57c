"""How good a model is, and how much of that a candidate keeps."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from edgeopt.budget import Budget
from edgeopt.data.dataset import Dataset
from edgeopt.evaluation import verdict as rules
from edgeopt.evaluation.branches import Branch
from edgeopt.evaluation.drift import Drift
from edgeopt.evaluation.intervals import FEWEST_GROUPS, Interval
from edgeopt.evaluation.noise import Noise
from edgeopt.evaluation.recording import Model, Recording
from edgeopt.evaluation.scores import Scores
from edgeopt.evaluation.tally import Tally
from edgeopt.evaluation.tasks.deciding import Counts
from edgeopt.evaluation.verdict import Judgement, Verdict
from edgeopt.evaluation.witness import KeptBoxes, Witness
from edgeopt.ir.graph import Graph
from edgeopt.runtime.litert import Runner

Candidate = Graph | Runner | Model


@dataclass(frozen=True)
class OutputFidelity:
    name: str
    snr_db: float  # of its worst unit, if it has a floor
    floor_db: float | None  # None for an output that is judged in points
    max_error: float

    @property
    def is_too_noisy(self) -> bool:
        floor = self.floor_db
        return floor is not None and not Budget(min_snr=floor).allows_noise(self.snr_db)


@dataclass(frozen=True)
class ClassDrop:
    """Recall, or Dice or F1, of the class that lost the most."""

    name: str
    original: float
    candidate: float
    drop: float


@dataclass(frozen=True)
class Fidelity:
    task: str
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
    boxes: KeptBoxes | None = None
    worst_class: ClassDrop | None = None
    outputs: list[OutputFidelity] = field(default_factory=list)
    output_error: float = 0.0
    warnings: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)  # why no model could pass on this data
    unseen_classes: list[str] = field(default_factory=list)  # the original finds them nowhere

    def judged(self, *others: Judgement) -> Fidelity:
        """With the first of the worst, among its own verdict and these."""
        every = [Judgement(self.verdict, self.reason), *others]
        worst = max(every, key=lambda each: rules.BEST_FIRST.index(each.verdict))
        return replace(self, verdict=worst.verdict, reason=worst.reason)

    def doubted(self, doubts: Sequence[str]) -> Fidelity:
        """Doubt takes a pass away, and leaves a miss."""
        every = list(dict.fromkeys([*self.doubts, *doubts]))
        if not every or self.verdict == "missed":
            return replace(self, doubts=every)
        return replace(self, doubts=every, verdict="unverified", reason=" ".join(every))


def assess(reference: Recording) -> Scores:
    """The recorded model alone, against the labels."""
    run, scores = reference.run, reference.run.scores
    warnings = [*reference.task.warnings, *filter(None, [run.misordered, run.near_chance])]
    if scores.score is None and scores.mean_absolute_error is None and not warnings:
        warnings.append("The data has no labels to score this model by. Compare it with --against.")
    return replace(scores, warnings=warnings)


def output_error(reference: Recording, candidate: Candidate, data: Dataset | None = None) -> float:
    """One smooth number for choosing between candidates: 0 for the original, lower is better."""
    return _Comparison(reference, candidate, data).drift.error() if len(reference.data) else 0.0


def compare(
    reference: Recording,
    candidate: Candidate,
    data: Dataset | None = None,
    budget: Budget | None = None,
    *,
    by_labels: bool = True,
) -> Fidelity:
    """Judge a candidate. `data` is the same samples, if it prepares them differently."""
    task, budget = reference.task, budget or Budget()
    result = Fidelity(task.name, task.metric, len(reference.data), budget.max_drop, "passed", "")
    if len(reference.data):
        result = _Comparison(reference, candidate, data, budget).judge(result, by_labels)
    return result.doubted(reference.doubts)


def budget_for(branch: Branch, budget: Budget) -> Budget:
    return rules.FOR_SCORES if branch.as_scores or branch.is_aside else budget


def faint_scores(reference: Recording) -> list[int]:
    """The sigmoids that never reach one half, though the labels hold their class.

    No decision shows what becomes of them, and their user must be cutting them lower.
    """
    counts = reference.run.tally
    if not isinstance(counts, Counts) or not counts.head.has_scores:
        return []
    return list(np.flatnonzero(counts.never_found()[-counts.head.units :]).tolist())


class _Comparison:
    """Runs the candidate beside the recording. Without a budget, nothing is scored."""

    def __init__(
        self,
        reference: Recording,
        candidate: Candidate,
        data: Dataset | None,
        budget: Budget | None = None,
    ) -> None:
        data = reference.data if data is None else data
        assert len(data) == len(reference.data), "the two models must see the same samples"
        runner = Runner(candidate) if isinstance(candidate, Graph) else candidate
        model: Model = (lambda _, sample: runner(*sample)) if isinstance(runner, Runner) else runner
        self.reference, self.budget = reference, budget or Budget()
        self.groups, self.run = reference.data.groups, reference.new_run()
        self.drift = Drift(reference)
        played = reference.play(model, data, self.run if budget else None)
        for position, excerpts in enumerate(played):
            self.drift.add(reference.excerpts_of(position), excerpts)

    def judge(self, result: Fidelity, by_labels: bool) -> Fidelity:
        reference, witness = self.reference, self.drift.witness
        result = replace(
            result,
            agreement=witness.agreement() if witness else None,
            boxes=witness.kept_boxes() if witness else None,
            outputs=list(self._outputs()),
            output_error=self.drift.error(),
            warnings=[*reference.task.warnings, *self._few_patients()],
            unseen_classes=[reference.task.class_names[n] for n in reference.unseen_classes],
        )
        if reference.run.users and self.run.users:
            return self._by_labels(result, reference.run.users, self.run.users)
        by_noise = list(self._by_noise())
        if witness:
            result = self._by_answers(result, witness, by_labels)
            objections = witness.objections(self.budget)
            return result.judged(*self._by_class(witness), *objections, *by_noise)
        result = replace(result, verdict=by_noise[0].verdict, reason=by_noise[0].reason)
        if reference.run.tally and self.run.tally and by_labels:
            result = self._by_labels(result, reference.run.tally, self.run.tally)
        return result.judged(*by_noise)

    def _outputs(self) -> Iterator[OutputFidelity]:
        reference = self.reference
        if reference.deciding and (noise := self.drift.head):
            name = reference.graph.outputs[reference.deciding.head.output].name
            yield OutputFidelity(name, noise.pooled_decibels(), None, noise.max_error)
        for branch, noise in zip(reference.branches, self.drift.branches):
            floor = None if reference.metric else budget_for(branch, self.budget).min_snr
            yield OutputFidelity(branch.name, noise.decibels(), floor, noise.max_error)

    def _few_patients(self) -> Iterator[str]:
        if (count := len(np.unique(self.groups))) < min(FEWEST_GROUPS, len(self.groups)):
            yield f"The samples come from {count} patients or volumes: others may fare differently."

    def _by_noise(self) -> Iterator[Judgement]:
        """For the worst unit of each output but the head, the noisiest first."""
        pairs = zip(self.reference.branches, self.drift.branches)
        for branch, noise in sorted(pairs, key=lambda pair: pair[1].decibels()):
            unit, budget = noise.worst_unit(), budget_for(branch, self.budget)
            what = f"Unit {unit} of output" if noise.units > 1 else "Output"
            yield self._judge_unit(f"{what} {branch.name}", noise, unit, budget)

    def _judge_unit(self, what: str, noise: Noise, unit: int, budget: Budget) -> Judgement:
        snr, at_best = noise.decibels(unit), noise.at_best(unit, self.groups)
        return rules.judge_noise(what, snr, at_best, len(self.groups), budget)

    def _by_class(self, witness: Witness) -> Iterator[Judgement]:
        names = self.reference.task.class_names
        for number, sure, lost in witness.collapses():
            found = rules.judge_class(names[number], sure, lost, self.budget)
            if found and (self.reference.could_show_every_class or found.verdict == "missed"):
                yield found
        for unit in faint_scores(self.reference):
            noise = self.drift.head
            assert noise, "scores have a signal"
            name = names[unit - noise.units]
            what = f"The score of class {name!r}, which never reaches 0.5,"
            yield self._judge_unit(what, noise, unit, rules.FOR_SCORES)

    def _by_answers(self, result: Fidelity, witness: Witness, by_labels: bool) -> Fidelity:
        """By the labels where they can be trusted, with the estimate as a second witness."""
        before, after = self.reference.run.tally, self.run.tally
        points, interval = witness.estimate(self.groups)
        if math.isnan(points):
            return result.doubted(self.reference.doubts or ["The original finds nothing here."])
        result = replace(result, estimate=points)
        misordered, near_chance = self.reference.run.misordered, self.reference.run.near_chance
        is_scored = before and not math.isnan(before.score())
        if by_labels and before and after and is_scored and not (misordered or near_chance):
            result = self._by_labels(result, before, after)
            return result.judged(*self._by_estimate(result, points))

        warnings = [*result.warnings, *filter(None, [misordered])]
        result = replace(result, estimated=True, warnings=warnings)
        result = self._with_drop(result, points, interval, result.metric + rules.ESTIMATED)
        if near_chance:
            result = replace(result, original=self.reference.run.scores)
            is_missed = result.verdict == "missed"
            return result if is_missed else replace(result, drop=None, interval=None)
        agreement = 100.0 if result.agreement is None else result.agreement
        if agreement < rules.LEAST_AGREEMENT and not self.budget.allows(100 - agreement):
            why = (
                f"The models agree on {agreement:.1f}% of their answers, and without labels it is "
                "not clear what that costs."
            )
            return result.judged(Judgement("unverified", why))
        return result

    def _by_estimate(self, result: Fidelity, points: float) -> Iterator[Judgement]:
        """Errors made and errors mended often cancel by luck, and the estimate does not."""
        settled = self.budget.scaled(rules.LABELS_SETTLE)
        is_trusted = result.samples >= rules.FEWEST_TO_PASS or self.reference.task.is_dense
        if result.interval and is_trusted and settled.allows(result.interval[1]):
            return
        if not rules.for_the_estimate(self.budget, result.samples).allows(points):
            yield Judgement(
                "unverified",
                f"The outputs moved by an estimated {points:.2f} points of {result.metric}, over "
                f"the budget of {result.max_drop:g}. The labels show a loss of {result.drop:.2f}, "
                f"but {result.samples} samples are too few to rule the estimate out.",
            )

    def _by_labels(self, result: Fidelity, before: Tally, after: Tally) -> Fidelity:
        task, old, new = self.reference.task, self.reference.run.scores, self.run.scores
        drops = []
        for was, now in list(zip(old.classes, new.classes))[task.first_scored :]:
            figures = [getattr(each, task.view.telling) or 0.0 for each in (was, now)]
            if was.support >= task.view.least_support:
                drops.append(ClassDrop(was.name, figures[0], figures[1], figures[0] - figures[1]))
        result = replace(
            result,
            metric=old.metric,
            labelled=self.reference.data.kind != "unlabelled",
            original=old,
            candidate=new,
            worst_class=max(drops, key=lambda each: (each.drop, -each.candidate), default=None),
        )
        if old.score is None or new.score is None:
            return result
        interval = before.interval_of_drop(after, self.groups)
        return self._with_drop(result, old.score - new.score, interval, old.metric)

    def _with_drop(
        self, result: Fidelity, drop: float, interval: Interval | None, what: str
    ) -> Fidelity:
        found = rules.judge_drop(drop, interval, result.samples, self.budget, what)
        return replace(
            result, drop=drop, interval=interval, verdict=found.verdict, reason=found.reason
        )
