"""Running a model over samples, keeping only what is needed to compare another with it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from edgeopt.data.dataset import Dataset
from edgeopt.data.source import Spool
from edgeopt.errors import ModelError
from edgeopt.evaluation.branches import Branch, branches
from edgeopt.evaluation.fitness import doubts_about
from edgeopt.evaluation.noise import Signal, units_of
from edgeopt.evaluation.scores import Scores
from edgeopt.evaluation.tally import Metric, MetricTally, Tally
from edgeopt.evaluation.tasks import find_task
from edgeopt.evaluation.tasks.base import Task
from edgeopt.evaluation.tasks.deciding import Deciding
from edgeopt.evaluation.tasks.judged import Judged
from edgeopt.evaluation.verdict import SAMPLES_A_CLASS
from edgeopt.ir.graph import Graph
from edgeopt.ir.node import Array, Shape
from edgeopt.progress import track
from edgeopt.runtime.litert import Sample, in_parallel
from edgeopt.runtime.remembering import RememberingRunner

# The outputs for a sample, given its position and its inputs.
Model = Callable[[int, Sample], list[Array]]

# Of each output and sample, so many values are kept, from at least so many places. Scores against
# labels still use every pixel.
_KEPT_VALUES, _FEWEST_KEPT_PLACES = 2**16, 4096


class Run:
    """What a model answered, besides the excerpts of its outputs."""

    def __init__(self, task: Task, data: Dataset, metric: Metric | None) -> None:
        self._task, self._data, self.amounts = task, data, list[Array]()
        self.tally = task.tally(data)
        name = getattr(metric, "__name__", "<lambda>").replace("<lambda>", "your metric")
        self.users: Tally | None = MetricTally(task.name, name, metric, data) if metric else None

    def add(self, outputs: list[Array], answer: Any, target: Array | None) -> None:
        self.amounts.append(self._task.amounts(answer))
        if self.tally:
            self.tally.add(answer, target)
        if self.users:
            self.users.add(outputs, target)

    @cached_property
    def misordered(self) -> str | None:
        return self.tally.misordered() if self.tally else None

    @cached_property
    def near_chance(self) -> str | None:
        """Unless the order of the classes explains it."""
        return self.tally.near_chance() if self.tally and not self.misordered else None

    @cached_property
    def scores(self) -> Scores:
        task, groups = self._task, self._data.groups
        unscored = Scores(task.name, task.metric, len(groups))
        scores = self.tally.scores(groups) if self.tally else unscored
        if not self.users or not len(groups):
            return scores
        own = self.users.scores(groups)
        return replace(scores, metric=own.metric, score=own.score, interval=None)


class Recording:
    """The original's results, for any number of candidates to be compared with.

    It runs once. Memory stays flat, unless a metric needs every output.
    """

    def __init__(
        self, graph: Graph, data: Dataset, metric: Metric | None = None, task: Task | None = None
    ) -> None:
        self.graph, self.data, self.metric = graph, data, metric
        runner = RememberingRunner(graph)
        self.task = task = task or find_task(graph, runner, data)
        self.judged = task if isinstance(task, Judged) else None
        self.deciding = task if isinstance(task, Deciding) else None
        self._shapes = [output.shape for output in runner(*data[0])] if len(data) else []
        # The outputs other than the head. Signals and excerpts are theirs, and then the head's.
        self.branches = self.judged.unread(graph) if self.judged else branches(graph)
        self.branches += [b.of_scores() for b in self.branches if b.output in task.score_logits]
        self.signals = [self._signal_of(each) for each in self.branches if self._shapes]
        if self.judged and (signal := self.judged.signal()):
            self.signals.append(signal)
        self.run, self._excerpts = self.new_run(), Spool()

        def model(position: int, sample: Sample) -> list[Array]:
            outputs = runner(*sample)
            if not all(np.isfinite(each).all() for each in outputs):
                raise ModelError(
                    f"The model gives NaN or infinity for {data.name(position)}. "
                    "Check its weights, and --preprocess."
                )
            return outputs

        for excerpts in self.play(model, data, self.run):
            for excerpt in excerpts:
                self._excerpts.append(excerpt)
            for excerpt, signal in zip(excerpts, self.signals):
                signal.add(excerpt)

    @cached_property
    def doubts(self) -> list[str]:
        """Why no model could pass on these samples."""
        doubts = doubts_about(self.data, self.task, self.run.amounts, self.signals)
        return [self.run.near_chance, *doubts] if self.run.near_chance else doubts

    @property
    def unseen_classes(self) -> list[int]:
        """Those that the original finds in no sample."""
        return list(np.flatnonzero(np.sum(self.run.amounts, axis=0) == 0).tolist())

    @property
    def could_show_every_class(self) -> bool:
        return len(self.task.class_names) * SAMPLES_A_CLASS <= len(self.data)

    def new_run(self) -> Run:
        return Run(self.task, self.data, self.metric)

    def play(self, model: Model, data: Dataset, run: Run | None) -> Iterator[list[Array]]:
        """Each sample's excerpts. Fills in the run."""

        def work(position: int) -> tuple[list[Array], list[Array], Any, Array | None]:
            outputs = model(position, data[position])
            if [output.size for output in outputs] != list(map(math.prod, self._shapes)):
                shapes = [output.shape for output in outputs]
                raise ModelError(f"The models' outputs differ: {self._shapes} and {shapes}.")
            outputs = [output.reshape(shape) for output, shape in zip(outputs, self._shapes)]
            measured = self.task.as_measured(outputs) if self.branches else []
            parts = [measured[each.output][each.index].reshape(-1, 1) for each in self.branches]
            answer: Any = None
            if self.judged:
                parts.append(self.judged.rows(outputs))
            if run:
                answer = self.judged.decide(parts[-1]) if self.judged else self.task.answer(outputs)
            target = data.target(position) if run and run.tally else None
            return list(map(_thinned, parts)), outputs, answer, target

        results = track(in_parallel(work, len(data)), "Measuring", len(data))
        for excerpts, outputs, answer, target in results:
            if run:
                run.add(outputs, answer, target)
            yield excerpts

    def excerpts_of(self, position: int) -> list[Array]:
        count = len(self.branches) + bool(self.judged)
        return [self._excerpts[position * count + number] for number in range(count)]

    def _signal_of(self, branch: Branch) -> Signal:
        shape: Shape = self._shapes[branch.output]
        units = None if branch.as_scores or branch.is_aside else units_of(self.graph, branch, shape)
        kept = None if units is None else _thinned(units.reshape(-1, 1)).ravel().astype(np.intp)
        return Signal(kept, branch.as_scores)


def _thinned(rows: Array) -> Array:
    """Evenly spaced rows, at a step that falls on every column and channel in turn."""
    step = max(1, min(math.ceil(rows.size / _KEPT_VALUES), len(rows) // _FEWEST_KEPT_PLACES))
    while math.gcd(step, len(rows)) > 1:
        step += 1
    kept: Array = rows.take(np.arange(0, len(rows), step), axis=0).astype(np.float32, copy=False)
    return kept
