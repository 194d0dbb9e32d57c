from __future__ import annotations

from typing import Any

import click

from edgeopt.text import printable

from . import flags
from .output import finish, progress_unless


@click.command(short_help="Write the same float model as .tflite or .keras.")
@click.argument("model", type=flags.PATH)
@click.option(
    "-o", "--output", required=True, type=flags.PATH, metavar="FILE", help="A .tflite or .keras."
)
@flags.loading
@flags.as_json
@flags.quiet
def convert(model: str, output: str, as_json: bool, quiet: bool, **loading: Any) -> None:
    """Write MODEL in another format: in float, and computing the same function."""
    from edgeopt.api import converting

    with progress_unless(quiet):
        report = converting.convert(model, output, **loading).record
    finish(report, as_json, lambda: f"Wrote {printable(output)}\n")
