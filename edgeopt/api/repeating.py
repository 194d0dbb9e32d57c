"""The command that repeats a rewrite which was asked for in Python."""

from __future__ import annotations

import os
import shlex
from collections.abc import Sequence
from dataclasses import fields

from edgeopt.options import Options

_REPEATABLE = ("passes", "skip_passes", "preprocess")  # their flags may be given several times


def command_for(model: Sequence[str], options: Options) -> str | None:
    """`model` is the arguments that read it. None if no command can give all that was given."""
    words = ["edgeopt", "rewrite", *model]
    for field in fields(options):
        given, flag = getattr(options, field.name), f"--{field.name.strip('_').replace('_', '-')}"
        is_several = field.name in _REPEATABLE and isinstance(given, list | tuple)
        for value in given if is_several else [given]:
            if not isinstance(value, str | os.PathLike | int | float | None):
                return None
            if value is not None and value != field.default:
                words.append(flag if value is True else f"{flag}={path_of(value) or value}")
    return shlex.join(words) if model else None


def path_of(given: object) -> str | None:
    return os.fspath(given) if isinstance(given, str | os.PathLike) else None
