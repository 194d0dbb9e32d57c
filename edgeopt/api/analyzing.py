"""What the compiler will make of a model as it stands."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Unpack

from edgeopt.analysis.findings import Prediction
from edgeopt.analysis.prediction import predict, predict_together
from edgeopt.api.result import Loading, Result, load_several
from edgeopt.errors import EdgeoptError, ModelError
from edgeopt.ir.graph import Graph
from edgeopt.passes.lower import as_judged, canonicalize, lower
from edgeopt.report.document import document, to_json
from edgeopt.targets.catalog import get_target


class Analysis(Result):
    """For several models, `report["models"]` has an entry each, and the model is the first."""

    def __init__(
        self, models: Sequence[Result], predictions: Sequence[Prediction], together: bool
    ) -> None:
        inputs = tuple(path for model in models for path in model.origin.inputs)
        super().__init__(models[0].graph, replace(models[0].origin, inputs=inputs))
        self.maps_and_fits = all(each.maps_and_fits for each in predictions)
        self.ready_to_compile = all(each.ready_to_compile for each in predictions)
        reports = [
            document(
                "analysis",
                prediction,
                source=model.origin.source,
                maps_and_fits=prediction.maps_and_fits,
                ready_to_compile=prediction.ready_to_compile,
                once_rewritten=_once_rewritten(model.graph, prediction),
                notes=[*model.graph.source.notes, *prediction.notes],
            )
            for model, prediction in zip(models, predictions)
        ]
        self.report = reports[0]
        if len(reports) > 1:
            self.report = document(
                "analyses",
                together=together,
                maps_and_fits=self.maps_and_fits,
                ready_to_compile=self.ready_to_compile,
            ) | {"models": reports}

    def to_html(self) -> str:
        from edgeopt.report.page import render_page

        return render_page(self.report)

    def _files(self) -> dict[str, bytes]:
        return {
            f"{self._stem}_analysis.html": self.to_html().encode(),
            f"{self._stem}_analysis.json": to_json(self.report).encode(),
        }


def analyze(
    model: Any, target: str = "edgetpu", *, together: bool = True, **loading: Unpack[Loading]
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
    graphs = [as_judged(each.graph) for each in models]
    if together := together and len(graphs) > 1 and device.cache is not None:
        return Analysis(models, predict_together(graphs, device), together)
    return Analysis(models, [predict(graph, device) for graph in graphs], together)


def _once_rewritten(graph: Graph, as_it_stands: Prediction) -> Prediction | None:
    """The outlook after the exact passes, where they have something to cure."""
    is_curable = as_it_stands.quantization == "weight-only" or any(
        op.fix for op in as_it_stands.ops
    )
    is_sound = as_it_stands.maps and not as_it_stands.may_fail
    if is_sound or as_it_stands.target == "cpu" or not is_curable:
        return None
    target = get_target(as_it_stands.target)
    try:
        return predict(lower(canonicalize(graph), target), target)
    except ModelError:  # an open input size, which the notes already name
        return None
