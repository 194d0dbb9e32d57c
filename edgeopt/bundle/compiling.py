"""Runs a target's compiler, where there is one, and sets its figures beside the prediction."""

from __future__ import annotations

import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from edgeopt.analysis.findings import Prediction
from edgeopt.errors import EdgeoptError
from edgeopt.progress import say
from edgeopt.report.records import Compiled, PredictedFigures
from edgeopt.targets.catalog import DEFAULT_TARGET, get_target
from edgeopt.targets.compiler import Invocation


def find_compiler(named: str | Path | None, target: str = DEFAULT_TARGET) -> Path | None:
    """The program that the user named, else the target's own, else None."""
    compiler = get_target(target).compiler
    if not named:
        return compiler.find() if compiler else None
    if found := shutil.which(named):
        return Path(found).absolute()
    remedy = f" {compiler.package.remedy}" if compiler else ""
    raise EdgeoptError(f"The compiler {str(named)!r} is not a program that can be run.{remedy}")


def compile_files(
    paths: Sequence[Path], predictions: Sequence[Prediction], folder: Path, asked: Invocation
) -> Compiled:
    compiler = predictions[0].device.compiler
    assert compiler
    if len(predictions) == 1 and not compiler.has_cut(asked.flags):
        asked = replace(asked, flags=[*asked.flags, *predictions[0].compiler_flags])
    predicted = [_figures(each) for each in predictions]
    if asked.program is None:
        return Compiled(compiler.command(paths, folder, asked), predicted, None)
    say(f"Running {asked.program}")
    actual = compiler.run(paths, folder, asked)
    return Compiled(actual.command, predicted, actual)


def _figures(prediction: Prediction) -> PredictedFigures:
    memory = prediction.memory
    return PredictedFigures(
        model=prediction.model,
        tpu_ops=prediction.mapped_ops,
        cpu_ops=len(prediction.ops) - prediction.mapped_ops,
        maps=prediction.maps,
        subgraphs=prediction.subgraphs,
        on_chip_bytes=memory.on_chip_bytes if memory else None,
        streamed_bytes=memory.streamed_bytes if memory else None,
        cause=next(iter(prediction.rejections), prediction.blocker),
        risks=prediction.risks,
    )
