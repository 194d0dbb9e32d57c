"""The last stage: what the report has to say of the file that was chosen, and what to do next."""

import gzip

from edgeopt.bundle.files import safe_stem
from edgeopt.pipeline.state import State
from edgeopt.report import advice, diagnostics
from edgeopt.report.remedies import Remedies


def conclude(state: State) -> State:
    report, options = state.report, state.options
    is_packable = bool(state.rewritten.source.keep)  # it has zeros or clusters
    remedies = Remedies(
        state.rewritten,
        report.after,
        report.declined,
        skipped=options.skipped,
        optimized=bool(options.optimize),
    )
    state = state.reporting(
        *report.diagnostics,
        diagnostics=list(diagnostics.of_prediction(report.after, remedies)),  # these come first
        stem=safe_stem(report.model),
        seed=options.seed,
        tflite_bytes=len(state.tflite),
        gzip_bytes=len(gzip.compress(state.tflite, 6)) if is_packable else None,
    )
    state = state.reporting(*diagnostics.of_rewrite(state.report))
    return state.reporting(next_step=advice.after_rewrite(state.report))
