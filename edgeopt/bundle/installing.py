"""Puts a compiler into the user's data folder.

Each copy gets a folder of its own, and a script beside it starts the current one. Replacing that
script is the one step that changes which copy runs, and it comes once the new one has answered.
"""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path
from tempfile import mkdtemp

from edgeopt.bundle.files import alone_in, write_files
from edgeopt.errors import EdgeoptError
from edgeopt.targets.compiler import Compiler

_STARTING_SECONDS = 60
_RUNNABLE = 0o755


def install(compiler: Compiler, files: Mapping[str, bytes]) -> str:
    """Returns the version that the installed program gives."""
    home, prefix = compiler.installed.parent, f"{compiler.name}.copy-"
    with alone_in(home):
        earlier = list(home.glob(f"{prefix}*"))
        copy = Path(mkdtemp(prefix=prefix, dir=home))
        script = copy / "start.sh"
        words = shlex.join(compiler.package.start(str(copy)))
        try:
            write_files(
                copy, {**files, script.name: os.fsencode(f'#!/bin/sh\nexec {words} "$@"\n')}
            )
            for path in (copy, *copy.iterdir()):
                path.chmod(_RUNNABLE)
            version = version_of(script, compiler)
        except BaseException:
            shutil.rmtree(copy, ignore_errors=True)
            raise
        script.replace(compiler.installed)
        for folder in earlier:
            shutil.rmtree(folder, ignore_errors=True)
    return version


def version_of(program: Path, compiler: Compiler) -> str:
    try:
        answer = subprocess.run(
            [program, "--version"],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            timeout=_STARTING_SECONDS,
            check=False,
        ).stdout.strip()
    except (OSError, subprocess.TimeoutExpired) as error:
        raise EdgeoptError(
            f"{compiler.name} cannot start in {program.parent}: {error}. If no program may run "
            "there, set XDG_DATA_HOME to another folder."
        ) from error
    _, banner, rest = answer.partition(compiler.package.banner)
    if not (banner and rest):
        raise EdgeoptError(
            f"The archive's {compiler.name} does not work. It said: {answer[:300]!r}"
        )
    return rest.split()[0]
