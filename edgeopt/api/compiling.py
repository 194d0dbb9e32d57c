"""Compiles files that are already quantized."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

from edgeopt.analysis.prediction import predict_together
from edgeopt.api.loading import load
from edgeopt.bundle.compiling import compile_files
from edgeopt.bundle.files import alone_in, write_files
from edgeopt.bundle.folder import compiled_files, set_aside
from edgeopt.diagnostic import Diagnostic
from edgeopt.errors import EdgeoptError, ModelError
from edgeopt.report import advice, diagnostics
from edgeopt.report.records import CompilationReport
from edgeopt.report.remedies import Remedies
from edgeopt.targets.catalog import DEFAULT_TARGET, get_target
from edgeopt.targets.compiler import Invocation


def compile_tflite(paths: Sequence[Path], folder: Path, asked: Invocation) -> CompilationReport:
    if not paths:
        raise EdgeoptError("Name at least one .tflite file to compile.")
    graphs, target = [load(path).graph for path in paths], get_target(DEFAULT_TARGET)
    if keras := [path for path, graph in zip(paths, graphs) if not graph.is_from_tflite]:
        raise ModelError(f"{keras[0]} is not a TFLite file. `edgeopt rewrite` makes one of it.")
    predictions = predict_together(graphs, target)
    found = []
    if target.compiler and asked.program is None:
        message = f"{target.compiler.name} is not installed, and is not on PATH."
        found.append(Diagnostic("no-compiler", "warning", message))
    for path, graph, prediction in zip(paths, graphs, predictions):
        if prediction.compiled:
            raise ModelError(f"{path} is already compiled. `edgeopt analyze` reads its figures.")
        if prediction.quantization == "float":
            message = f"{path} is in float: the compiler needs the int8 of `edgeopt rewrite`."
            found.append(Diagnostic("not-quantized", "error", message))
        elif asked.program is None:
            expected = diagnostics.of_prediction(
                prediction, Remedies.before_rewriting(graph, prediction)
            )
            found += [each for each in expected if each.severity != "note"]
    with alone_in(folder) if asked.program else nullcontext():
        compiled = compile_files(paths, predictions, folder, asked)
        if compiled.actual:
            stems = [path.stem for path in paths]
            stale = compiled_files(folder, stems).difference(path.name for path in compiled.files)
            moves = set_aside(folder, stale, paths)
            write_files(folder, {}, moves=moves)
            told = (f"The earlier {old} was kept as {new}." for old, new in moves.items())
            found += diagnostics.as_warnings("set-aside", told)
    found += diagnostics.of_compiler(compiled)
    actual = compiled.actual
    if actual and (actual.failure.search_may_cure if actual.failure else compiled.left_more):
        message = "`edgeopt rewrite` with --data, on this machine, can move the cut and verify it."
        found.append(Diagnostic("rewrite-moves-the-cut", "note", message))
    return CompilationReport(
        target=target.name,
        compiled=compiled,
        diagnostics=found,
        next_step=advice.after_compiling(compiled, target),
    )
