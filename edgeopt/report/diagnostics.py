"""What a person should know about a prediction, a rewrite and a compiler's run."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from edgeopt.analysis.findings import Finding, Prediction
from edgeopt.analysis.latency import NOTICEABLY_SLOWER, Latency
from edgeopt.diagnostic import Diagnostic, Remedy, Severity
from edgeopt.report.records import Compiled, Report, Retry
from edgeopt.report.remedies import Remedies
from edgeopt.report.words import capacity, counted, size
from edgeopt.targets.target import Target
from edgeopt.text import listed

_MOST_KINDS = 6  # of findings under one heading; the prediction has them all
_CLASS_BUDGETS = 3  # one class has fewer samples than all, so it strays further by chance


def as_warnings(code: str, messages: Iterable[str]) -> list[Diagnostic]:
    return [Diagnostic(code, "warning", message) for message in messages]


def of_prediction(prediction: Prediction, remedies: Remedies) -> Iterator[Diagnostic]:
    blocker = [prediction.blocker] if prediction.blocker else []
    if prediction.quantization == "weight-only" and not prediction.device.is_host:
        message = "Only its weights are compressed: it computes in float, which the device cannot."
        yield Diagnostic("weight-only", "warning", message)
    elif prediction.rejected:
        yield from _of_findings("Refused", "error", prediction.rejections, remedies)
    else:
        first = [each.index for each in blocker]
        others = [each for each in prediction.culprits if each.index not in first]
        yield from _of_findings("First blocker", "warning", blocker, remedies)
        heading = "Also on the CPU" if blocker else "On the CPU"
        yield from _of_findings(heading, "warning", others, remedies)
    yield from _of_the_cache(prediction, remedies)
    yield from _of_findings("Risk", "warning", prediction.risks, remedies, name_the_tensor=True)
    if not prediction.rejected:
        yield from _of_findings("May be refused", "warning", prediction.rejections, remedies)
    yield from _details(prediction)
    yield from prediction.notes


def of_outlook(outlook: Prediction, close: Sequence[str]) -> Diagnostic:
    count = f"{outlook.mapped_ops} of {len(outlook.ops)} ops"
    how = f" and {listed(close, 3)}" if close else ", which lose nothing"
    text = f"After the exact passes{how}, {count} are predicted to map"
    if outlook.tail and outlook.maps:
        text += ", with the rest as a tail on the host"
    if outlook.memory and outlook.mapped_ops:
        text += f", in {size(outlook.memory.needed_bytes)} of cache"
        text += _time(" and", outlook.latency_ms, outlook.device)
    return Diagnostic("once-rewritten", "note", f"{text}.")


def of_rewrite(report: Report) -> Iterator[Diagnostic]:
    """Besides those of its prediction, and those that the pipeline gave on its way."""
    if accuracy := report.accuracy:
        yield from as_warnings("measurement", accuracy.warnings)
        if report.verdict == "missed":  # otherwise they are the verdict's reason
            yield from as_warnings("unfit-data", accuracy.doubts)
        if (worst := accuracy.worst_class) and worst.drop > _CLASS_BUDGETS * accuracy.max_drop:
            fall = f"from {worst.original:.1f} to {worst.candidate:.1f}"
            message = f"The class {worst.name!r} lost the most: {fall}."
            yield Diagnostic("worst-class", "warning", message)
    yield from _of_close_passes(report)
    if report.gzip_bytes and not (report.recovery and report.recovery.sparsity is not None):
        yield Diagnostic(
            "zeros-save-nothing",
            "note",
            "Zeroed and clustered weights shrink only the gzipped file. They save neither cache "
            "nor time on the device.",
        )
    yield from _of_slower_links(report.before, report.after)
    if report.preprocessing and (steps := "; ".join(report.preprocessing.host_steps)):
        message = f"Your program must do this to each frame: {steps}."
        yield Diagnostic("host-steps", "warning", message)


def _of_close_passes(report: Report) -> Iterator[Diagnostic]:
    close = [each for each in report.passes if each.error]
    if not close or report.form == "architecture":
        return
    told = (
        f"{each.name} in {counted(len(each.layers), 'layer')} (error: {each.error})"
        for each in close
    )
    message = f"The file does not compute quite what the original does: {', '.join(told)}."
    if report.accuracy:
        yield Diagnostic("approximated", "note", f"{message} The check includes this.")
    else:
        remedy = Remedy("rewrite the original with real --data, or name these in --skip-passes")
        yield Diagnostic(
            "approximated", "warning", f"{message} Nothing has measured the effect.", remedy
        )


def of_compiler(compiled: Compiled) -> Iterator[Diagnostic]:
    if (actual := compiled.actual) is None:
        return
    yield from _of_retries(compiled.retries)
    if actual.failure:
        yield Diagnostic("compiler-failed", "error", actual.failure.cause)
        for predicted in compiled.predicted:
            suspects = [predicted.cause] if predicted.cause else predicted.risks
            yield from _of_findings("Likely at fault", "warning", suspects)
        return
    if actual.retried_after:
        yield Diagnostic(
            "compiler-retried",
            "warning",
            f"{actual.retried_after.cause} Its delegate search then succeeded by leaving "
            f"{counted(actual.dropped_ops, 'more op')} on the CPU, after "
            f"{listed(actual.cut_tensors, 3) or 'the cut'}.",
        )
    for row in (row for model in actual.models for row in model.statuses if not row.is_mapped):
        message = f"The compiler left {row.count} {row.op} on the CPU: {row.status}."
        is_news = row.is_refused and not compiled.left_only_the_tail
        yield Diagnostic("left-on-cpu", "warning" if is_news else "note", message)


def _of_retries(retries: Sequence[Retry]) -> Iterator[Diagnostic]:
    """Each builds on the one before it, so all up to the kept one are in the file."""
    applied = max((number for number, each in enumerate(retries, 1) if each.kept), default=0)
    for number, each in enumerate(retries, 1):
        if number > applied:
            text = f"Moving the cut ahead of {each.where} gave no better file. {each.result}"
            yield Diagnostic("cut-not-moved", "warning", text)
            continue
        text = f"{each.cause} So the cut was moved ahead of {each.where}."
        if each.kept:
            text += " This file was checked and compiled again, and the report is about it."
        yield Diagnostic("cut-moved", "warning", text)


def _of_the_cache(prediction: Prediction, remedies: Remedies) -> Iterator[Diagnostic]:
    memory = prediction.memory
    if not memory or memory.fit == "yes" or not prediction.mapped_ops:
        return
    text = f"It needs {size(memory.needed_bytes)} of a cache of {capacity(memory.capacity_bytes)}"
    if memory.fit == "borderline":
        text += ", so it may not fit."
    else:
        text += f", and streams {size(memory.streamed_bytes)} on every run."
    yield Diagnostic("cache-overflow", "warning", text, remedies.for_overflow(memory))


def _details(prediction: Prediction) -> Iterator[Diagnostic]:
    if uncertain := [op for op in prediction.ops if not op.certain]:
        first = uncertain[0]
        text = (
            f"The placement of {counted(len(uncertain), 'op')} is uncertain, from {first.op} in "
            f"{first.layer!r} on."
        )
        told = {each.index for each in (*prediction.culprits, *prediction.risks)}
        if first.reason and first.index not in told:
            text += f" {first.reason}"
        yield Diagnostic("uncertain-placement", "note", text)
    if (
        prediction.quantization in ("partial", "float-edge")
        and not prediction.compiled
        and not (prediction.tail and prediction.maps)
    ):
        text = f"These tensors are float: {listed(prediction.float_tensors, 3)}."
        yield Diagnostic("float-tensors", "note", text)
    if islands := prediction.with_multiple_subgraphs:
        outcome = f"{counted(islands.mapped_ops, 'op')} in {islands.subgraphs} subgraphs"
        time = _time(", for a predicted", islands.latency_ms, prediction.device)
        text = f"The compiler's -a flag would map {outcome}{time}."
        yield Diagnostic("multiple-subgraphs", "note", text)


def _time(lead: str, latencies: dict[str, Latency], target: Target) -> str:
    if (link := target.default_link) is None:
        return ""
    return f"{lead} {latencies[link].estimate:.1f} ms on {target.link_labels[link]}"


def _of_slower_links(before: Prediction, after: Prediction) -> Iterator[Diagnostic]:
    if before.maps or not 0 < before.mapped_ops < after.mapped_ops:
        return
    target = after.device
    if slower := [
        target.link_labels[link]
        for link, old in before.latency_ms.items()
        if after.latency_ms[link].estimate > NOTICEABLY_SLOWER * old.estimate
    ]:
        yield Diagnostic(
            "slower-link",
            "note",  # the table of a rewrite shows it
            f"On {listed(slower, 3)} it is predicted to be slower than before: moving this much "
            f"work to the {target.label} costs more on the link than it saves on the CPU.",
        )


def _of_findings(
    heading: str,
    severity: Severity,
    findings: Sequence[Finding],
    remedies: Remedies | None = None,
    name_the_tensor: bool = False,
) -> Iterator[Diagnostic]:
    """One for each rule and remedy, with the rule's name as its code."""
    kinds: dict[tuple[str, Remedy | None], list[Finding]] = defaultdict(list)
    for finding in findings:
        kinds[finding.rule, remedies.for_finding(finding) if remedies else None].append(finding)
    for (rule, remedy), group in list(kinds.items())[:_MOST_KINDS]:
        text = f"{heading}: {_described(group, name_the_tensor)}"
        if remedies and (reason := remedies.why_not_fixed(group[0])):
            text += f" {group[0].fix} left it: {reason.removesuffix('.')}."
        yield Diagnostic(rule, severity, text, remedy)
    if len(kinds) > _MOST_KINDS:
        text = f"{heading}: {len(kinds) - _MOST_KINDS} more kinds, which the JSON lists."
        yield Diagnostic("more-findings", severity, text)


def _described(group: list[Finding], name_the_tensor: bool) -> str:
    first, *rest = group
    text = f"{first.op} in {first.layer!r}"
    if ops := list(dict.fromkeys(each.op for each in rest)):
        text += f" and {len(rest)} {'like it' if ops == [first.op] else f'more ({listed(ops, 3)})'}"
    if name_the_tensor:
        text += f", at the tensor {first.tensor!r}"
    text += f". {first.reason}"
    if behind := sum(each.stranded for each in group):
        text += f" {counted(behind, 'op')} behind it would fall back to the CPU too."
    return text
