from __future__ import annotations

import click
from click.shell_completion import CompletionItem

from . import flags
from .output import finish


def _names(context: click.Context, flag: click.Parameter, start: str) -> list[CompletionItem]:
    from edgeopt.report.passes import describe_passes

    names = (each.name for each in describe_passes().passes)
    return [CompletionItem(name) for name in names if name.startswith(start)]


@click.command(short_help="List the passes, or describe some.")
@click.argument("names", metavar="[NAME]...", nargs=-1, shell_complete=_names)
@flags.as_json
def passes(names: tuple[str, ...], as_json: bool) -> None:
    """List what `rewrite --passes` takes. Name a pass to see all that it does.

    An exact pass keeps the model's function, and runs by itself where the target needs it. A
    lossy one runs only when asked for, and is followed by recovery on --data.
    """
    from edgeopt.report.passes import describe_passes
    from edgeopt.report.terminal import show_passes

    report = describe_passes(names)
    finish(report, as_json, lambda: show_passes(report, bool(names)))
