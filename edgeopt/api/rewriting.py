"""The whole job: from a trained model to the file for the device, and the report on it."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, Literal, Unpack

from edgeopt import progress
from edgeopt.api.loading import Loading, load, paths_among
from edgeopt.api.repeating import command_for, path_of
from edgeopt.api.result import Origin, Result
from edgeopt.bundle.compiling import find_compiler
from edgeopt.bundle.files import StrPath, safe_stem
from edgeopt.bundle.folder import REPORT
from edgeopt.formats.tflite.reader import read_tflite
from edgeopt.ir.graph import Graph
from edgeopt.options import Options, PreprocessOption
from edgeopt.passes.base import Pass
from edgeopt.pipeline import rewrite as pipeline
from edgeopt.pipeline.delivery import Delivery, deliver
from edgeopt.pipeline.state import State
from edgeopt.report.document import plain
from edgeopt.report.records import DataPaths, Report, Verdict
from edgeopt.report.terminal import show_rewrite
from edgeopt.targets.compiler import TIME_LIMIT, Invocation

_OPTIONS = {field.name for field in fields(Options)}


class RewriteKeywords(Loading, total=False):
    """The flags of `edgeopt rewrite`, and two that only Python can give."""

    target: str
    eval_data: Any
    labels: StrPath | Sequence[str] | None
    ignore_label: int | None
    preprocess: PreprocessOption
    task: str | None
    decode: str | Callable[..., Any] | None
    for_: Literal["frigate"] | None
    passes: str | Sequence[str | Pass]
    skip_passes: str | Sequence[str]
    optimize: Literal["latency"] | None
    link: str
    quantize: Literal["auto", "minmax", "tuned", "finetune", "qat"]
    max_drop: float
    min_snr: float
    samples: int | None
    balance: float | None
    time_budget: float
    split_outputs: bool
    architecture_only: bool
    saliency: int
    pictures: int
    seed: int
    metric: Callable[..., float] | None
    loss: Callable[..., Any] | None


class Rewrite(Result):
    """`tflite` is the file for the device, even if it must not be shipped: look at `withheld`."""

    record: Report

    def __init__(self, outcome: State, origin: Origin) -> None:
        self._outcome = self._shown = outcome
        written = read_tflite(outcome.tflite, outcome.report.model)
        super().__init__(written, replace(origin, arguments=()), outcome.report)
        self.tflite = outcome.tflite

    @property
    def verdict(self) -> Verdict:
        return self.record.verdict

    @property
    def withheld(self) -> bool:
        """Whether it must not be shipped. `save` then marks its name as rejected or unverified."""
        return self.record.mark is not None

    @property
    def trainable(self) -> Graph:
        """The float model after the passes that were asked for, with the original's input."""
        return self._outcome.trainable

    def _summary(self) -> str:
        return show_rewrite(self.record)

    def to_html(self) -> str:
        from edgeopt.report.page import render_page

        return render_page(self.record, self._shown.saliency, self._shown.examples)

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
        """Write the model and its reports, and compile it if the target's compiler is there.

        `name` starts the files' names, in place of the model's. `keras` adds the trainable model.
        `compiler` is the program to use, or False for none. `report` gains the files and the
        compiler's result. If that moves the cut, `tflite` becomes the file that was saved.
        """
        outcome = self._outcome.reporting(stem=safe_stem(name)) if name else self._outcome
        named = None if isinstance(compiler, bool) else os.fspath(compiler)
        program = find_compiler(named, outcome.target.name) if compiler else None
        asked = Invocation(program, compiler_flags, compiler_time_limit)
        delivered = deliver(
            Delivery(outcome, outcome.report, Path(folder), self.origin.inputs, keras, asked)
        )
        self.record, self.report = delivered.report, plain(delivered.report)
        self._shown = delivered.outcome
        if self._shown.tflite != self.tflite:  # the cut has moved
            self.tflite = self._shown.tflite
            self.graph = read_tflite(self.tflite, self.record.model)
        return [Path(folder, name) for name in (*(f.name for f in self.record.files), REPORT)]


def rewrite(
    model: Any, data: Any = None, *, verbose: bool = False, **keywords: Unpack[RewriteKeywords]
) -> Rewrite:
    """Rewrite for the target, quantize on `data`, measure what that cost, and predict the rest.

    Without `data` the result stays in float. `saliency` is how many samples the HTML report shows
    saliency maps of, and `pictures` how many with a detector's boxes. `verbose` shows progress on
    stderr. Nothing is written until `save`.
    """
    given: dict[str, Any] = dict(keywords)
    options = Options(data=data, **{key: given.pop(key) for key in _OPTIONS & given.keys()})
    with progress.shown() if verbose else nullcontext():
        loaded = load(model, **given)
        outcome = pipeline.run(loaded.graph, options).reporting(
            source=loaded.origin.file,
            data=DataPaths(path_of(data), path_of(options.eval_data)),
            command=command_for(loaded.origin.arguments, options),
        )
    inputs = (*loaded.origin.inputs, *paths_among(data, options.eval_data, options.labels))
    return Rewrite(outcome, replace(loaded.origin, inputs=inputs))
