"""The lossy passes that were asked for, and the search of `--optimize latency`."""

from __future__ import annotations

from collections.abc import Sequence

from edgeopt.data.split import Parts
from edgeopt.ir.graph import Graph
from edgeopt.options import Options
from edgeopt.outcome import Outcome, Report
from edgeopt.passes.base import Context, Pass
from edgeopt.passes.optimize.latency import search_latency
from edgeopt.passes.recovery.recover import Recovery, apply_lossy
from edgeopt.pipeline.fallback import Finish, hand_over
from edgeopt.targets.catalog import get_target


def with_lossy_passes(
    original: Graph,
    lossy: Sequence[Pass],
    parts: Parts | None,
    options: Options,
    report: Report,
    finish: Finish,
) -> Outcome:
    data = parts.training if parts else None
    context = Context(get_target(options.target), data, options.seed, link=options.link)
    recovery = Recovery(
        held_out=parts.selection if parts else None,
        max_drop=options.max_drop,
        seconds=options.time_budget,
        loss=options.loss,
        metric=options.metric,
        min_snr=options.min_snr,
    )
    graph = original
    if lossy:
        graph, report.recovery = apply_lossy(graph, lossy, context, recovery)
        report.notes += report.recovery.notes
        for each in report.recovery.passes:
            if each.changed:
                report.list_pass(each.name, each.layers, lossy=True)
    if not options.optimize:
        return finish(graph, report, options)
    assert parts, "the optimizer is refused without data"
    search = search_latency(graph, context, recovery, original)
    return hand_over(search, parts, options, report, finish)
