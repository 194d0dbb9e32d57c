"""The ways to quantize, from the cheapest up, and the climb that `auto` makes."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass, field

from edgeopt.data.split import Parts
from edgeopt.errors import ModelError
from edgeopt.evaluation.fidelity import compare, output_error
from edgeopt.evaluation.outputs import class_amounts
from edgeopt.evaluation.recording import Recording, record
from edgeopt.ir.graph import Graph
from edgeopt.passes.quantize.outliers import rare_samples
from edgeopt.passes.quantize.plan import Scheme
from edgeopt.passes.quantize.trained import finetune, qat
from edgeopt.passes.quantize.tuned import Setting, Trial, minmax, tune
from edgeopt.progress import say

# Steps are compared on this many samples, or fewer if each gives many numbers, as a mask does.
_TRIAL_SAMPLES, _FEWEST_TRIAL_SAMPLES, _TRIAL_VALUES = 128, 16, 2_000_000
_FINETUNE_SHARE = 0.4  # of the time, when qat may follow


@dataclass(frozen=True)
class Job:
    scheme: Scheme
    original: Graph  # runnable; every rung answers to it
    parts: Parts  # all but its verification samples, which give only the final figure
    max_drop: float
    min_snr: float
    seconds: float  # for the rungs that train, together
    seed: int
    metric: Callable[..., float] | None = None


@dataclass(frozen=True)
class Rung:
    name: str
    seconds: float
    output_error: float | None = None  # on the selection samples, as is the drop
    drop: float | None = None


@dataclass(frozen=True)
class Climb:
    method: str  # the rung whose result was kept
    rungs: list[Rung]
    steps: list[Trial] = field(default_factory=list)  # what `tuned` tried


def quantize(graph: Graph, method: str, job: Job) -> tuple[Setting, Climb]:
    """A rung that trains starts from the best below it, and is kept only if it does better."""
    started = time.monotonic()
    best = minmax(graph, job.scheme, job.parts.calibration)
    if method == "minmax":
        return best, Climb(method, [Rung(method, time.monotonic() - started)])

    selection = job.parts.selection or job.parts.calibration
    values = sum(output.size for output in graph.outputs)
    count = min(_TRIAL_SAMPLES, max(_TRIAL_VALUES // values, _FEWEST_TRIAL_SAMPLES))
    few = record(job.original, selection[:count].without_targets())

    def error_of(candidate: Graph) -> float:
        return output_error(few, candidate)

    rare = rare_samples(graph, best.seen, class_amounts(job.original)(job.parts.calibration))
    best, steps = tune(best, job.parts.calibration, error_of, rare)
    if method == "tuned":
        error = min(step.output_error for step in steps if step.kept)
        return best, Climb(method, [Rung(method, time.monotonic() - started, error)], steps)

    reference = record(job.original, selection, job.metric)
    rung, missed = _measured("tuned", best, reference, job, started)
    rungs, kept = [rung], rung
    deadline = time.monotonic() + job.seconds
    for name in ("finetune", "qat") if method == "auto" else (method,):
        if method == "auto" and not missed:
            break
        if method == "auto":
            say(f"{kept.name} misses the budget on the selection samples. Trying {name}.")
        started = time.monotonic()
        left = deadline - started
        try:
            if name == "finetune":
                seconds = left * _FINETUNE_SHARE if method == "auto" else left
                setting = finetune(best, job.parts.training, error_of, seconds, job.seed)
            else:
                setting = qat(best, job.parts.training, error_of, left, job.seed, reference)
        except ModelError as error:
            if method != "auto":
                raise
            say(str(error))  # the result so far is still to be judged and reported
            break
        rung, misses = _measured(name, setting, reference, job, started)
        rungs.append(rung)
        if (misses, rung.output_error) < (missed, kept.output_error):
            best, kept, missed = setting, rung, misses
    return best, Climb(kept.name, rungs, steps)


def _measured(
    name: str, setting: Setting, reference: Recording, job: Job, started: float
) -> tuple[Rung, bool]:
    """The rung's figures, and whether they miss the budget, clearly or not."""
    found = compare(reference, setting.quantized(), max_drop=job.max_drop, floor_db=job.min_snr)
    missed = found.verdict == "missed" or (found.drop or 0) > job.max_drop
    return Rung(name, time.monotonic() - started, found.output_error, found.drop), missed
