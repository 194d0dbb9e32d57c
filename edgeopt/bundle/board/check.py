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
_ON_THE_CPU: Sequence[str] = [
    "Copy all the files again.",
    "Try a newer version of the interpreter.",
]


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
    where, remedies = "CPU", _ON_THE_CPU
    try:
        model = Model(bundle, cpu)
        if model.device:
            where, remedies = model.device.name, model.device.remedies
        found = [model.session.run(sample) for sample in zip(*inputs)]
    except (RuntimeError, ValueError) as error:
        remedies = bundle.device.remedies if bundle.device and not cpu else remedies
        print(f"Check failed: the model does not run. {error}".strip(), *remedies, sep="\n- ")
        return False
    differences = zip(*map(bundle.differences, found, zip(*outputs)))
    worst = max(map(excess, differences, steps, tolerances))
    verb = "agrees with" if worst <= 1 else "DIFFERS from"
    print(f"The {where} {verb} the stored results, at {worst:.2f} times the tolerance.")
    measured = 1000 * np.median(timeit.repeat(model.session.interpreter.invoke, number=1))
    predicted = f" Predicted: {bundle.device.predicted}." if bundle.device else ""
    print(f"Measured: {measured:.2f} ms on the {where}.{predicted}")
    if worst > 1:
        print("Do not rely on it.", *remedies, sep="\n- ")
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
    """Rounding reorders the boxes that a model chooses, so the best few meet their nearest."""
    ours, theirs = (np.vstack([head.candidates(each), np.zeros(6)]) for each in (found, stored))
    gaps = np.abs(theirs[: np.clip(len(theirs) // 2, 1, 5), None] - ours)
    gaps[..., CLASS] = gaps[..., CLASS] > 0
    nearest = gaps[np.arange(len(gaps)), gaps.sum(axis=2).argmin(axis=1)]
    rest = by_value([found[n] for n in others], [stored[n] for n in others])
    return [np.median(nearest, axis=0), *rest]
