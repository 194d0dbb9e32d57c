"""The `edgeopt` command. Each subcommand imports the library only once it runs."""

from __future__ import annotations

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from edgeopt import __version__
from edgeopt.errors import EdgeoptError
from edgeopt.text import printable

from .analyze import analyze
from .compile import compile_
from .convert import convert
from .demo import demo
from .evaluate import evaluate
from .install_compiler import install_compiler
from .output import prepare_streams, show_error_as_json
from .passes import passes
from .rewrite import TYPED, rewrite

_INTERRUPTED = 128 + signal.SIGINT
_AS_JSON = "edgeopt.json"


class _BadInput(click.ClickException):
    exit_code = 2


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        # A usage error can come before the flag is parsed.
        ctx.meta[_AS_JSON], ctx.meta[TYPED] = "--json" in args, ["edgeopt", *args]
        with _reporting_errors(ctx):
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with _reporting_errors(ctx):
            return super().invoke(ctx)


@contextmanager
def _reporting_errors(ctx: click.Context) -> Iterator[None]:
    try:
        with _as_bad_input():
            yield
    except click.exceptions.Exit:
        raise
    except BaseException as error:
        if ctx.meta[_AS_JSON]:
            show_error_as_json(_message(error))
        if not isinstance(error, KeyboardInterrupt):
            raise
        click.echo(f"\n{_message(error)}", err=True)
        ctx.exit(_INTERRUPTED)


@contextmanager
def _as_bad_input() -> Iterator[None]:
    try:
        yield
    except EdgeoptError as error:
        raise _BadInput("\n".join(map(printable, str(error).split("\n")))) from error
    except OSError as error:  # a full disk under stdout, say
        raise _BadInput(printable(error)) from error
    except MemoryError as error:
        raise _BadInput("The machine ran out of memory. Try fewer --samples.") from error


def _message(error: BaseException) -> str:
    if isinstance(error, click.ClickException):
        return error.format_message()
    return f"A bug in edgeopt: {error!r}" if isinstance(error, Exception) else "Interrupted."


@click.group(
    cls=_Commands,
    commands=[rewrite, analyze, evaluate, convert, compile_, install_compiler, passes, demo],
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True},
    epilog="Exit status: 0 done; 1 the model was rejected or not verified, the compiler failed or "
    "--check did; 2 bad usage or input.",
)
@click.version_option(__version__, prog_name="edgeopt")
def edgeopt() -> None:
    """Get a trained vision model onto a Coral Edge TPU, and know what it cost."""


def main() -> None:
    # A kill unwinds as Ctrl-C does, which stops the compiler and removes scratch files.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    prepare_streams()
    edgeopt(prog_name="edgeopt")
