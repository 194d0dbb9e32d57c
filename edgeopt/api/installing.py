"""Gets the device's compiler. Nothing else in edgeopt uses the network."""

from __future__ import annotations

import platform
import re
from contextlib import suppress

from edgeopt.bundle.archive import checked_archive, files_in, is_address
from edgeopt.bundle.files import prepare_folder
from edgeopt.bundle.installing import install, version_of
from edgeopt.diagnostic import Diagnostic
from edgeopt.errors import EdgeoptError
from edgeopt.progress import say
from edgeopt.report.document import NextStep
from edgeopt.report.installation import InstallationReport, RecipeReport
from edgeopt.targets.catalog import DEFAULT_TARGET, get_target
from edgeopt.targets.compiler import Compiler


def install_compiler(source: str | None = None, sha256: str | None = None) -> InstallationReport:
    """`source` is a file or an address. `sha256` vouches for an archive that is not pinned."""
    compiler = _compiler()
    package = compiler.package
    if not package.runs_here:
        raise EdgeoptError(
            f"{compiler.name} runs only on {package.platform_name}, and this machine is "
            f"{platform.system()} on {platform.machine()}.\n{package.elsewhere}"
        )
    if sha256 is not None and not (source and re.fullmatch(r"[0-9a-fA-F]{64}", sha256)):
        raise EdgeoptError("--sha256 takes the 64 hex digits of the archive that --from names.")
    if source is None:
        with suppress(EdgeoptError):  # there is none, or a broken one
            return _report(compiler, version_of(compiler.installed, compiler))
        source = package.url
    sha256 = (sha256 or package.sha256).lower()
    prepare_folder(compiler.installed.parent)
    say(package.whose if sha256 == package.sha256 else "This is a copy that only you vouch for.")
    say(f"{'Downloading' if is_address(source) else 'Reading'} {source}")
    files = files_in(checked_archive(source, sha256), package.folder)
    return _report(compiler, install(compiler, files), source, sha256)


def recipe(name: str) -> RecipeReport:
    package = _compiler().package
    return RecipeReport(recipe=package.recipes[name](package))


def _compiler() -> Compiler:
    compiler = get_target(DEFAULT_TARGET).compiler
    assert compiler
    return compiler


def _report(
    compiler: Compiler, version: str, source: str | None = None, sha256: str | None = None
) -> InstallationReport:
    told = []
    if (found := compiler.find()) != compiler.installed:
        message = f"{found} is on PATH, and comes first. To run this one, name it as --compiler."
        told.append(Diagnostic("another-compiler", "warning", message))
    return InstallationReport(
        program=str(compiler.installed),
        version=version,
        source=source,
        sha256=sha256,
        diagnostics=told,
        next_step=NextStep("`edgeopt rewrite` and `edgeopt compile` now run the compiler."),
    )
