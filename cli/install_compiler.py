from __future__ import annotations

import click

from edgeopt import progress
from edgeopt.targets.package import RECIPES

from . import flags
from .output import Outcome, reporting


@click.command("install-compiler", short_help="Download the device's compiler, for this user.")
@click.option(
    "--from",
    "source",
    type=flags.PATH,
    metavar="FILE",
    help="The archive, or a mirror's address, in place of the download.",
)
@click.option("--sha256", metavar="HEX", help="Of your --from, if it is not the pinned archive.")
@click.option(
    "--recipe",
    type=click.Choice(RECIPES),
    help="Only print a Dockerfile or a notebook's cell, for a machine that cannot run it.",
)
@reporting
def install_compiler(source: str | None, sha256: str | None, recipe: str | None) -> Outcome:
    """Download a third party's copy of the compiler, check its SHA-256, and unpack it into your
    data folder, where `rewrite` and `compile` find it. No other command uses the network.
    """
    from edgeopt.api import installing
    from edgeopt.report.terminal import show_installation

    if recipe:
        if source or sha256:
            raise click.UsageError("--recipe installs nothing, so it takes no --from or --sha256.")
        found = installing.recipe(recipe)
        return Outcome(found, found.recipe)
    with progress.shown():  # there is no --quiet: it says whose program this is
        report = installing.install_compiler(source, sha256)
    return Outcome(report, show_installation(report))
