"""The one file that runs a model on a board."""

from __future__ import annotations

from dataclasses import replace

from edgeopt.bundle import board
from edgeopt.bundle.board.command import main
from edgeopt.bundle.board.model import Bundle
from edgeopt.bundle.excerpt import Excerpt, Spelled
from edgeopt.report.records import Verdict
from edgeopt.version import __version__

_SCRIPT = '''\
"""Runs the model beside this file. It needs NumPy, Pillow and a TFLite interpreter.

    python THIS_FILE [--cpu] FILE...    prints a line for each answer, best first
    python THIS_FILE [--cpu] --check    compares the device with stored CPU results, and times it

Or import it: `model = load()`, and then `model(frame)` for a path, a Pillow image or an array.

edgeopt {version} wrote it, from the code that it judged the model with. It is yours to change.
The verdict on the model's accuracy: {verdict}.
"""

{imports}


def load(cpu=False):
    return Model(this_bundle(), cpu)


def this_bundle():
    return {bundle}


{definitions}


{names}if __name__ == "__main__":
    sys.exit({main}(this_bundle()))
'''


def script(bundle: Bundle, verdict: Verdict) -> bytes:
    """Whatever came from a user enters it only as a literal."""
    excerpt, names = Excerpt(board.__name__), ""
    if hasattr(bundle.answers, "names"):  # they may be many, and come last
        names = f"NAMES = {excerpt.spell(list(bundle.answers.names), taken=8)}\n\n"
        bundle = replace(bundle, answers=replace(bundle.answers, names=Spelled("NAMES")))
    spelled = {"bundle": excerpt.spell(bundle, depth=1, taken=7), "main": excerpt.spell(main)}
    imports, definitions = excerpt.sources()
    parts = {"imports": imports, "definitions": definitions, "names": names, **spelled}
    return _SCRIPT.format(version=__version__, verdict=verdict, **parts).encode()
