"""Reports as text. It is the same in a pipe as on a screen, but for the colours."""

from __future__ import annotations

import shutil
import textwrap
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from click import style

from edgeopt.analysis.findings import Prediction
from edgeopt.diagnostic import Diagnostic
from edgeopt.report import status, tables, words
from edgeopt.report.document import NextStep
from edgeopt.report.installation import InstallationReport
from edgeopt.report.records import (
    BOARD_CHECK,
    BOARD_DECODER,
    BOARD_LABELS,
    AnalysesReport,
    AnalysisReport,
    ChosenPreprocessing,
    CompilationReport,
    EvaluationReport,
    Report,
)
from edgeopt.report.status import Status
from edgeopt.text import listed, printable

if TYPE_CHECKING:
    from edgeopt.evaluation.scores import Scores
    from edgeopt.report.passes import PassesReport

_COLOURS = {"good": "green", "doubt": "yellow", "bad": "red"}
_NARROWEST, _WIDEST = 80, 100  # columns; tables take all that there are
_NARROWEST_NAME = 12
_LESSER_FILES = (BOARD_CHECK, BOARD_DECODER, BOARD_LABELS, "compiler log")
_MOST_CLASSES = 30
_LARGEST_CONFUSION = 12


def show_rewrite(report: Report, folder: Path = Path()) -> str:
    """What changed, what it cost and what to do next. The page has the detail."""
    fixes = {op.fix for op in report.before.ops}
    weightiest = sorted(
        report.passes, key=lambda each: (not each.lossy, not each.error, each.name not in fixes)
    )
    method = f", {report.quantization.method}" if report.quantization else ""
    lines = _title(f"{report.model} for {report.target}: {report.form}{method}")
    lines += _table(tables.before_and_after(report, in_full=False), left=3)
    lines += _detector(report.preprocessing)
    lines += _tail(report.after)
    if weightiest:
        lines += _paragraph("Passes", listed([each.name for each in weightiest], 3))
    if report.optimization:
        kept = [each.change for each in report.optimization.attempts if each.kept]
        undone = words.counted(len(report.optimization.attempts) - len(kept), "change")
        text = f"kept {'; '.join(kept) or 'nothing'}, and undid {undone}. report.html says why."
        lines += _paragraph("Optimizer", text)
    lines += _status(status.of_accuracy(report))
    if report.compiler_run:
        lines += _status(status.of_rewrite(report))
    lines += _diagnostics(_urgent(report))
    chief = [file.name for file in report.files if file.role not in _LESSER_FILES]
    more = len(report.files) - len(chief)
    names = ", ".join([*chief, "report.json"]) + (f" and {more} more" if more else "")
    if report.files:
        lines += _paragraph("Files", names if folder == Path() else f"{names} (in {folder})")
    return _joined(lines + _next(report.next_step))


def _detector(chosen: ChosenPreprocessing | None) -> list[str]:
    if not chosen or not chosen.head:
        return []
    return _paragraph("Detector", f"{chosen.head}; fed as {chosen.option or 'the arrays are'}")


def _urgent(report: Report) -> list[Diagnostic]:
    """No notes, and of the ops that stay on the CPU only the first: the table counts the rest."""
    rules = {finding.rule for finding in report.after.culprits}
    further = [each for each in report.diagnostics if each.code in rules][1:]
    return [each for each in report.diagnostics if each.severity != "note" and each not in further]


def show_analysis(report: AnalysisReport | AnalysesReport, with_layers: bool = False) -> str:
    if isinstance(report, AnalysesReport):
        blocks = [show_analysis(model, with_layers) for model in report.models]
        heading = "Compiled together in this order, the first served first from one cache.\n"
        return "\n".join([heading, *blocks] if report.together else blocks)
    prediction = report.prediction
    lines = _title(f"{prediction.model} for {prediction.target}: {words.form(prediction)}")
    if with_layers:
        key = tables.layers_key(prediction)
        lines += [*_table(tables.layers(prediction), left=4), f"  {key}", ""]
    lines += _table(tables.as_it_stands(report), left=2)
    lines += _tail(prediction)
    lines += _status(status.of_prediction(prediction))
    return _joined(lines + _diagnostics(report.diagnostics) + _next(report.next_step))


def show_check(report: AnalysisReport | AnalysesReport, passed: bool, strict: bool) -> str:
    """The last line of `analyze --check`."""
    predictions = [model.prediction for model in report.models]
    floats = listed([each.model for each in predictions if each.is_imagined], 3)
    compiled = listed([each.model for each in predictions if each.compiled], 3)
    sentences = ["Check passed." if passed else "Check failed."]
    if floats and strict:
        sentences.append(f"The compiler cannot take a float model: {floats}.")
    elif floats:
        sentences.append(f"Judged as if quantized, not as it is: {floats}.")
    if compiled and strict:
        sentences.append(f"The compiler cannot take a file that is already compiled: {compiled}.")
    return printable(" ".join(sentences)) + "\n"


def show_evaluation(report: EvaluationReport) -> str:
    scores, accuracy = report.scores, report.accuracy
    against = f" against {report.against}" if accuracy else ""
    lines = _title(f"{report.model}{against}, on {words.counted(report.samples, 'sample')}")
    lines += _detector(report.preprocessing)
    if scores:
        lines += _scores(scores, accuracy.original if accuracy else None)
    if scores and accuracy:
        lines.append("")
    if accuracy:
        lines += _table(tables.outputs(accuracy)) if accuracy.outputs else []
        if accuracy.agreement is not None:
            lines += _paragraph("Agreement", f"{accuracy.agreement:.1f}% of the answers.")
        if accuracy.boxes:
            lines += _paragraph(*tables.kept_boxes(accuracy.boxes))
        lines += _status(status.of_verdict(accuracy.verdict, accuracy.reason))
    return _joined(lines + _diagnostics(report.diagnostics))


def show_compilation(report: CompilationReport) -> str:
    actual, lines = report.compiled.actual, list[str]()
    if actual and not actual.ok:
        lines += _status(status.NOT_COMPILED)
    elif actual:
        for rows in tables.predicted_and_actual(report.compiled, report.target):
            lines += _table(rows, left=3)
    lines += _diagnostics(report.diagnostics)
    if actual and actual.ok:
        lines += _paragraph("Files", ", ".join(model.output for model in actual.models))
    if not actual and report.next_step and report.next_step.command != report.compiled.command:
        lines += _command("Command", "on a machine that has the compiler", report.compiled.command)
    return _joined(lines + _next(report.next_step))


def show_installation(report: InstallationReport) -> str:
    label = "Installed" if report.source else "Already installed"
    lines = _paragraph(label, f"version {report.version}, as {report.program}")
    return _joined(lines + _diagnostics(report.diagnostics) + _next(report.next_step))


def show_passes(report: PassesReport, in_full: bool) -> str:
    lines = []
    for each in report.passes:
        error = f"; error: {each.error}" if each.error else ""
        lines += [f"{style(each.usage, bold=True)} ({each.kind}{error})"]
        if in_full:
            lines += [textwrap.indent(each.doc, "    "), ""]
        else:
            lines += _wrapped(" ".join(each.doc.partition("\n\n")[0].split()), "    ", "    ")
    return _joined(lines)


def _tail(prediction: Prediction) -> list[str]:
    return _paragraph("Tail", words.tail(prediction)) if prediction.tail else []


def _scores(scores: Scores, original: Scores | None) -> list[str]:
    columns = {"Original": original, "Model": scores} if original else {"": scores}
    lines = _table(tables.scores(columns), left=3)
    if 0 < len(scores.classes) <= _MOST_CLASSES:
        lines += ["", *_table(tables.classes(scores, original))]
    if scores.confusion and len(scores.confusion) <= _LARGEST_CONFUSION:
        names = [f"{number} {each.name}" for number, each in enumerate(scores.classes)]
        rows = [[name, *map(str, row)] for name, row in zip(names, scores.confusion)]
        lines += ["", *_table([["True \\ predicted", *map(str, range(len(names)))], *rows])]
    return lines


def _table(table: tables.Rows, left: int = 1) -> list[str]:
    """The first `left` columns align left. If rows are too long, the widest one gives way.

    rich's tables take most of a second over the ops of a large model, and cut names at the end.
    """
    rows = [[printable(cell) for cell in row] for row in table]
    widths = [max(map(len, column)) for column in zip(*rows)]
    while sum(widths) + 2 * len(widths) > _columns() and max(widths) > _NARROWEST_NAME:
        widths[widths.index(max(widths))] -= 1
    layout = "".join(f"  {{:{'<' if n < left else '>'}{width}}}" for n, width in enumerate(widths))
    heading, *lines = (layout.format(*map(words.shortened, row, widths)).rstrip() for row in rows)
    return [style(heading, dim=True), *lines] if heading else lines


def _title(text: str) -> list[str]:
    return [style(line, bold=True) for line in _wrapped(text)]


def _status(shown: Status) -> list[str]:
    return _paragraph(shown.word, words.with_short_names(shown.sentence), _COLOURS[shown.tone])


def _diagnostics(found: Iterable[Diagnostic]) -> list[str]:
    return [line for each in found for line in _wrapped(words.told(each), "- ", "  ")]


def _next(step: NextStep | None) -> list[str]:
    if step is None:
        return []
    if step.command is None:
        return _paragraph("Next", step.text)
    return _command("Next", step.text, step.command)


def _command(label: str, text: str, command: str) -> list[str]:
    """A command is never wrapped, so that it can be pasted."""
    return [*_paragraph(label, f"{text}:"), f"  {printable(command)}"]


def _paragraph(label: str, text: str, colour: str | None = None) -> list[str]:
    first, *rest = _wrapped(f"{label}: {text}", "", "  ")
    return [style(first[: len(label)], fg=colour, bold=True) + first[len(label) :], *rest]


def _wrapped(text: str, first: str = "", later: str = "") -> list[str]:
    return textwrap.wrap(
        printable(text),
        min(_columns(), _WIDEST),
        initial_indent=first,
        subsequent_indent=later,
        break_long_words=False,
        break_on_hyphens=False,
    )


def _columns() -> int:
    return max(shutil.get_terminal_size().columns, _NARROWEST)


def _joined(lines: Sequence[str]) -> str:
    return "\n".join(lines) + "\n"
