"""What the report has to say of the file that was chosen, and what to do next."""

import gzip
from dataclasses import replace

from edgeopt.bundle.files import safe_stem
from edgeopt.diagnostic import Diagnostic
from edgeopt.pipeline.state import State
from edgeopt.report import advice, diagnostics
from edgeopt.report.records import AppliedPass
from edgeopt.report.remedies import Remedies


def conclude(state: State) -> State:
    report, options, log = state.report, state.options, state.log
    lossy = {run.name for run in log.runs if run.lossy}
    is_packable = bool(state.rewritten.source.keep)  # it has zeros or clusters
    state = state.reporting(
        *report.diagnostics,
        diagnostics=_of_prediction(state),  # these come first
        passes=[
            AppliedPass(name, name in lossy, layers, log.approximations.get(name))
            for name, layers in log.changes.items()
        ],
        declined=log.declined,
        stem=safe_stem(report.model),
        seed=options.seed,
        tflite_bytes=len(state.tflite),
        gzip_bytes=len(gzip.compress(state.tflite, 6)) if is_packable else None,
    )
    state = state.reporting(*diagnostics.of_rewrite(state.report))
    usage = state.check.usage(state.final) if state.check else state.usage
    state = replace(state, usage=usage, check=None)  # that holds all the original's answers
    return state.reporting(next_step=advice.after_rewrite(state.report))


def conclude_again(before: State, after: State) -> State:
    """Of another file, or another prediction: what was said of the first no longer holds."""
    outdated = {*_of_prediction(before), *diagnostics.of_rewrite(before.report)}
    still_true = [each for each in after.report.diagnostics if each not in outdated]
    return conclude(after.reporting(diagnostics=still_true)).reporting(stem=before.report.stem)


def _of_prediction(state: State) -> list[Diagnostic]:
    remedies = Remedies(
        state.rewritten,
        state.report.after,
        state.log.declined,
        skipped=state.options.skipped,
        optimized=bool(state.options.optimize),
    )
    return list(diagnostics.of_prediction(state.report.after, remedies))
