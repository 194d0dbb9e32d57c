"""Runs a target's compiler, where there is one, and sets its figures beside the prediction."""

from __future__ import annotations

import shlex
import shutil
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from edgeopt.analysis.findings import Prediction
from edgeopt.errors import EdgeoptError
from edgeopt.progress import say
from edgeopt.report.records import Compiled, PredictedFigures
from edgeopt.targets.catalog import DEFAULT_TARGET, get_target
from edgeopt.targets.compiler import Invocation, as_argument


@dataclass(frozen=True)
class Product:
    """Of one run of the compiler."""

    record: Compiled
    files: dict[str, bytes]  # by name
    seconds: float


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


def compile_file(path: Path, prediction: Prediction, asked: Invocation) -> Product:
    """Into the model's own folder."""
    started = time.monotonic()
    record = compile_files([path], [prediction], path.parent, asked)
    files = {file.name: file.read_bytes() for file in record.files}
    return Product(record, files, time.monotonic() - started)


def compile_apart(path: Path, model: bytes, prediction: Prediction, asked: Invocation) -> Product:
    """As if the model were at `path`, but nothing there changes."""
    # Beside it, where a compiler in a container can see.
    with TemporaryDirectory(dir=path.parent.absolute(), prefix=".compiling-") as scratch:
        (copy := Path(scratch, path.name)).write_bytes(model)
        product = compile_file(copy, prediction, asked)
    return replace(product, record=_as_if_in(path.parent, product.record, scratch))


def _as_if_in(folder: Path, record: Compiled, scratch: str) -> Compiled:
    def moved(word: str) -> str:
        if not Path(word).is_relative_to(scratch):
            return word
        return as_argument(folder / Path(word).relative_to(scratch))

    assert record.actual
    command = shlex.join(map(moved, shlex.split(record.command)))
    models = (
        replace(m, input=moved(m.input), output=moved(m.output)) for m in record.actual.models
    )
    output = record.actual.output.replace(scratch, str(folder))
    actual = replace(record.actual, command=command, models=tuple(models), output=output)
    return replace(record, command=command, actual=actual)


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
