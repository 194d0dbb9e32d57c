"""How good a model is on some data, alone or beside the one that it came from."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Literal, Unpack

from edgeopt.api.loading import Loading, load_several
from edgeopt.api.result import Result
from edgeopt.bundle.files import StrPath
from edgeopt.errors import ModelError
from edgeopt.evaluation.fidelity import Fidelity, assess, compare
from edgeopt.evaluation.recording import Recording
from edgeopt.ir.graph import Graph
from edgeopt.ir.shapes import require_static
from edgeopt.options import Options, PreprocessOption
from edgeopt.passes.learned_ranges import clipped
from edgeopt.passes.lower import canonicalize, runnable
from edgeopt.pipeline.frigate import framed
from edgeopt.pipeline.frigate_form import both_in_frigates_form
from edgeopt.pipeline.samples import choose_for, open_for
from edgeopt.pipeline.streams import carried_by
from edgeopt.preprocessing.axes import channels_last
from edgeopt.report.diagnostics import as_warnings
from edgeopt.report.document import to_json
from edgeopt.report.records import ChosenPreprocessing, EvaluationReport
from edgeopt.report.terminal import show_evaluation


class Evaluation(Result):
    record: EvaluationReport

    def _summary(self) -> str:
        return show_evaluation(self.record)

    def _files(self) -> dict[str, bytes]:
        return {f"{self._stem}_evaluation.json": to_json(self.record).encode()}


def evaluate(
    model: Any,
    data: Any,
    against: Any = None,
    *,
    preprocess: PreprocessOption = None,
    task: str | None = None,
    decode: str | Callable[..., Any] | None = None,
    for_: Literal["frigate"] | None = None,
    labels: StrPath | Sequence[str] | None = None,
    ignore_label: int | None = None,
    metric: Callable[..., float] | None = None,
    max_drop: float = Options.max_drop,
    min_snr: float = Options.min_snr,
    **loading: Unpack[Loading],
) -> Evaluation:
    """Score the model in LiteRT. With `against`, also find what it loses beside that one.

    `preprocess` is the float model's. `metric(targets, outputs)` gives points, higher for better.
    """
    options = Options(
        preprocess=preprocess,
        task=task,
        decode=decode,
        for_=for_,
        labels=labels,
        ignore_label=ignore_label,
        max_drop=max_drop,
        min_snr=min_snr,
    )
    models = load_several([model] if against is None else [model, against], loading)
    forms = [_forms(each.graph) for each in models]
    if for_:
        forms = [both_in_frigates_form(*each) for each in forms]
        options = framed(options, forms[-1][0])
    candidate, original = forms[0][1], forms[-1][1]
    _require_alike(candidate, original)

    # An 8-bit input has lost the evidence of how the float model's was scaled.
    canonical, telling = min(reversed(forms), key=lambda form: not form[1].inputs[0].is_float)
    named = replace(telling.source, classes=original.source.classes or candidate.source.classes)
    opened = open_for(replace(telling, source=named), data, options).for_evaluation()
    choice = choose_for(canonical, telling, opened, options, candidate)
    prepared = choice.apply(opened)
    theirs, ours = (carried_by(g, choice.taken_by(g, prepared)) for g in (original, candidate))
    reference = Recording(original, theirs, metric)
    comparison = None
    if against is not None:
        comparison = compare(reference, candidate, ours, options.budget).doubted(choice.conflicts)
    measured = comparison or assess(reference)
    found = [told for each in models for told in each.record.diagnostics]
    found += as_warnings("data", opened.notes) + as_warnings("assumed", choice.assumptions)
    found += as_warnings("preprocessing", () if comparison else choice.conflicts)
    report = EvaluationReport(
        model=candidate.source.name,
        against=original.source.name if comparison else None,
        samples=len(opened),
        preprocessing=ChosenPreprocessing(choice.option, choice.reason, head=choice.head),
        scores=measured.candidate if isinstance(measured, Fidelity) else measured,
        accuracy=comparison,
        diagnostics=found + as_warnings("measurement", measured.warnings),
    )
    return Evaluation(models[0].graph, models[0].origin, report)


def _forms(graph: Graph) -> tuple[Graph, Graph]:
    """With its BatchNorm statistics, and as it is run: a TFLite file with its own ops."""
    require_static(graph)
    turned = channels_last(graph)
    canonical = canonicalize(turned)
    return canonical, turned if graph.is_from_tflite else runnable(clipped(canonical))


def _require_alike(candidate: Graph, original: Graph) -> None:
    for side in ("inputs", "outputs"):
        ours, theirs = ([v.shape for v in getattr(graph, side)] for graph in (candidate, original))
        if ours != theirs:
            raise ModelError(
                f"The models cannot be compared: the {side} of {candidate.source.name} have the "
                f"shapes {ours}, and those of {original.source.name} {theirs}. "
                "Evaluate each alone."
            )
