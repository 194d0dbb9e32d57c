"""Finds the recipe of `tuned`: a step is kept if the output gains, and the cheap ones come first.

Gradients are taken only if those leave more than a slight error.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

from edgeopt.evaluation.tasks.base import Task
from edgeopt.ir.graph import Graph
from edgeopt.passes.quantize.outliers import WILD
from edgeopt.passes.quantize.tuned import Calibrator, Recipe

# A step that clips or adds layers has a price that a few samples may not show. It must bring the
# error down to this share.
_CLEAR_GAIN = 0.9
# Times the slight error. Over it no finishing could spare the gradients.
_FAR_OFF = 5.0
_FINISHING = "compensated rounding and bias correction"


@dataclass(frozen=True)
class Trial:
    step: str
    output_error: float
    kept: bool


def tune(
    calibrator: Calibrator, error_of: Callable[[Graph], float], slight: float = Task.slight_error
) -> tuple[Recipe, list[Trial]]:
    search, base = _Search(calibrator, error_of), Recipe(WILD)
    if calibrator.has_unsteady_norms():
        search.attempt("ranges without outliers", base)
        search.attempt("steadier normalizations", replace(base, steadied=True), _CLEAR_GAIN)
        search.attempt("tighter ranges", replace(search.best, slack=1.0), _CLEAR_GAIN)
    by_ranges = replace(search.best, slack=search.best.slack or WILD, equalized=True)
    search.attempt("equalization", by_ranges)
    finished = replace(by_ranges, rounded=True, corrected=True)
    if search.lowest <= _FAR_OFF * slight:
        search.attempt(_FINISHING, finished)
    if search.lowest > slight and calibrator.has_gradients():
        weighed = replace(by_ranges, weighed=True, rounded=True)
        kept = search.attempt("ranges, factors and copies by effect", weighed, _CLEAR_GAIN)
        corrected = replace(weighed, corrected=True)
        search.attempt("those with bias correction", corrected, 1.0 if kept else _CLEAR_GAIN)
    if not search.best.weighed and all(each.step != _FINISHING for each in search.trials):
        search.attempt(_FINISHING, finished)
    return search.best, search.trials


class _Search:
    def __init__(self, calibrator: Calibrator, error_of: Callable[[Graph], float]) -> None:
        self._calibrator, self._error_of = calibrator, error_of
        self.best, self.lowest, self.trials = Recipe(), float("inf"), list[Trial]()
        self.attempt("min/max ranges", self.best)

    def attempt(self, step: str, recipe: Recipe, needed: float = 1.0) -> bool:
        error = self._error_of(self._calibrator.config(recipe).quantized())
        if kept := error < needed * self.lowest or not self.trials:
            self.best, self.lowest = recipe, error
        self.trials.append(Trial(step, error, kept))
        return kept
