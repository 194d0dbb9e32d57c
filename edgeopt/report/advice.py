"""The one thing to do next."""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from edgeopt.analysis.findings import Prediction
from edgeopt.budget import Budget
from edgeopt.diagnostic import Diagnostic
from edgeopt.evaluation.verdict import ENOUGH_SAMPLES, FEWEST_SAMPLES, FOR_SCORES
from edgeopt.report import diagnostics
from edgeopt.report.document import NextStep
from edgeopt.report.records import (
    BOARD_SCRIPT,
    FRIGATE_CONFIGURATION,
    FRIGATE_FOLDER,
    FRIGATE_LABELS,
    WITHHELD,
    Compiled,
    Report,
)
from edgeopt.report.remedies import Remedies
from edgeopt.targets.catalog import DEFAULT_TARGET
from edgeopt.targets.compiler import Compiler
from edgeopt.targets.package import INSTALL
from edgeopt.targets.target import Target

if TYPE_CHECKING:
    from edgeopt.evaluation.fidelity import Fidelity


def after_analysis(
    prediction: Prediction, remedies: Remedies, arguments: Sequence[str], together: bool
) -> NextStep | None:
    """`arguments` make a command read this model. There are none for one that is in memory."""
    target, outlook = prediction.device, remedies.outlook
    if prediction.compiled:
        return None
    is_float = prediction.quantization in ("float", "weight-only")
    flags = _flags_among(diagnostics.of_prediction(outlook, remedies))
    if not outlook.mapped_ops and not flags:
        if prediction.rejected and not is_float:
            return NextStep("start again from the float model, with `edgeopt rewrite`.")
        return NextStep("change the layers named above: no pass gets an op onto the device.")
    aims = {
        "apply the fixes": remedies.lowering_helps(prediction) or "--passes" in flags,
        "shrink it": "--optimize" in flags,
        "quantize it": is_float,
    }
    if text := " and ".join(aim for aim, is_wanted in aims.items() if is_wanted):
        if not arguments:
            return NextStep(f"{text}, with edgeopt.rewrite.")
        if target.name != DEFAULT_TARGET:
            flags = ["--target", target.name, *flags]
        if is_float:
            text, flags = f"{text}, with your data in place of IMAGES", ["--data", "IMAGES", *flags]
        return NextStep(text, shlex.join(["edgeopt", "rewrite", *arguments, *flags]))
    if target.compiler is None or not arguments:
        return None
    if together:
        return NextStep("name it with the others, in this order, in one `edgeopt compile`.")
    if "--input-shape" in arguments:
        return NextStep("write it at that size", shlex.join(["edgeopt", "rewrite", *arguments]))
    return NextStep("compile it", shlex.join(["edgeopt", "compile", arguments[0]]))


def after_rewrite(report: Report) -> NextStep:
    if report.form == "architecture":
        return NextStep("train the Keras model, and rewrite the trained one with --data.")
    if report.verdict in WITHHELD and report.accuracy:
        return _after_withholding(report, report.accuracy)
    rules = {finding.rule for finding in report.after.findings}
    names = {file.role: file.name for file in report.files}
    flags = _flags_among(each for each in report.diagnostics if each.code in rules)
    if flags and FRIGATE_LABELS not in names:
        data = "" if report.calibration and not report.calibration.synthetic else "real --data and "
        return NextStep(f"to map more of it, run this again with {data}{shlex.join(flags)}.")
    if report.form == "int8" and report.after.rejected:
        return NextStep("do not ship this model. Replace the layers that the compiler refuses.")
    if report.form == "float":
        return NextStep("for int8, run this again with --data and a folder of typical images.")
    if not report.files:
        return NextStep("save the result.")
    target = report.after.device
    failure = report.compiler_run.failure if report.compiler_run else None
    if failure and failure.rewrite_may_cure:
        return NextStep("replace the layer that the compiler's output, on the page, points to.")
    if report.compilation:
        step = after_compiling(report.compilation, target)
        if FRIGATE_LABELS in names and not failure:
            return _on_to_frigate(step, names)
        if BOARD_SCRIPT in names and report.compiler_run and not failure:
            return NextStep(f"copy the files to the board, and there run {_run(names, '--check')}")
        return step
    handing_over = target.hand_over.next_step(names) if target.hand_over else None
    if not handing_over and BOARD_SCRIPT in names:
        return NextStep(f"in that folder, try it on your files with {_run(names, 'FILE')}")
    return NextStep(handing_over or "run the int8 file in LiteRT.")


def _run(names: Mapping[str, str], argument: str) -> str:
    return f"`{shlex.join(['python3', f'./{names[BOARD_SCRIPT]}', argument])}`."


def after_compiling(compiled: Compiled, target: Target) -> NextStep:
    assert target.compiler
    if compiled.actual is None:
        return _compiling(compiled.command, target.compiler)
    failure = compiled.actual.failure
    return NextStep(failure.next_step if failure else target.compiler.next_step)


def _compiling(command: str, compiler: Compiler) -> NextStep:
    """The way that works on this machine. `edgeopt compile` takes the compiler's own words."""
    through_edgeopt = command.replace(compiler.name, "edgeopt compile", 1)
    if compiler.find():
        return NextStep("compile it", through_edgeopt)
    if compiler.package.runs_here:
        return NextStep(f"get {compiler.name}, and compile it", f"{INSTALL} && {through_edgeopt}")
    text = f"compile it where {compiler.name} is installed. {compiler.package.remedy} There, run"
    return NextStep(text, command)


def _on_to_frigate(step: NextStep, names: Mapping[str, str]) -> NextStep:
    text = (
        f"copy {names.get('compiled', 'the compiled file')} and {names[FRIGATE_LABELS]} to "
        f"Frigate's {FRIGATE_FOLDER}, and add the lines of {names[FRIGATE_CONFIGURATION]} to its "
        "config.yml."
    )
    return (
        NextStep(f"{text} But first {step.text}", step.command) if step.command else NextStep(text)
    )


def _after_withholding(report: Report, accuracy: Fidelity) -> NextStep:
    if accuracy.doubts:
        return NextStep(
            "do not ship this model. Put right what the check found, and run again: it needs "
            f"{FEWEST_SAMPLES} or more distinct samples of every class, scaled as in training."
        )
    ways = ", or ".join(filter(None, (_way_to_lose_less(report), _way_to_allow_more(accuracy))))
    if report.verdict == "missed":
        return NextStep(f"do not ship this model. {ways}.")
    return NextStep(
        f"do not ship this model yet. {ENOUGH_SAMPLES} or more labelled samples as --eval-data "
        f"would settle it. {ways}."
    )


def _way_to_lose_less(report: Report) -> str:
    if report.recovery or report.optimization:
        return "Give it a longer --time-budget or fewer lossy passes"
    if report.quantization is None:
        return "Start from the float model"
    tried = {each.name for each in report.quantization.rungs}
    if "qat" in tried:
        return "Give it more data or a longer --time-budget"
    return f"Run again with --quantize {'auto' if tried == {'minmax'} else 'qat'}"


def _way_to_allow_more(accuracy: Fidelity) -> str | None:
    """None where what failed has a limit that no flag moves."""
    missed_floors = {each.floor_db for each in accuracy.outputs if each.is_too_noisy}
    if FOR_SCORES.min_snr in missed_floors:
        return None
    ways = ["lower --min-snr"] if missed_floors else []
    if not Budget(accuracy.max_drop).allows(max(accuracy.drop or 0, accuracy.estimate or 0)):
        ways.append("raise --max-drop")
    return " and ".join(ways)


def _flags_among(found: Iterable[Diagnostic]) -> list[str]:
    distinct = dict.fromkeys(each.remedy.flags for each in found if each.remedy)
    return [word for flags in distinct for word in flags]
