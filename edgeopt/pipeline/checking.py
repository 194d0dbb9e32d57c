"""The final check: written files in LiteRT, on what the device will be given."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from edgeopt.bundle.usage import Usage
from edgeopt.data.dataset import Dataset
from edgeopt.evaluation.fidelity import Fidelity, compare
from edgeopt.evaluation.recording import Recording
from edgeopt.evaluation.stopping import can_settle, early_look, settled
from edgeopt.evaluation.tasks import find_task
from edgeopt.evaluation.tasks.base import Task
from edgeopt.evaluation.tasks.detection import Detection
from edgeopt.evaluation.unseen import lost_unseen_classes
from edgeopt.evaluation.verdict import Judgement, for_the_estimate
from edgeopt.ir.graph import Graph
from edgeopt.ir.node import Array
from edgeopt.options import Options
from edgeopt.pipeline.streams import carried_by
from edgeopt.preprocessing.choice import Choice
from edgeopt.report.records import WITHHELD
from edgeopt.runtime.litert import Runner, Sample
from edgeopt.runtime.remembering import RememberingRunner


@dataclass(frozen=True)
class Check:
    original: Graph
    data: Dataset
    choice: Choice
    options: Options
    is_drawn: bool = False  # at random, so that its first samples may stand for the rest

    def on(self, data: Dataset) -> Check:
        return replace(self, data=data, is_drawn=False)

    @property
    def doubts(self) -> list[str]:
        return [*self._recording.doubts, *self.choice.conflicts]

    @property
    def score_logits(self) -> Mapping[int, Array]:
        """A detector's. Any other task only guesses at them, which must not clip an output."""
        return self.task.score_logits if isinstance(self.task, Detection) else {}

    @cached_property
    def task(self) -> Task:
        return find_task(self.original, RememberingRunner(self.original), self.data)

    def of(self, file: Graph, content: bytes) -> Fidelity:
        runner, frames, budget = Runner(content), self._frames(file), self.options.budget
        if early := self._early:
            found = compare(early, runner, frames[: len(early.data)], budget)
            if final := settled(found.doubted(self.choice.conflicts), budget):
                return final
        found = compare(self._recording, runner, frames, budget).doubted(self.doubts)
        if found.verdict in WITHHELD:
            return found
        return found.doubted(list(lost_unseen_classes(self._recording, runner, frames)))

    def by_turns(
        self, files: Sequence[Graph], halves: Sequence[Array], found: Fidelity
    ) -> Fidelity:
        """Each file on its own half of the samples, by the measures that need no labels."""
        runners, budget = list(map(Runner, files)), self.options.budget
        turn = np.isin(np.arange(len(self.data)), halves[1]).astype(int)
        if found.estimate is not None and not found.estimated:
            budget = for_the_estimate(budget, found.samples)

        def model(position: int, sample: Sample) -> list[Array]:
            return runners[int(turn[position])](*sample)

        return compare(self._recording, model, self._frames(files[0]), budget, by_labels=False)

    @cached_property
    def _recording(self) -> Recording:
        return Recording(self.original, self.data, self.options.metric, self.task)

    @cached_property
    def _early(self) -> Recording | None:
        may_stop = self.is_drawn and not self.options.metric
        if not may_stop or not (count := early_look(self.task, len(self.data))):
            return None
        early = Recording(self.original, self.data[:count], task=self.task)
        return early if can_settle(early) else None

    def usage(self, file: Graph) -> Usage:
        """A repaired file takes what it took before."""
        is_repaired, folding = self.original.is_quantized, self.choice.folding
        frames = self.data if is_repaired else folding.camera_bytes(self.data, file)
        return Usage(frames, self.task)

    def _frames(self, file: Graph) -> Dataset:
        return carried_by(file, self.usage(file).frames)


def guarded(found: Fidelity, guard: Fidelity, how: str) -> Fidelity:
    """A second measurement can take the plain name away, and never gives it."""
    if guard.verdict not in WITHHELD or found.verdict in WITHHELD:
        return found
    worse = found.judged(Judgement("unverified", f"{how}: {guard.reason}"))
    return replace(worse, estimate=guard.estimate)
