"""From a rewrite's outcome to its files in a folder."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from edgeopt.analysis.prediction import with_compiler_figures
from edgeopt.bundle.compiling import Product, compile_apart, compile_file
from edgeopt.bundle.files import Moves, alone_in, is_among, write_files
from edgeopt.bundle.folder import PAGE, REPORT, describe, make_way
from edgeopt.bundle.frigate import frigate_files
from edgeopt.bundle.keras import keras_file
from edgeopt.bundle.packing import board_files
from edgeopt.diagnostic import Diagnostic
from edgeopt.errors import EdgeoptError, ModelError
from edgeopt.formats.tflite.reader import read_tflite
from edgeopt.pipeline import handing
from edgeopt.pipeline.retrying import best_of_retries, leaving_time
from edgeopt.pipeline.state import State
from edgeopt.pipeline.unjudged import usage_of
from edgeopt.report import advice, diagnostics
from edgeopt.report.document import to_json
from edgeopt.report.records import BOARD_LABELS, Report
from edgeopt.targets.compiler import Invocation
from edgeopt.targets.target import Files
from edgeopt.text import listed


@dataclass(frozen=True)
class Delivery:
    outcome: State
    report: Report
    folder: Path
    inputs: Sequence[Path]  # the files that it must never replace
    keras: bool  # whether to add the trainable model
    invocation: Invocation

    contents: dict[str, bytes] = field(default_factory=dict)  # by name; not yet written
    moves: Moves = field(default_factory=dict)  # not yet made


def name_files(delivery: Delivery) -> Delivery:
    report = delivery.report
    stem, mark = report.stem, f".{report.mark}" if report.mark else ""
    if report.form == "architecture":
        files = _for_keras(delivery, f"{stem}_architecture")
    else:
        name = f"{stem}_{report.form}{mark}.tflite"
        files = {report.mark or report.form: (name, delivery.outcome.tflite)}
        try:
            if delivery.keras:
                files |= _for_keras(delivery, f"{stem}_rewritten{mark}")
            files |= _for_the_devices_tools(delivery)
        except ModelError as error:  # the TFLite file and its report still stand
            message = f"No Keras model was written. {error}"
            report = report.telling(Diagnostic("no-keras-model", "warning", message))
    if report.is_usable:
        for_the_board, told = _for_the_board(delivery)
        files, report = files | for_the_board, report.telling(*told)
    if report.is_usable and (labels := delivery.outcome.frigate_labels):
        files.pop(BOARD_LABELS, None)
        files |= frigate_files(report, labels, _leaves_bgr_to_the_host(delivery.outcome))
    report = replace(report, files=[describe(role, *file) for role, file in files.items()])
    return replace(delivery, report=report, contents=dict(files.values()))


def plan_compiling(delivery: Delivery) -> Delivery:
    """The report gives the command, in case the compiler is elsewhere or never finishes."""
    if not delivery.report.is_usable or delivery.outcome.target.compiler is None:
        return delivery
    asked = replace(delivery.invocation, program=None)
    return _compiled(delivery, compile_file(_int8_file(delivery), delivery.report.after, asked))


def set_earlier_files_aside(delivery: Delivery) -> Delivery:
    names = [*delivery.contents, PAGE, REPORT]
    moves = make_way(delivery.folder, delivery.report, names, delivery.inputs)
    report = _having_set_aside(delivery.report, {old: new for old, new in moves.items() if new})
    return replace(delivery, report=report, moves=moves)


def publish(delivery: Delivery) -> Delivery:
    from edgeopt.report.page import render_page

    others = [file for file in delivery.report.files if file.name != PAGE]
    report = replace(delivery.report, next_step=advice.after_rewrite(delivery.report))
    page = render_page(report, delivery.outcome.saliency, delivery.outcome.examples).encode()
    report = replace(report, files=[*others, describe("page", PAGE, page)])
    files = {**delivery.contents, PAGE: page, REPORT: to_json(report).encode()}
    write_files(delivery.folder, files, delivery.inputs, delivery.moves)
    return replace(delivery, report=report, contents={}, moves={})


def compile_and_publish(delivery: Delivery) -> Delivery:
    """A retry leaves the folder alone until it has proved better."""
    asked, outcome = delivery.invocation, delivery.outcome
    if not delivery.report.compilation or not asked.program:
        return delivery
    path = _int8_file(delivery)
    first = compile_file(path, delivery.report.after, leaving_time(asked, outcome))
    published = publish(_compiled(delivery, first))

    def compile_(state: State, again: Invocation) -> Product:
        return compile_apart(path, state.tflite, state.report.after, again)

    if not (best := best_of_retries(outcome, first, asked, compile_)):
        return published
    outcome, product = best
    report = _having_set_aside(outcome.report, delivery.report.set_aside)
    again = name_files(replace(delivery, outcome=outcome, report=report))
    return publish(_compiled(replace(again, contents=again.contents | product.files), product))


# The model is safe on the disk before the compiler, which can take minutes, starts.
STAGES = [name_files, plan_compiling, set_earlier_files_aside, publish, compile_and_publish]


def deliver(delivery: Delivery) -> Delivery:
    with alone_in(delivery.folder):
        for stage in STAGES:
            delivery = stage(delivery)
    return delivery


def _int8_file(delivery: Delivery) -> Path:
    return next(delivery.folder / f.name for f in delivery.report.files if f.role == "int8")


def _compiled(delivery: Delivery, product: Product) -> Delivery:
    report, compiled = delivery.report, product.record
    after, files = report.after, list(report.files)
    if compiled.actual and compiled.actual.ok and len(compiled.actual.models) == 1:
        after = with_compiler_figures(after, compiled.actual.models[0])
    for name, content in product.files.items():
        role = "compiled" if name.endswith(".tflite") else "compiler log"
        files.append(describe(role, name, content))
    report = replace(report, compilation=compiled, after=after, files=files)
    report = report.telling(*diagnostics.of_compiler(compiled))
    return replace(delivery, report=report)


def _having_set_aside(report: Report, names: dict[str, str]) -> Report:
    if not names:
        return report
    message = f"Earlier files were kept as {listed([*names.values()], 4)}."
    return replace(report, set_aside=names).telling(Diagnostic("set-aside", "warning", message))


def _leaves_bgr_to_the_host(outcome: State) -> bool:
    """Only a file that came quantized can."""
    fed = outcome.samples.choice.images[0].preprocess if outcome.samples else None
    return bool(fed and fed.bgr and not outcome.config)


def _for_the_board(delivery: Delivery) -> tuple[Files, list[Diagnostic]]:
    outcome = delivery.outcome
    try:
        usage = outcome.usage or usage_of(read_tflite(outcome.tflite), outcome.options)
        files, told = board_files(delivery.report, outcome.tflite, usage)
    except EdgeoptError as error:  # a file that came quantized may hold an op that LiteRT lacks
        return {}, [Diagnostic("no-script", "warning", f"No script was written to run it. {error}")]
    if BOARD_LABELS in files and _is_an_input(delivery, files[BOARD_LABELS][0]):
        del files[BOARD_LABELS]  # --labels named it
    return files, told


def _is_an_input(delivery: Delivery, name: str) -> bool:
    return is_among(delivery.folder / name, delivery.inputs)


def _for_keras(delivery: Delivery, stem: str) -> Files:
    graph = delivery.outcome.trainable
    suffix = ".h5" if graph.source.flavour == "tf_keras" else ".keras"
    return {"keras": (stem + suffix, keras_file(graph, None, suffix))}


def _for_the_devices_tools(delivery: Delivery) -> Files:
    if delivery.outcome.target.hand_over is None or delivery.report.mark:
        return {}
    return handing.files(delivery.outcome, delivery.report.stem)
