"""Quantizes by the method that was asked for. `auto` goes on while the final check fails."""

from __future__ import annotations

import time
from dataclasses import dataclass, replace

import numpy as np

from edgeopt.data.split import Splits, Turns
from edgeopt.errors import ModelError
from edgeopt.evaluation.fidelity import Fidelity
from edgeopt.evaluation.verdict import BEST_FIRST
from edgeopt.formats.tflite.metadata import with_updated_metadata
from edgeopt.formats.tflite.writer import write_tflite
from edgeopt.ir.graph import Graph
from edgeopt.options import Options
from edgeopt.passes.quantize.ladder import Climb, Job, Ladder, Rung
from edgeopt.passes.quantize.plan import Scheme
from edgeopt.passes.quantize.tuned import QuantConfig
from edgeopt.pipeline.checking import Check, guarded
from edgeopt.preprocessing.folding import Folding
from edgeopt.progress import say
from edgeopt.report.records import WITHHELD
from edgeopt.targets.catalog import get_target

_FINETUNE_SHARE = 0.4  # of the time, when qat may follow


@dataclass(frozen=True)
class Quantized:
    method: str
    parts: Splits  # as the original takes them
    setting: QuantConfig
    graph: Graph
    content: bytes
    fidelity: Fidelity


class Climber:
    """`graph` is lowered and `original` runnable; both have the preprocessing folded in."""

    def __init__(
        self, graph: Graph, original: Graph, folding: Folding, check: Check, options: Options
    ) -> None:
        self._graph, self._original, self._folding = graph, original, folding
        self._check, self._options = check, options
        self._rungs: list[Rung] = []
        self.files_checked = 0

    def climb(self, parts: Splits) -> tuple[Quantized, Climb]:
        options, started = self._options, time.monotonic()
        ladder = self._ladder(parts)
        name = "minmax" if options.quantize == "minmax" else "tuned"
        self._rungs.append(Rung(name, time.monotonic() - started, ladder.lowest))
        if options.quantize in ("finetune", "qat"):
            trained = self._train(ladder, options.quantize, options.time_budget)
            best = self._checked(options.quantize if trained else name, ladder.best, parts)
        else:
            best = self._checked(name, ladder.best, parts)
            if parts.turns and best.fidelity.verdict not in WITHHELD:
                best = self._by_turns(best, ladder, parts.turns)
        # Training on made-up images would fit the model to them.
        if options.quantize == "auto" and not options.is_synthetic and _may_gain(best):
            best = self._with_training(best, ladder)
        return best, Climb(best.method, self._rungs, ladder.steps)

    def _ladder(self, parts: Splits) -> Ladder:
        options, folding = self._options, self._folding
        scheme = Scheme(get_target(options.target), folding.scales)
        in_file = parts.with_preprocess(folding.preprocessing(parts.calibration))
        job = Job(scheme, self._original, in_file, options.budget, options.seed)
        return Ladder(self._graph, job, tuned=options.quantize != "minmax")

    def _by_turns(self, found: Quantized, ladder: Ladder, turns: Turns) -> Quantized:
        """The file has seen the samples that checked it, so its recipe is checked without them."""
        calibrator, data = ladder.calibrator, found.parts.test
        files = []
        for half in turns.halves:
            others = np.flatnonzero(~np.isin(calibrator.samples.indices, data.indices[half]))
            turn = calibrator.on(others) if len(others) else calibrator
            files.append(turn.setting(ladder.recipe).quantized())
        guard = self._check.by_turns(files, turns.halves, found.fidelity)
        how = "With each half of the samples checking what the other calibrated"
        return replace(found, fidelity=guarded(found.fidelity, guard, how))

    def _with_training(self, best: Quantized, ladder: Ladder) -> Quantized:
        parts, turns, check = best.parts, best.parts.turns, self._check
        if turns:  # samples that train cannot check by turns
            parts = turns.apart()
            if (check := check.on(parts.test)).doubts:
                return best
            ladder = self._ladder(parts)
        deadline = time.monotonic() + self._options.time_budget
        for name, share in (("finetune", _FINETUNE_SHARE), ("qat", 1.0)):
            say(f"{best.method} does not pass. {best.fidelity.reason} Trying {name}.")
            try:
                is_better = self._train(ladder, name, share * (deadline - time.monotonic()))
            except ModelError as error:
                say(str(error))  # the result so far is still to be reported
                break
            if not is_better:
                continue
            found = self._checked(name, ladder.best, parts, check)
            if turns:
                guard = self._check.of(found.graph, found.content)
                found = replace(found, fidelity=guarded(found.fidelity, guard, "On all samples"))
            best = min(found, best, key=lambda each: BEST_FIRST.index(each.fidelity.verdict))
            if not _may_gain(best):
                break
        return best

    def _train(self, ladder: Ladder, name: str, seconds: float) -> bool:
        """Whether it did better than the rungs below, on the selection samples."""
        started = time.monotonic()
        error, setting = ladder.train(name, seconds)
        self._rungs.append(Rung(name, time.monotonic() - started, error))
        return setting is not None

    def _checked(
        self, name: str, setting: QuantConfig, parts: Splits, check: Check | None = None
    ) -> Quantized:
        graph = setting.quantized()
        content = write_tflite(with_updated_metadata(graph, bool(self._folding.scales)))
        fidelity = (check or self._check).of(graph, content)
        self._rungs = [replace(r, drop=fidelity.drop) if r.name == name else r for r in self._rungs]
        self.files_checked += 1
        return Quantized(name, parts, setting, graph, content, fidelity)


def _may_gain(found: Quantized) -> bool:
    """No training helps where the data could pass no model."""
    return found.fidelity.verdict in WITHHELD and not found.fidelity.doubts
