"""--check: whether this machine computes what the CPU did when the model was written."""

from __future__ import annotations

import hashlib
import timeit
from collections.abc import Sequence

import numpy as np

from edgeopt.bundle.board.model import Bundle, Model, beside
from edgeopt.evaluation.detection.boxes import CLASS
from edgeopt.evaluation.detection.head import BoxHead
from edgeopt.ir.node import Array

_STORED = "input", "output", "step", "tolerance"


def check(bundle: Bundle, cpu: bool) -> bool:
    stored = dict(np.load(beside(bundle.check_file)))
    inputs, outputs, steps, tolerances = (
        [stored[key] for key in stored if key.startswith(kind)] for kind in _STORED
    )
    path = beside(bundle.file)  # a board may have only the compiled file
    is_whole = (
        not path.exists() or hashlib.sha256(path.read_bytes()).hexdigest() == stored["sha256"]
    )
    if not is_whole:
        print(f"{bundle.file} is not the file that edgeopt wrote. Copy it again.", flush=True)
    model = Model(bundle, cpu)
    found = [model.session.run(sample) for sample in zip(*inputs)]
    differences = zip(*map(bundle.differences, found, zip(*outputs)))
    worst = max(map(excess, differences, steps, tolerances))
    device, where = model.device, model.device.name if model.device else "CPU"
    verb = "agrees with" if worst <= 1 else "DIFFERS from"
    print(f"The {where} {verb} the stored results, at {worst:.2f} times the tolerance.")
    measured = 1000 * np.median(timeit.repeat(model.session.interpreter.invoke, number=1))
    predicted = f" Predicted: {bundle.device.predicted}." if bundle.device else ""
    print(f"Measured: {measured:.2f} ms on the {where}.{predicted}")
    if worst > 1:
        on_the_cpu = ["Copy all the files again, or else try another version of the interpreter."]
        print("Do not rely on it.", *(device.remedies if device else on_the_cpu), sep="\n- ")
    passed = bool(is_whole and worst <= 1)
    print(f"Check passed on the {where}." if passed else "Check failed.")
    return passed


def excess(differences: Sequence[Array] | Array, steps: Array, tolerances: Array) -> float:
    """How far one output is off in all the samples, as a multiple of what rounding explains.

    One step is free. Each of the tolerances is for the root mean square over some of its channels.
    """
    beyond = np.maximum(np.abs(np.array(differences, float)) - steps, 0)
    worst = np.max([np.sqrt(np.mean((beyond / each) ** 2)) for each in tolerances])
    return np.inf if np.isnan(worst) else float(worst)


def by_value(found: Sequence[Array], stored: Sequence[Array]) -> list[Array]:
    """An index is the same, or it is not."""
    return [a - b if b.dtype.kind == "f" else a != b for a, b in zip(found, stored)]


def by_boxes(
    found: Sequence[Array], stored: Sequence[Array], head: BoxHead, others: Sequence[int]
) -> list[Array]:
    """Rounding reorders the boxes that a model chooses, so the better half meet their nearest."""
    ours, theirs = (np.vstack([head.candidates(each), np.zeros(6)]) for each in (found, stored))
    gaps = np.abs(theirs[: max(len(theirs) // 2, 1), None] - ours)
    gaps[..., CLASS] = gaps[..., CLASS] > 0
    nearest = gaps[np.arange(len(gaps)), gaps.sum(axis=2).argmin(axis=1)]
    rest = by_value([found[n] for n in others], [stored[n] for n in others])
    return [np.median(nearest, axis=0), *rest]
