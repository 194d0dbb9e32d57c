"""Flags that several commands share. Their names are those of the Python API's keywords."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from edgeopt.options import Options
from edgeopt.targets.catalog import TARGETS
from edgeopt.targets.compiler import TIME_LIMIT

Command = Callable[..., Any]
Decorator = Callable[[Command], Command]

# The library says what is wrong with a path, and says it better.
PATH = click.Path(readable=False)
FOLDER = click.Path(file_okay=False, readable=False, path_type=Path)


def _all_of(*decorators: Decorator) -> Decorator:
    def decorate(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def _shapes(context: click.Context, flag: click.Parameter, texts: tuple[str, ...]) -> Any:
    """Shapes in the inputs' order, or by name."""
    names, shapes = [], []
    for text in texts:
        name, _, sides = text.rpartition("=")
        try:
            shapes.append([int(side) for side in sides.lower().replace("x", ",").split(",")])
        except ValueError:
            raise click.BadParameter(f"{text!r} is not a shape such as 224,224,3.") from None
        if name:
            names.append(name)
    if names and len(set(names)) < len(shapes):
        raise click.BadParameter("name every input once, or none.")
    return dict(zip(names, shapes)) if names else shapes or None


target = click.option(
    "--target", type=click.Choice(TARGETS), default=Options.target, help="The device."
)
quiet = click.option("-q", "--quiet", is_flag=True, help="Show no progress.")
max_drop = click.option(
    "--max-drop",
    default=Options.max_drop,
    metavar="POINTS",
    help="The budget: points of accuracy, of mean foreground Dice, or of mAP.",
)
min_snr = click.option(
    "--min-snr",
    default=Options.min_snr,
    metavar="DB",
    help="The budget for outputs that are not classes, masks or boxes: signal over noise.",
)
output_folder = click.option(
    "-o", "--output", type=FOLDER, default=".", metavar="DIR", help="Where the files go."
)

loading = _all_of(
    click.option(
        "--input-shape",
        multiple=True,
        callback=_shapes,
        metavar="[NAME=]H,W[,C]",
        help="Fix or change an input's size. Repeat it for several inputs.",
    ),
    click.option(
        "--trust-model",
        is_flag=True,
        help="Let the file run code: Lambda and custom layers, SavedModels.",
    ),
    click.option(
        "--custom-objects",
        metavar="MODULE",
        type=PATH,
        help="The module or .py file that defines the model's custom layers.",
    ),
    click.option("--weights", type=PATH, help="The weights that go with an architecture JSON."),
    click.option(
        "--outputs",
        multiple=True,
        metavar="NAME,...",
        help="End the model at these layers or tensors, in this order.",
    ),
)

reading_data = _all_of(
    click.option(
        "--preprocess",
        multiple=True,
        metavar="[NAME=]SPEC",
        help="How the float model's input is made of pixels: 0..255, 0..1, -1..1, torch, caffe or "
        "mean=M,std=S as in torchvision's Normalize, with steps such as crop, pad, fill=114, mapgi "
        "or saturate. By default it is worked out. Repeat it for several inputs.",
    ),
    click.option(
        "--task",
        metavar="NAME",
        help="What the outputs are, where that is in doubt: classes, multilabel, masks, "
        "detection, or other for plain numbers.",
    ),
    click.option(
        "--decode",
        metavar="FILE.py:FUNCTION",
        help="For a detector whose head is not recognised: a function from one image's outputs to "
        "its boxes and scores.",
    ),
    click.option(
        "--for",
        "for_",
        type=click.Choice(["frigate"]),
        help="Give a detector the outputs that this program reads, and judge it as that feeds and "
        "decodes it. rewrite also writes its labels and configuration.",
    ),
    click.option("--labels", type=PATH, help="A text file of the class names in output order."),
    click.option("--ignore-label", type=int, help="The mask value that counts for no class."),
)

compiler = _all_of(
    click.option("--compiler", type=PATH, help="The compiler to run, if not the installed one."),
    click.option(
        "--compiler-time-limit",
        type=click.FloatRange(0, 10**6, min_open=True),
        default=TIME_LIMIT,
        metavar="SECONDS",
        help="For the compiler, with its retry.",
    ),
)
