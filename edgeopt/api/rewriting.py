"""The whole job: from a trained model to the file for the device, and the report on it."""

from __future__ import annotations

import gzip
import os
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Unpack

from edgeopt import progress
from edgeopt.api.compiling import compile_files, find_compiler
from edgeopt.api.hand_over import hand_over
from edgeopt.api.result import Loading, Origin, Result, keras_file, load, paths_among
from edgeopt.bundle.files import Moves, StrPath, alone_in, safe_stem, write_files
from edgeopt.bundle.folder import PAGE, REPORT, describe, is_usable, make_way, mark_of
from edgeopt.errors import EdgeoptError, ModelError
from edgeopt.formats.keras.writer import to_keras
from edgeopt.formats.tflite.reader import read_tflite
from edgeopt.options import Options, PreprocessOption
from edgeopt.passes.base import Pass
from edgeopt.passes.learned_ranges import clipped
from edgeopt.pipeline import rewrite as pipeline
from edgeopt.report.document import Json, document, plain, to_json
from edgeopt.report.records import Outcome, Verdict
from edgeopt.targets.catalog import get_target
from edgeopt.targets.compiler import TIME_LIMIT, Invocation

if TYPE_CHECKING:
    from edgeopt.evaluation.saliency import Saliency

_OPTIONS = {field.name for field in fields(Options)}
_Files = dict[str, tuple[str, bytes]]  # by role: the name and the content


class RewriteKeywords(Loading, total=False):
    """The flags of `edgeopt rewrite`, and two that only Python can give."""

    target: str
    eval_data: Any
    labels: StrPath | Sequence[str] | None
    ignore_label: int | None
    preprocess: PreprocessOption
    task: str | None
    passes: str | Sequence[str | Pass]
    optimize: Literal["latency"] | None
    link: str
    quantize: Literal["auto", "minmax", "tuned", "finetune", "qat"]
    max_drop: float
    min_snr: float
    samples: int
    balance: float | None
    time_budget: float
    split_outputs: bool
    architecture_only: bool
    seed: int
    metric: Callable[..., float] | None
    loss: Callable[..., Any] | None


class Rewrite(Result):
    """`tflite` is the file for the device, even if it must not be shipped: look at `withheld`."""

    def __init__(
        self, outcome: Outcome, origin: Origin, options: Options, saliency: Sequence[Saliency]
    ) -> None:
        self._outcome, self._saliency = outcome, saliency
        super().__init__(read_tflite(outcome.tflite, outcome.report.model), origin)
        self.tflite = outcome.tflite
        is_packable = bool(outcome.rewritten.source.keep)  # it has zeros or clusters
        self.report = document(
            "rewrite",
            outcome.report,
            source=origin.source,
            notes=[*outcome.report.notes, *(each.message for each in outcome.report.diagnostics)],
            stem=self._stem,
            seed=options.seed,
            tflite_bytes=len(self.tflite),
            gzip_bytes=len(gzip.compress(self.tflite, 6)) if is_packable else None,
            files=[],
            set_aside={},
            compilation=None,
        )

    @property
    def verdict(self) -> Verdict:
        return self._outcome.report.verdict

    @property
    def withheld(self) -> bool:
        """Whether it must not be shipped. `save` then marks its name as rejected or unverified."""
        return mark_of(self.report) is not None

    def to_keras(self, flavour: str | None = None) -> Any:
        """The float model after the passes that were asked for, with the original's input."""
        return to_keras(clipped(self._outcome.rewritten), flavour)

    def to_html(self) -> str:
        return self._page(self.report)

    def save(
        self,
        folder: StrPath,
        *,
        name: str | None = None,
        keras: bool = False,
        compiler: StrPath | bool = True,
        compiler_flags: Sequence[str] = (),
        compiler_time_limit: float = TIME_LIMIT,
    ) -> list[Path]:
        """Write the model and its reports, and compile it if edgetpu_compiler is on PATH.

        `name` starts the files' names, in place of the model's. `keras` adds the trainable model.
        `compiler` is the program to use, or False for none. `report` gains the files and the
        compiler's result.
        """
        folder, stem = Path(folder), safe_stem(name) if name else self._stem
        target = get_target(self._outcome.report.target)
        named = None if isinstance(compiler, bool) else os.fspath(compiler)
        program = find_compiler(named, target.name) if compiler else None
        files = self._models(stem, keras)
        report = self.report | plain({"stem": stem, "after": self._outcome.report.after})
        report["files"] = [describe(role, *file) for role, file in files.items()]
        model = [folder / name for role, (name, _) in files.items() if role == "int8"]
        compiles = is_usable(report) and target.compiler is not None
        predictions = [self._outcome.report.after]
        planned = Invocation(None, compiler_flags, compiler_time_limit)
        report["compilation"] = (
            compile_files(model, predictions, folder, planned).report if compiles else None
        )

        contents = dict(files.values())
        with alone_in(folder):
            moves = make_way(folder, report, [*contents, PAGE, REPORT], self.origin.inputs)
            report["set_aside"] = {old: new for old, new in moves.items() if new}
            self._publish(folder, report, contents, moves)
            # The model is safe on the disk before the compiler, which can take minutes, starts.
            if compiles and program:
                compiled = compile_files(
                    model, predictions, folder, replace(planned, program=program)
                )
                report["compilation"], report["after"] = compiled.report, plain(compiled.corrected)
                for path in compiled.files:
                    role = "compiled" if path.suffix == ".tflite" else "compiler log"
                    report["files"].append(describe(role, path.name, path.read_bytes()))
                self._publish(folder, report, {}, {})
        return [folder / name for name in (*(f["name"] for f in self.report["files"]), REPORT)]

    def _models(self, stem: str, keras: bool) -> _Files:
        outcome, report = self._outcome, self._outcome.report
        files: _Files = {}
        mark = mark_of(self.report)
        if mark:
            files[mark] = f"{stem}_{report.form}.{mark}.tflite", self.tflite
        elif report.form != "architecture":
            files[report.form] = f"{stem}_{report.form}.tflite", self.tflite
        if report.form == "architecture":
            return files | self._for_keras(f"{stem}_architecture")
        try:
            if keras:
                name = f"{stem}_rewritten"
                files |= self._for_keras(f"{name}.{mark}" if mark else name)
            if not mark:
                calibration = outcome.parts.calibration if outcome.parts else None
                target = get_target(report.target)
                files |= hand_over(target, stem, clipped(outcome.rewritten), calibration)
        except ModelError as error:  # the TFLite file and its report still stand
            note = f"No Keras model was written. {error}"
            self.report["notes"] = list(dict.fromkeys([*self.report["notes"], note]))
        return files

    def _for_keras(self, stem: str) -> _Files:
        suffix = ".h5" if self._outcome.rewritten.source.flavour == "tf_keras" else ".keras"
        return {"keras": (stem + suffix, keras_file(self.to_keras(), suffix))}

    def _publish(self, folder: Path, report: Json, models: dict[str, bytes], moves: Moves) -> None:
        page = self._page(report).encode()
        report = report | {"files": [*report["files"], describe("page", PAGE, page)]}
        files = {**models, PAGE: page, REPORT: to_json(report).encode()}
        write_files(folder, files, self.origin.inputs, moves)
        self.report = report

    def _page(self, report: Json) -> str:
        from edgeopt.report.page import render_page

        return render_page(report, self._saliency)


def rewrite(
    model: Any,
    data: Any = None,
    *,
    saliency: int = 0,
    verbose: bool = False,
    **keywords: Unpack[RewriteKeywords],
) -> Rewrite:
    """Rewrite for the target, quantize on `data`, measure what that cost, and predict the rest.

    Without `data` the result stays in float. `saliency` is how many samples the HTML report shows
    saliency maps of. `verbose` shows progress on stderr. Nothing is written until `save`.
    """
    given: dict[str, Any] = dict(keywords)
    options = Options(data=data, **{key: given.pop(key) for key in _OPTIONS & given.keys()})
    if saliency and (data is None or options.architecture_only):
        raise EdgeoptError("--saliency needs --data, and a model with its weights recovered.")
    with progress.shown() if verbose else nullcontext():
        loaded = load(model, **given)
        outcome = pipeline.run(loaded.graph, options)
        maps = _saliency(outcome, saliency, options.seed) if saliency > 0 else []
    inputs = (*loaded.origin.inputs, *paths_among(data, options.eval_data, options.labels))
    return Rewrite(outcome, replace(loaded.origin, inputs=inputs), options, maps)


def _saliency(outcome: Outcome, count: int, seed: int) -> list[Saliency]:
    from edgeopt.evaluation.saliency import saliency_maps
    from edgeopt.passes.lower import runnable

    assert outcome.parts and outcome.parts_in_file
    before, after = (
        (parts.test or parts.calibration) for parts in (outcome.parts, outcome.parts_in_file)
    )
    if not any(before.layouts):
        outcome.report.notes.append("There are no saliency maps: the input is not an image.")
        return []
    return saliency_maps(
        runnable(clipped(outcome.original)), before, outcome.tflite, after, count, seed
    )
