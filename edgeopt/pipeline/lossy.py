"""The lossy passes that were asked for, and the search of `--optimize latency`."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from edgeopt.data.split import Parts
from edgeopt.ir.graph import Graph
from edgeopt.options import Options
from edgeopt.outcome import Outcome, Report
from edgeopt.passes.base import Context, Pass
from edgeopt.passes.optimize.latency import optimize_latency
from edgeopt.passes.recovery.recover import Recovery, apply_lossy
from edgeopt.targets.catalog import get_target

# Takes a float model through quantization to its verdict, and leaves the given report as it is.
Finish = Callable[[Graph, Report, Options], Outcome]


def with_lossy_passes(
    original: Graph,
    lossy: Sequence[Pass],
    parts: Parts | None,
    options: Options,
    report: Report,
    finish: Finish,
) -> Outcome:
    context = Context(get_target(options.target), parts.training if parts else None, options.seed)
    recovery = Recovery(
        held_out=parts.selection if parts else None,
        max_drop=options.max_drop,
        seconds=options.time_budget,
        loss=options.loss,
        metric=options.metric,
        min_snr=options.min_snr,
    )
    graph, runs = original, []
    if lossy:
        graph, report.recovery = apply_lossy(graph, lossy, context, recovery)
        report.notes += report.recovery.notes
        runs += report.recovery.passes
    if options.optimize:
        graph, report.optimization = optimize_latency(graph, context, recovery, original=original)
        report.notes += report.optimization.notes
        runs += report.optimization.passes
    for each in runs:
        if each.changed:
            report.list_pass(each.name, each.layers, lossy=True)
    return finish(graph, report, options)
