"""Runs a target's compiler, where there is one, and sets its figures beside the prediction."""

from __future__ import annotations

import shutil
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

from edgeopt.analysis.findings import Prediction
from edgeopt.analysis.prediction import predict_together, with_compiler_figures
from edgeopt.bundle.files import alone_in, write_files
from edgeopt.bundle.folder import compiled_files, set_aside
from edgeopt.errors import EdgeoptError, ModelError
from edgeopt.formats.load import load_model
from edgeopt.progress import say
from edgeopt.report.advice import problems
from edgeopt.report.document import Json, document, plain
from edgeopt.targets.catalog import DEFAULT_TARGET, get_target
from edgeopt.targets.compiler import Compilation, Invocation


@dataclass(frozen=True)
class Compiled:
    command: str
    predictions: Sequence[Prediction]
    actual: Compilation | None  # None without a compiler

    @property
    def report(self) -> Json:
        predicted = [_figures(each) for each in self.predictions]
        return {"command": self.command, "predicted": predicted, "actual": plain(self.actual)}

    @property
    def files(self) -> list[Path]:
        models = self.actual.models if self.actual and self.actual.ok else ()
        paths = (
            Path(model.output).with_suffix(end) for model in models for end in (".tflite", ".log")
        )
        return [path for path in paths if path.is_file()]

    @property
    def corrected(self) -> Prediction:
        """A lone model's prediction, with the compiler's memory figures where it gave some."""
        (prediction,) = self.predictions
        if self.actual and self.actual.ok and len(self.actual.models) == 1:
            target = get_target(prediction.target)
            return with_compiler_figures(prediction, self.actual.models[0], target)
        return prediction


def find_compiler(named: str | Path | None, target: str = DEFAULT_TARGET) -> Path | None:
    """The program that the user named, else the target's on PATH, else None."""
    compiler = get_target(target).compiler
    program = named or (compiler.name if compiler else None)
    found = shutil.which(program) if program else None
    if named and not found:
        raise EdgeoptError(f"The compiler {str(named)!r} is not a program that can be run.")
    return Path(found).absolute() if found else None


def compile_tflite(paths: Sequence[Path], folder: Path, asked: Invocation) -> Json:
    """The report of `edgeopt compile`."""
    if not paths:
        raise EdgeoptError("Name at least one .tflite file to compile.")
    graphs = [load_model(path) for path in paths]
    if keras := [path for path, graph in zip(paths, graphs) if not graph.is_from_tflite]:
        raise ModelError(f"{keras[0]} is not a TFLite file. `edgeopt rewrite` makes one of it.")
    predictions = predict_together(graphs, get_target(DEFAULT_TARGET))
    notes = []
    for path, prediction in zip(paths, predictions):
        if prediction.compiled:
            raise ModelError(f"{path} is already compiled. `edgeopt analyze` reads its figures.")
        if prediction.quantization == "float":
            notes.append(f"{path} is in float: the compiler needs the int8 of `edgeopt rewrite`.")
        elif asked.program is None:
            notes += problems(plain(prediction))
    with alone_in(folder) if asked.program else nullcontext():
        compiled = compile_files(paths, predictions, folder, asked)
        if compiled.actual:
            stems = [path.stem for path in paths]
            stale = compiled_files(folder, stems).difference(path.name for path in compiled.files)
            moves = set_aside(folder, stale, paths)
            write_files(folder, {}, moves=moves)
            notes += [f"The earlier {old} was kept as {new}." for old, new in moves.items()]
    return document("compilation", compiled.report, notes=notes)


def compile_files(
    paths: Sequence[Path], predictions: Sequence[Prediction], folder: Path, asked: Invocation
) -> Compiled:
    compiler = get_target(predictions[0].target).compiler
    assert compiler
    if len(predictions) == 1 and not compiler.has_cut(asked.flags):
        asked = replace(asked, flags=[*asked.flags, *predictions[0].compiler_flags])
    if asked.program is None:
        return Compiled(compiler.command(paths, folder, asked), predictions, None)
    say(f"Running {asked.program}")
    actual = compiler.run(paths, folder, asked)
    return Compiled(actual.command, predictions, actual)


def _figures(prediction: Prediction) -> Json:
    """Those that the compiler prints too."""
    assert prediction.memory
    return {
        "model": prediction.model,
        "tpu_ops": prediction.mapped_ops,
        "cpu_ops": len(prediction.ops) - prediction.mapped_ops,
        "subgraphs": prediction.subgraphs,
        "on_chip_bytes": prediction.memory.on_chip_bytes,
        "streamed_bytes": prediction.memory.streamed_bytes,
        "cause": plain(next(iter(prediction.rejections), prediction.blocker)),
        "risks": plain(prediction.risks),
    }
