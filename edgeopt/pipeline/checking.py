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


@dataclass(frozen=True)
class Check:
    original: Graph
    data: Dataset
    choice: Choice
    options: Options

    def on(self, data: Dataset) -> Check:
        return replace(self, data=data)

    @property
    def doubts(self) -> list[str]:
        return [*self._recording.doubts, *self.choice.conflicts]

    @property
    def score_logits(self) -> Mapping[int, Array]:
        """A detector's. Any other task only guesses at them, which must not clip an output."""
        task = self._recording.task
        return task.score_logits if isinstance(task, Detection) else {}

    def of(self, file: Graph, content: bytes) -> Fidelity:
        runner, frames = Runner(content), self._frames(file)
        found = compare(self._recording, runner, frames, self.options.budget).doubted(self.doubts)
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
        return Recording(self.original, self.data, self.options.metric)

    def usage(self, file: Graph) -> Usage:
        """A repaired file takes what it took before."""
        is_repaired, folding = self.original.is_quantized, self.choice.folding
        frames = self.data if is_repaired else folding.camera_bytes(self.data, file)
        return Usage(frames, self._recording.task)

    def _frames(self, file: Graph) -> Dataset:
        return carried_by(file, self.usage(file).frames)


def guarded(found: Fidelity, guard: Fidelity, how: str) -> Fidelity:
    """A second measurement can take the plain name away, and never gives it."""
    if guard.verdict not in WITHHELD or found.verdict in WITHHELD:
        return found
    worse = found.judged(Judgement("unverified", f"{how}: {guard.reason}"))
    return replace(worse, estimate=guard.estimate)
