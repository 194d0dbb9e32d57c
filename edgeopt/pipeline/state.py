"""What passes from stage to stage."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any

from edgeopt.analysis.partition import Partition
from edgeopt.bundle.usage import Usage
from edgeopt.diagnostic import Diagnostic
from edgeopt.evaluation.detection.examples import Example
from edgeopt.evaluation.saliency import Saliency
from edgeopt.ir.graph import Graph
from edgeopt.options import Options
from edgeopt.passes.base import Pass
from edgeopt.passes.learned_ranges import clipped
from edgeopt.passes.manager import PassResult
from edgeopt.passes.quantize.tuned import QuantConfig
from edgeopt.pipeline.checking import Check
from edgeopt.pipeline.samples import Samples
from edgeopt.preprocessing.axes import channels_first
from edgeopt.report.records import Report
from edgeopt.targets.target import Target


@dataclass(frozen=True)
class State:
    options: Options
    target: Target
    passes: list[Pass]  # those that were asked for
    report: Report
    original: Graph  # canonical, with its images channels last, as are all the graphs below
    reference: Graph  # the original as LiteRT runs it. Every result answers to this
    rewritten: Graph  # canonical, after the passes so far, and still with the original's scaling
    final: Graph  # on its way to the file
    log: PassResult  # of every pass so far
    turned: tuple[int, ...] = ()  # the inputs that came channels first
    samples: Samples | None = None
    check: Check | None = None  # the final one, which runs the original once for all files
    cut: Partition | None = None  # of the lowered graph, if it is in float
    config: QuantConfig | None = None  # if this run quantized it
    usage: Usage | None = None  # how the check fed and read the file
    frigate_labels: tuple[str, ...] = ()  # with --for frigate
    tflite: bytes = field(default=b"", repr=False)
    saliency: Sequence[Saliency] = ()
    examples: Sequence[Example] = ()

    @property
    def lossy_passes(self) -> list[Pass]:
        return [each for each in self.passes if each.lossy]

    @property
    def trainable(self) -> Graph:
        """What can stand in for the original in its owner's scripts."""
        return channels_first(clipped(self.rewritten), self.turned)

    def new_check(self) -> Check:
        samples = self.samples
        assert samples
        return Check(
            self.reference, samples.checked, samples.choice, self.options, samples.are_drawn
        )

    def reporting(self, *diagnostics: Diagnostic, **fields: Any) -> State:
        return replace(self, report=replace(self.report, **fields).telling(*diagnostics))

    def logging(self, result: PassResult) -> State:
        return replace(self, log=self.log.then(result)).reporting(*result.notes)


Stage = Callable[[State], State]


def through(stages: Iterable[Stage], state: State) -> State:
    return reduce(lambda so_far, stage: stage(so_far), stages, state)
