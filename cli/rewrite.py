from __future__ import annotations

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from edgeopt.options import METHODS, Options
from edgeopt.targets.catalog import DEFAULT_LINK, LINKS

from . import flags
from .output import Outcome, reporting

if TYPE_CHECKING:
    from edgeopt import Rewrite

TYPED = "edgeopt.typed"  # in the context: the words of the whole command


def _words(context: click.Context, flag: click.Parameter, text: str | None) -> list[str]:
    try:
        return shlex.split(text or "")
    except ValueError as error:
        raise click.BadParameter(f"{error}.") from None


def _shown(flag: str, usual: int, text: str) -> flags.Decorator:
    """How many of the user's samples the page holds: none, unless asked for."""
    return click.option(
        flag,
        type=click.IntRange(0, 32),
        is_flag=False,
        flag_value=usual,
        default=0,
        show_default=False,
        metavar="[N]",
        help=text,
    )


@click.command(short_help="Rewrite, quantize, verify and compile a model.")
@click.argument("model", type=flags.PATH)
@flags.target
@click.option(
    "--data",
    type=flags.PATH,
    help="Samples to calibrate and check on: a folder of images, a CSV, .npy or .npz, boxes "
    "(a data.yaml, a COCO JSON, or a folder with YOLO or VOC labels), or the word synthetic.",
)
@click.option("--eval-data", type=flags.PATH, help="Unseen samples, for the final figure only.")
@flags.output_folder
@click.option(
    "--passes",
    multiple=True,
    metavar="NAME[:KEY=VALUE],...",
    help="Passes besides those that the target needs. `edgeopt passes` lists them.",
)
@click.option(
    "--skip-passes",
    multiple=True,
    metavar="NAME,...",
    help="Passes to leave out of those that the target runs.",
)
@click.option(
    "--optimize",
    type=click.Choice(["latency"]),
    help="Choose lossy passes for the fastest model within --max-drop.",
)
@click.option(
    "--link",
    type=click.Choice(LINKS),
    show_default=DEFAULT_LINK,
    help="How the device is connected, for the host's tail and --optimize latency.",
)
@click.option(
    "--quantize",
    type=click.Choice(METHODS),
    default=Options.quantize,
    help="auto starts at tuned, and trains only while the budget is missed.",
)
@flags.max_drop
@flags.min_snr
@click.option("--strict", is_flag=True, help="Exit 1 unless the accuracy check passed outright.")
@click.option(
    "--samples",
    type=int,
    metavar="N",
    help="How many to calibrate on: 200, or fewer large images.",
)
@click.option(
    "--balance",
    type=float,
    metavar="0..1",
    help="The calibration samples' class mix, from the data's own (0) to level (1).",
)
@flags.reading_data
@click.option(
    "--time-budget",
    default=Options.time_budget,
    metavar="SECONDS",
    help="For recovery from lossy passes, and again for quantization that trains.",
)
@click.option("--split-outputs", is_flag=True, help="Make each part of a joined output an output.")
@click.option(
    "--architecture-only",
    is_flag=True,
    help="Apply lossy passes without recovery, and write a Keras model to train.",
)
@click.option("--keras", is_flag=True, help="Also write the rewritten float model for Keras.")
@_shown("--saliency", 4, "Put saliency maps of N samples (4), before and after, in report.html.")
@_shown("--pictures", 6, "Put N samples (6), with a detector's boxes before and after, there too.")
@click.option("--seed", default=Options.seed, metavar="N", help="For every random draw.")
@flags.loading
@flags.compiler
@click.option("--compiler-flags", callback=_words, metavar="'FLAGS'", help="Passed to it as given.")
@click.option("--no-compile", is_flag=True, help="Do not run the compiler, even if it is there.")
@reporting
@flags.quiet
def rewrite(
    model: str,
    output: Path,
    keras: bool,
    strict: bool,
    compiler: str | None,
    compiler_time_limit: float,
    compiler_flags: list[str],
    no_compile: bool,
    **keywords: Any,
) -> Outcome:
    """Turn MODEL, an ONNX, Keras or TFLite file, into an int8 file that the target runs whole.

    It writes <stem>_int8.tflite, report.json and report.html. A model that loses more than
    --max-drop is named <stem>_int8.rejected.tflite, and one that the data cannot vouch for
    <stem>_int8.unverified.tflite; the exit status is then 1. Without --data the model stays in
    float.
    """
    from edgeopt.api import rewriting
    from edgeopt.bundle.compiling import find_compiler
    from edgeopt.bundle.files import prepare_folder

    # These mistakes should not wait for the end of a long run.
    program = None if no_compile else find_compiler(compiler, keywords["target"])
    prepare_folder(output)
    result = rewriting.rewrite(model, **keywords)
    result.record.command = shlex.join(click.get_current_context().meta[TYPED])
    result.save(
        output,
        keras=keras,
        compiler=program or False,
        compiler_flags=compiler_flags,
        compiler_time_limit=compiler_time_limit,
    )
    return outcome_of(result, output, strict)


def outcome_of(result: Rewrite, folder: Path, strict: bool = False) -> Outcome:
    from edgeopt.report.terminal import show_rewrite

    report = result.record
    falls_short = result.withheld or (strict and result.verdict != "passed")
    failed = falls_short or bool(report.compiler_run and not report.compiler_run.ok)
    return Outcome(report, show_rewrite(report, folder), failed)
