from __future__ import annotations

from typing import Any

import click
from click.core import ParameterSource

from . import flags
from .output import Outcome, reporting


@click.command("eval", short_help="Score a model on data, alone or against another.")
@click.argument("model", type=flags.PATH)
@click.option("--data", required=True, type=flags.PATH, help="The samples to score on.")
@click.option("--against", type=flags.PATH, metavar="MODEL", help="The original, to compare with.")
@flags.max_drop
@flags.min_snr
@flags.reading_data
@flags.loading
@reporting
@flags.quiet
def evaluate(**keywords: Any) -> Outcome:
    """Run MODEL in LiteRT, and give its accuracy, Dice or mAP, overall and for each class.

    The exit status is 1 only if you give --max-drop or --min-snr, and MODEL misses the budget or
    the data cannot verify it.
    """
    from edgeopt.api import evaluating
    from edgeopt.report.records import WITHHELD
    from edgeopt.report.terminal import show_evaluation

    sources = map(click.get_current_context().get_parameter_source, ("max_drop", "min_snr"))
    has_budget = ParameterSource.COMMANDLINE in sources
    if has_budget and keywords["against"] is None:
        raise click.UsageError(
            "--max-drop and --min-snr need --against, the model to compare with."
        )
    report = evaluating.evaluate(**keywords).record
    failed = has_budget and report.accuracy is not None and report.accuracy.verdict in WITHHELD
    return Outcome(report, show_evaluation(report), failed)
