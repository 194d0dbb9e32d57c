"""The final check: written files in LiteRT, on what the device will be given."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from edgeopt.data.dataset import Dataset
from edgeopt.evaluation.fidelity import Fidelity, compare
from edgeopt.evaluation.recording import Model, Recording
from edgeopt.evaluation.verdict import Judgement
from edgeopt.ir.graph import Graph
from edgeopt.ir.node import Array
from edgeopt.options import Options
from edgeopt.preprocessing.choice import Choice
from edgeopt.preprocessing.folding import Folding
from edgeopt.report.records import WITHHELD
from edgeopt.runtime.litert import Runner


class Check:
    def __init__(self, original: Graph, data: Dataset, choice: Choice, options: Options) -> None:
        self._original, self._data, self._choice, self._options = original, data, choice, options

    def on(self, data: Dataset) -> Check:
        return Check(self._original, data, self._choice, self._options)

    def of(self, file: Graph, content: bytes, by_labels: bool = True) -> Fidelity:
        return self._compare(file, Runner(content), by_labels)

    def by_turns(self, files: Sequence[Graph], halves: Sequence[Array]) -> Fidelity:
        """Each file on its own half of the samples, by the measures that need no labels."""
        runners = list(map(Runner, files))
        turn = np.isin(np.arange(len(self._data)), halves[1]).astype(int)
        return self._compare(files[0], lambda n, sample: runners[turn[n]](*sample), False)

    @cached_property
    def _recording(self) -> Recording:
        return Recording(self._original, self._data, self._options.metric)

    def _compare(self, file: Graph, model: Runner | Model, by_labels: bool) -> Fidelity:
        data, options = self._data, self._options
        if not self._original.is_quantized:  # a repaired file takes what it took before
            data = Folding(self._choice).camera_bytes(data, file)
        found = compare(self._recording, model, data, options.budget, by_labels=by_labels)
        return found.doubted(self._choice.conflicts)


def guarded(found: Fidelity, guard: Fidelity, how: str) -> Fidelity:
    """A second measurement can take the plain name away, and never gives it."""
    if guard.verdict not in WITHHELD or found.verdict in WITHHELD:
        return found
    worse = found.judged(Judgement(guard.verdict, f"{how}: {guard.reason}"))
    return replace(worse, estimate=guard.estimate)
