"""Quantizes by the method that was asked for. `auto` trains if the final check fails."""

from __future__ import annotations

import time
from dataclasses import dataclass, replace

import numpy as np

from edgeopt.analysis.partition import Partition
from edgeopt.data.balance import labelled_amounts
from edgeopt.data.dataset import Dataset
from edgeopt.data.split import Splits, Turns
from edgeopt.errors import ModelError
from edgeopt.evaluation.fidelity import Fidelity
from edgeopt.evaluation.tasks import class_amounts
from edgeopt.evaluation.verdict import BEST_FIRST
from edgeopt.ir.graph import Graph
from edgeopt.ir.node import Array
from edgeopt.options import Options
from edgeopt.passes.quantize.methods import MethodRun, Quantizer, QuantJob, QuantRecord
from edgeopt.passes.quantize.plan import Scheme
from edgeopt.passes.quantize.tuned import QuantConfig
from edgeopt.pipeline.checking import Check, guarded
from edgeopt.preprocessing.folding import Folding
from edgeopt.progress import say
from edgeopt.report.records import WITHHELD

# If no more than this share of the samples calibrated, the rest check the file as it is. Halving
# those few for the turns would only judge a worse one.
_SEEN_SHARE = 0.4


@dataclass(frozen=True)
class Quantized:
    method: str
    splits: Splits  # as the original takes them
    config: QuantConfig
    graph: Graph
    content: bytes
    fidelity: Fidelity


class MethodFallback:
    """`graph` is lowered and `original` runnable; both have the preprocessing folded in."""

    def __init__(
        self,
        graph: Graph,
        cut: Partition,
        scheme: Scheme,
        original: Graph,
        folding: Folding,
        check: Check,
        options: Options,
    ) -> None:
        self._graph, self._original, self._folding = graph, original, folding
        self._cut, self._scheme, self._check, self._options = cut, scheme, check, options
        self._tried: list[MethodRun] = []
        self.files_checked = 0

    def run(self, splits: Splits) -> tuple[Quantized, QuantRecord]:
        options, started = self._options, time.monotonic()
        quantizer = self._quantizer(splits)
        name = options.untrained_method
        self._tried.append(MethodRun(name, time.monotonic() - started, quantizer.lowest))
        if options.trains_in_int8:
            best = self._checked("qat" if self._train(quantizer) else name, quantizer.best, splits)
        else:
            best = self._checked(name, quantizer.best, splits)
            has_seen_many = len(splits.calibration) > _SEEN_SHARE * len(splits.test)
            if splits.turns and has_seen_many and best.fidelity.verdict not in WITHHELD:
                best = self._by_turns(best, quantizer, splits.turns)
        # Training on made-up images would fit the model to them.
        if options.quantize == "auto" and not options.is_synthetic and _may_gain(best):
            best = self._with_training(best, quantizer)
        return best, QuantRecord(best.method, self._tried, quantizer.steps)

    def _quantizer(self, splits: Splits) -> Quantizer:
        options, folding = self._options, self._folding
        in_file = splits.each(folding.prepared)
        tuned = options.untrained_method == "tuned"
        amounts = self._amounts(splits.calibration) if tuned else None
        job = QuantJob(self._scheme, self._original, in_file, options.budget, options.seed, amounts)
        return Quantizer(self._graph, job, tuned, self._cut.floats)

    def _amounts(self, data: Dataset) -> Array | None:
        """Without labels, the original's answers are remembered from the balanced draw."""
        are_its_classes = self._check.task.labelled and data.source is self._check.data.source
        if are_its_classes and data.kind in ("labels", "masks"):
            return labelled_amounts(data)
        return class_amounts(self._check.original)(data)

    def _by_turns(self, found: Quantized, quantizer: Quantizer, turns: Turns) -> Quantized:
        """The file has seen the samples that checked it, so its recipe is checked without them."""
        calibrator, data = quantizer.calibrator, found.splits.test
        files = []
        for half in turns.halves:
            others = np.flatnonzero(~np.isin(calibrator.samples.indices, data.indices[half]))
            turn = calibrator.on(others) if len(others) else calibrator
            files.append(turn.config(quantizer.recipe).quantized())
        guard = self._check.by_turns(files, turns.halves, found.fidelity)
        how = "With each half of the samples checking what the other calibrated"
        return replace(found, fidelity=guarded(found.fidelity, guard, how))

    def _with_training(self, best: Quantized, quantizer: Quantizer) -> Quantized:
        splits, turns, check = best.splits, best.splits.turns, self._check
        if turns:  # samples that train cannot check by turns
            splits = turns.apart()
            if (check := check.on(splits.test)).doubts:
                return best
            quantizer = self._quantizer(splits)
        say(f"{best.method} does not pass. {best.fidelity.reason} Trying qat.")
        try:
            if not self._train(quantizer):
                return best
        except ModelError as error:
            say(str(error))  # the result so far is still to be reported
            return best
        found = self._checked("qat", quantizer.best, splits, check)
        if turns:
            guard = self._check.of(found.graph, found.content)
            found = replace(found, fidelity=guarded(found.fidelity, guard, "On all samples"))
        return min(found, best, key=lambda each: BEST_FIRST.index(each.fidelity.verdict))

    def _train(self, quantizer: Quantizer) -> bool:
        """Whether it did better than the method before it, on the validation samples."""
        started = time.monotonic()
        error, config = quantizer.train(self._options.time_budget)
        self._tried.append(MethodRun("qat", time.monotonic() - started, error))
        return config is not None

    def _checked(
        self, name: str, config: QuantConfig, splits: Splits, check: Check | None = None
    ) -> Quantized:
        graph = config.quantized()
        content = self._check.usage(graph).written(graph)
        fidelity = (check or self._check).of(graph, content)
        self._tried = [replace(r, drop=fidelity.drop) if r.name == name else r for r in self._tried]
        self.files_checked += 1
        return Quantized(name, splits, config, graph, content, fidelity)


def _may_gain(found: Quantized) -> bool:
    """No training helps where the data could pass no model."""
    return found.fidelity.verdict in WITHHELD and not found.fidelity.doubts
