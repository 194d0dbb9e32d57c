"""The lossy passes that were asked for, and the search of `--optimize latency`."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from edgeopt.data.split import Splits
from edgeopt.evaluation.fidelity import compare
from edgeopt.evaluation.recording import Recording
from edgeopt.ir.graph import Graph
from edgeopt.options import Options
from edgeopt.passes.base import Context, Pass
from edgeopt.passes.learned_ranges import clipped
from edgeopt.passes.lower import runnable
from edgeopt.passes.optimize.latency import search_latency
from edgeopt.passes.recovery.recover import Recovery, apply_lossy
from edgeopt.pipeline.fallback import Finish, hand_over
from edgeopt.report.records import WITHHELD, Outcome, Report
from edgeopt.runtime.litert import Runner
from edgeopt.targets.catalog import get_target


def with_lossy_passes(
    original: Graph,
    lossy: Sequence[Pass],
    parts: Splits | None,
    options: Options,
    report: Report,
    finish: Finish,
) -> Outcome:
    data = parts.training if parts else None
    context = Context(get_target(options.target), data, options.seed, link=options.link)
    recovery = Recovery(
        held_out=parts.validation if parts else None,
        budget=options.budget,
        seconds=options.time_budget,
        loss=options.loss,
        metric=options.metric,
    )
    graph, finish = original, partial(_unless_selection_objects, finish)
    if lossy:
        graph, report.recovery = apply_lossy(graph, lossy, context, recovery)
        report.notes += [each.message for each in report.recovery.notes]
        for each in report.recovery.passes:
            if each.changed:
                report.list_pass(each.name, each.layers, lossy=True)
    if not options.optimize:
        return finish(graph, report, options)
    assert parts, "the optimizer is refused without data"
    search = search_latency(graph, context, recovery, original)
    return hand_over(search, parts, options, report, finish)


def _unless_selection_objects(
    finish: Finish, graph: Graph, report: Report, options: Options
) -> Outcome:
    """The selection samples cannot pass a file, but a clear miss on them stands.

    They may hold the rare class that the final check lacks.
    """
    outcome = finish(graph, report, options)
    if outcome.report.verdict in WITHHELD or not outcome.parts or not outcome.parts_in_file:
        return outcome
    reference = Recording(
        runnable(clipped(outcome.original)), outcome.parts.validation, options.metric
    )
    written, samples = Runner(outcome.tflite), outcome.parts_in_file.validation
    found = compare(reference, written, samples, options.budget)
    if found.verdict == "missed":
        outcome.report.verdict = "missed"
        outcome.report.reason = (
            f"It held in the final check, but not on the selection samples. {found.reason}"
        )
    return outcome
