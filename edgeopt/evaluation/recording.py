"""Running a model over samples, keeping only what is needed to compare another with it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from edgeopt.data.dataset import Dataset
from edgeopt.data.source import Spool
from edgeopt.errors import ModelError
from edgeopt.evaluation.branches import Branch, branches
from edgeopt.evaluation.fitness import doubts_about
from edgeopt.evaluation.noise import Signal, units_of
from edgeopt.evaluation.outputs import Reading, read_outputs
from edgeopt.evaluation.scores import Tally
from edgeopt.ir.graph import Graph
from edgeopt.ir.node import Array, Shape
from edgeopt.progress import track
from edgeopt.runtime.litert import Runner, Sample, in_parallel

# metric(targets, outputs): the targets stacked, or None; each output stacked. Higher is better.
Metric = Callable[[Array | None, list[Array]], float]
# The outputs for a sample, given its position and its inputs.
Model = Callable[[int, Sample], list[Array]]

KEPT_VALUES = 2**16  # of each output and sample; scores against labels still use every pixel
FEWEST_KEPT_PLACES = 4096


@dataclass(frozen=True)
class Run:
    """What a model gave for some samples, besides the excerpts of its outputs."""

    tally: Tally | None
    amounts: list[Array] | None = None  # the original's: each sample's places of each class
    errors: list[float] = field(default_factory=list)  # a regressor's, against the targets
    outputs: list[list[Array]] = field(default_factory=list)  # whole, only for a user's metric


@dataclass(frozen=True)
class Recording:
    """The original's results, for any number of candidates to be compared with."""

    graph: Graph
    data: Dataset
    reading: Reading
    shapes: list[Shape]
    branches: list[Branch]  # the outputs other than the head
    head_name: str
    metric: Metric | None
    run: Run
    excerpts: Spool
    signals: list[Signal]  # of each branch, and then of the head

    @cached_property
    def doubts(self) -> list[str]:
        """Why no model could pass on these samples."""
        return doubts_about(self.data, self.reading.head, self.run.amounts or [], self.signals)

    def new_run(self) -> Run:
        return _new_run(self.reading, self.data)

    def play(self, model: Model, data: Dataset, run: Run | None) -> Iterator[list[Array]]:
        """For each sample, an excerpt of every branch and then of the head. Fills in the run."""
        head = self.reading.head

        def work(position: int) -> tuple[list[Array], list[Array], Array | None, Array | None]:
            outputs = model(position, data[position])
            if [output.size for output in outputs] != list(map(math.prod, self.shapes)):
                shapes = [output.shape for output in outputs]
                raise ModelError(f"The models' outputs differ: {self.shapes} and {shapes}.")
            outputs = [output.reshape(shape) for output, shape in zip(outputs, self.shapes)]
            excerpts = [_thinned(outputs[b.output][b.index].reshape(-1, 1)) for b in self.branches]
            decided = None
            if head:
                rows = head.rows(outputs[head.output])
                excerpts.append(_thinned(rows))
                decided = (
                    head.decide(rows) if run and (run.tally or run.amounts is not None) else None
                )
            is_scored = run and (run.tally or data.kind == "values")
            return outputs, excerpts, decided, data.target(position) if is_scored else None

        results = track(in_parallel(work, len(data)), "Measuring", len(data))
        for outputs, excerpts, decided, target in results:
            if run and target is not None:
                if run.tally and decided is not None:
                    run.tally.add(decided, target)
                elif target.size == outputs[0].size and target.dtype.kind in "biuf":
                    run.errors.append(float(np.abs(outputs[0].ravel() - target.ravel()).mean()))
            if head and decided is not None and run and run.amounts is not None:
                run.amounts.append(head.amounts(decided))
            if run and self.metric:
                run.outputs.append(outputs)
            yield excerpts

    def excerpts_of(self, position: int) -> list[Array]:
        count = len(self.excerpts) // len(self.data)
        return [self.excerpts[position * count + number] for number in range(count)]


def record(graph: Graph, data: Dataset, metric: Metric | None = None) -> Recording:
    """Run the original once. Memory stays flat, unless a user's metric needs every output."""
    runner = Runner(graph)
    reading = read_outputs(graph, runner, data)
    head = reading.head
    shapes = [output.shape for output in runner(*data[0])] if len(data) else []
    others = [branch for branch in branches(graph) if not head or branch.output != head.output]
    others += [
        replace(branch, name=f"{branch.name} (as scores)", as_scores=True)
        for branch in others
        if branch.output in reading.score_logits
    ]
    name = graph.outputs[head.output].name if head else ""
    run = replace(_new_run(reading, data), amounts=[])
    signals = [_signal_of(graph, branch, shapes[branch.output]) for branch in others if shapes]
    if head:
        by_unit = head.form == "sigmoid" and not head.layout
        signals.append(Signal(np.arange(head.units) if by_unit else None))
    recording = Recording(graph, data, reading, shapes, others, name, metric, run, Spool(), signals)
    played = recording.play(lambda _, sample: runner(*sample), data, run)
    for position, excerpts in enumerate(played):
        for excerpt, signal in zip(excerpts, signals):
            if not np.isfinite(excerpt).all():
                raise ModelError(
                    f"The model gives NaN or infinity for {data.name(position)}. "
                    "Check its weights, and --preprocess."
                )
            recording.excerpts.append(excerpt)
            signal.add(excerpt)
    return recording


def _signal_of(graph: Graph, branch: Branch, shape: Shape) -> Signal:
    units = None if branch.as_scores else units_of(graph, branch, shape)
    kept = None if units is None else _thinned(units.reshape(-1, 1)).ravel().astype(np.intp)
    return Signal(kept, branch.as_scores)


def _new_run(reading: Reading, data: Dataset) -> Run:
    return Run(Tally(reading.head, data.classes) if reading.head and reading.labelled else None)


def _thinned(rows: Array) -> Array:
    """Evenly spaced rows, at a step that falls on every column and channel in turn."""
    step = max(1, min(math.ceil(rows.size / KEPT_VALUES), len(rows) // FEWEST_KEPT_PLACES))
    while math.gcd(step, len(rows)) > 1:
        step += 1
    kept: Array = rows.take(np.arange(0, len(rows), step), axis=0).astype(np.float32, copy=False)
    return kept
