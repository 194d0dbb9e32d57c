"""What the compiler will make of a model as it stands."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Unpack

from edgeopt.analysis.findings import Prediction
from edgeopt.analysis.prediction import predict, predict_together
from edgeopt.api.loading import Loading, load_several
from edgeopt.api.result import Result
from edgeopt.errors import EdgeoptError
from edgeopt.ir.graph import Graph
from edgeopt.ir.shapes import open_input
from edgeopt.passes.lower import as_judged
from edgeopt.preprocessing.axes import channels_last
from edgeopt.report import advice, diagnostics
from edgeopt.report.document import NextStep, to_json
from edgeopt.report.records import AnalysesReport, AnalysisReport
from edgeopt.report.remedies import Remedies
from edgeopt.report.terminal import show_analysis
from edgeopt.targets.catalog import DEFAULT_TARGET, get_target


class Analysis(Result):
    """For several models, the report's `models` has an entry each, and the model is the first."""

    record: AnalysisReport | AnalysesReport

    def __init__(
        self, models: Sequence[Result], predictions: Sequence[Prediction], together: bool
    ) -> None:
        self.maps_and_fits = all(each.maps_and_fits for each in predictions)
        self.ready_to_compile = all(each.ready_to_compile for each in predictions)
        reports = [analysis_report(*pair, together) for pair in zip(models, predictions)]
        several = AnalysesReport(
            together=together,
            maps_and_fits=self.maps_and_fits,
            ready_to_compile=self.ready_to_compile,
            models=reports,
        )
        inputs = tuple(path for model in models for path in model.origin.inputs)
        origin = replace(models[0].origin, inputs=inputs)
        super().__init__(models[0].graph, origin, several if reports[1:] else reports[0])

    def _summary(self) -> str:
        return show_analysis(self.record)

    def to_html(self) -> str:
        from edgeopt.report.page import render_page

        return render_page(self.record)

    def _files(self) -> dict[str, bytes]:
        return {
            f"{self._stem}_analysis.html": self.to_html().encode(),
            f"{self._stem}_analysis.json": to_json(self.record).encode(),
        }


def analyze(
    model: Any, target: str = DEFAULT_TARGET, *, together: bool = True, **loading: Unpack[Loading]
) -> Analysis:
    """Predict each op's placement, the cache fit and the latency. It needs no data.

    A float model is judged as if it were quantized, so it can have `maps_and_fits`, but is never
    `ready_to_compile`. A list of models is judged as compiled `together`, sharing one cache, or
    else one by one.
    """
    device = get_target(target)
    given = model if isinstance(model, list | tuple) else [model]
    if not given:
        raise EdgeoptError("Name at least one model to analyze.")
    models = load_several(given, loading)
    graphs = [_judged(each.graph) for each in models]
    if together := together and len(graphs) > 1 and device.cache is not None:
        return Analysis(models, predict_together(graphs, device), together)
    return Analysis(models, [predict(graph, device) for graph in graphs], together)


def _judged(graph: Graph) -> Graph:
    """A TFLite file goes to the compiler as it is. Any other gets its input from `rewrite`."""
    return as_judged(graph if graph.is_from_tflite else channels_last(graph))


def analysis_report(
    model: Result, prediction: Prediction, together: bool = False
) -> AnalysisReport:
    remedies = Remedies.before_rewriting(model.graph, prediction)
    found = [*diagnostics.of_prediction(prediction, remedies), *model.record.diagnostics]
    is_curable = prediction.quantization == "weight-only" or remedies.lowering_helps(prediction)
    outlook = remedies.outlook if is_curable and remedies.graph else None
    step = advice.after_analysis(prediction, remedies, model.origin.arguments, together)
    if open_input(model.graph) and not prediction.compiled:
        step = NextStep("run this again with --input-shape and the real size.")
    return AnalysisReport(
        prediction=prediction,
        source=model.origin.file,
        maps_and_fits=prediction.maps_and_fits,
        ready_to_compile=prediction.ready_to_compile,
        once_rewritten=outlook,
        diagnostics=[*found, diagnostics.of_outlook(outlook, remedies.close)] if outlook else found,
        next_step=step,
    )
