"""What is wrong with a model and what to do next, in sentences that every view shares."""

from __future__ import annotations

import shlex
from collections import defaultdict
from dataclasses import dataclass
from typing import Literal

from edgeopt.evaluation.verdict import ENOUGH_SAMPLES, FEWEST_SAMPLES
from edgeopt.report.document import Json
from edgeopt.report.records import WITHHELD
from edgeopt.report.words import DEVICES, LINKS, SEEN_IN_TRAINING, capacity, counted, size, some

Tone = Literal["good", "doubt", "bad"]

_VERDICTS = {
    "passed": "check passed",
    "missed": "budget missed",
    "unverified": "not verified",
    "inconclusive": "check inconclusive",
    "unchecked": "not checked",
}
_NOTICEABLY = 1.1
_IN_FLOAT = ("float", "weight-only")
_MOST_KINDS = 6  # of findings; the JSON has them all
_ZEROS_SAVE_NOTHING = (
    "Zeroed and clustered weights shrink only the gzipped file. They save neither cache nor time "
    "on the device."
)


@dataclass(frozen=True)
class Status:
    tone: Tone
    word: str
    sentence: str


@dataclass(frozen=True)
class Step:
    text: str
    command: str | None = None


NOT_COMPILED = Status("bad", "Not compiled", "The compiler failed.")


def mapping_status(prediction: Json) -> Status:
    device, memory = DEVICES[prediction["target"]], prediction["memory"]
    if device == "CPU":
        return Status("good", "Runs on the CPU", "This target has no rules to break.")
    if prediction["rejected"]:
        return Status("bad", "Rejected", "The compiler is predicted to refuse the whole file.")
    is_read = prediction["compiled"] or (memory and memory["source"] != "predicted")
    if not prediction["maps"]:
        left = counted(len(prediction["ops"]) - prediction["mapped_ops"], "op")
        said = (
            "The compiler left" if prediction["compiled"] else "The compiler is predicted to leave"
        )
        return Status("bad", "Does not map whole", f"{said} {left} on the CPU.")
    if prediction["may_fail"]:
        return Status("doubt", "May not compile", "The compiler has failed on ops like its own.")
    basis = "From the compiler's own figures." if is_read else "Predicted, not yet compiled."
    if memory is None:
        return Status("good", "Maps whole", basis)
    if memory["fit"] == "yes":
        return Status("good", "Maps whole and fits the cache", basis)
    if memory["fit"] == "no":
        return Status("bad", "Maps whole, but overflows the cache", basis)
    return Status("doubt", "Maps whole, and may not fit the cache", basis)


def rewrite_status(report: Json) -> Status:
    """The compiler has the last word, where it ran."""
    actual, predicted = (report["compilation"] or {}).get("actual"), mapping_status(report["after"])
    if actual and not actual["ok"]:
        return NOT_COMPILED
    if left := actual and sum(model["cpu_ops"] for model in actual["models"]):
        return Status(
            "bad", "Does not map whole", f"The compiler left {counted(left, 'op')} on the CPU."
        )
    if report["form"] != "int8" and predicted.tone == "good" and report["target"] != "cpu":
        return Status(
            "doubt", "Not quantized yet", f"In int8, as predicted: {predicted.word.lower()}."
        )
    return predicted


def accuracy_status(report: Json) -> Status:
    tones: dict[str, Tone] = {"passed": "good", "unverified": "bad", "missed": "bad"}
    verdict, reason = report["verdict"], report["reason"]
    if report["accuracy"] and not report.get("held_out", True):
        reason += f" The samples are {SEEN_IN_TRAINING}."
    return Status(tones.get(verdict, "doubt"), f"Accuracy {_VERDICTS[verdict]}", reason)


def problems(prediction: Json, optimized: bool = False) -> list[str]:
    """What keeps it from mapping whole and fitting the cache."""
    if prediction["quantization"] == "weight-only" and prediction["target"] != "cpu":
        found = ["Only its weights are compressed: it computes in float, which the device cannot."]
    elif prediction["rejected"]:
        found = _by_rule("Refused", prediction["rejections"])
    else:
        blocker = prediction["blocker"]
        others = [
            f for f in prediction["culprits"] if not blocker or f["index"] != blocker["index"]
        ]
        found = [_finding("First blocker", [blocker])] if blocker else []
        found += _by_rule("Also on the CPU" if blocker else "On the CPU", others)
    if prediction["mapped_ops"] and (overflow := _overflow(prediction)):
        cure = (
            "Raise --max-drop" if optimized else "Rewrite the float model with --optimize latency"
        )
        segments = prediction["memory"]["segments"]
        pipeline = f", or split it over {segments} TPUs" * (segments > 1)
        found.append(f"{overflow} {cure} to shrink it{pipeline}.")
    return found


def remarks(prediction: Json) -> list[str]:
    """What is worth knowing besides."""
    found = _by_rule("Risk", prediction["risks"])
    if not prediction["rejected"]:
        found += _by_rule("May be refused", prediction["rejections"])
    if doubts := [op for op in prediction["ops"] if not op["certain"]]:
        first = doubts[0]
        told = [*prediction["culprits"], *prediction["risks"]]
        is_told = any(first["index"] == each["index"] for each in told)
        reason = "" if is_told else first["reason"] or ""
        found.append(
            f"The placement of {counted(len(doubts), 'op')} is uncertain, from {first['op']} in "
            f"{first['layer']!r} on. {reason}".strip()
        )
    if prediction["quantization"] in ("partial", "float-edge") and not prediction["compiled"]:
        found.append(f"These tensors are float: {some(prediction['float_tensors'])}.")
    if islands := prediction["with_multiple_subgraphs"]:
        found.append(
            f"The compiler's -a flag would map {counted(islands['mapped_ops'], 'op')} in "
            f"{islands['subgraphs']} subgraphs, for a predicted "
            f"{islands['latency_ms']['usb3']['estimate']:.1f} ms on USB 3."
        )
    return [*found, *prediction["notes"]]


def analysis_notes(analysis: Json) -> list[str]:
    notes = [*problems(analysis), *remarks(analysis)]
    if outlook := analysis["once_rewritten"]:
        count = f"{outlook['mapped_ops']} of {len(outlook['ops'])} ops"
        text = f"After the exact passes, which lose nothing, {count} are predicted to map"
        if outlook["memory"] and outlook["mapped_ops"]:
            text += f", in {size(outlook['memory']['needed_bytes'])} of cache"
            text += f" and {outlook['latency_ms']['usb3']['estimate']:.1f} ms on USB 3"
        notes.append(f"{text}.")
    return notes


def rewrite_notes(report: Json) -> list[str]:
    accuracy, host_steps = report["accuracy"], (report["preprocessing"] or {}).get("host_steps")
    notes = problems(report["after"], optimized=bool(report["optimization"]))
    notes += [*remarks(report["after"]), *report["notes"]]
    notes += accuracy["warnings"] if accuracy else []
    notes += accuracy["doubts"] if report["verdict"] == "missed" else []
    if accuracy and (worst := accuracy["worst_class"]) and worst["drop"] > 3 * accuracy["max_drop"]:
        notes.append(
            f"The class {worst['name']!r} lost the most: from {worst['original']:.1f} to "
            f"{worst['candidate']:.1f}."
        )
    if report["gzip_bytes"] and not any("neither cache" in note for note in report["notes"]):
        notes.append(_ZEROS_SAVE_NOTHING)
    if slower := _slower_links(report["before"], report["after"]):
        notes.append(
            f"On {some(slower)} it is predicted to be slower than before: moving this much work "
            "to the TPU costs more on the link than it saves on the CPU."
        )
    if host_steps:
        notes.append(f"Your program must do this to each frame: {'; '.join(host_steps)}.")
    if moved := report["set_aside"]:
        notes.append(f"Earlier files were kept as {some(list(moved.values()), 4)}.")
    if report["compilation"]:
        notes += compiler_notes(report["compilation"])
    return list(dict.fromkeys(notes))


def compiler_notes(compilation: Json) -> list[str]:
    actual, notes = compilation["actual"], []
    if actual and actual["failure"]:
        notes.append(actual["failure"]["cause"])
        for predicted in compilation["predicted"]:
            suspects = [predicted["cause"]] if predicted["cause"] else predicted["risks"]
            notes += _by_rule("Likely at fault", suspects)
    elif actual:
        if actual["retried_after"]:
            notes.append(
                f"{actual['retried_after']['cause']} Its delegate search then succeeded by leaving "
                f"{counted(actual['dropped_ops'], 'more op')} on the CPU, after "
                f"{some(actual['cut_tensors']) or 'the cut'}."
            )
        notes += [
            f"The compiler left {row['count']} {row['op']} on the CPU: {row['status']}."
            for model in actual["models"]
            for row in model["statuses"]
            if not row["status"].startswith("Mapped")
        ]
    return notes


def after_analysis(analysis: Json, together: bool) -> Step | None:
    path, target = analysis["source"]["path"] or "MODEL", analysis["target"]
    is_float = analysis["quantization"] in _IN_FLOAT
    fixable = any(op["fix"] for op in analysis["ops"])
    if is_float or fixable:
        outlook = analysis["once_rewritten"] or analysis
        lossy = _lossy_fixes(outlook) if is_float else []
        shrink = is_float and bool(outlook["mapped_ops"] and _overflow(outlook))
        command = ["edgeopt", "rewrite", path, *["--target", target] * (target != "edgetpu")]
        command += ["--data", "IMAGES"] * is_float + ["--passes", ",".join(lossy)] * bool(lossy)
        aims = ["apply the fixes"] * fixable + ["shrink it"] * shrink + ["quantize it"] * is_float
        return Step(" and ".join(aims), shlex.join(command + ["--optimize", "latency"] * shrink))
    if analysis["compiled"] or target != "edgetpu":
        return None
    if analysis["rejected"]:
        return Step("start again from the float model, with `edgeopt rewrite`.")
    if together:
        return Step("name it with the others, in this order, in one `edgeopt compile`.")
    return Step("compile it", shlex.join(["edgeopt", "compile", path]))


def after_rewrite(report: Json) -> Step:
    names = {entry["role"]: entry["name"] for entry in report["files"]}
    if report["form"] == "architecture":
        return Step("train the Keras model, and rewrite the trained one with --data.")
    if report["verdict"] in WITHHELD and report["accuracy"]["doubts"]:
        return Step(
            "do not ship this model. Put right what the check found, and run again: it needs "
            f"{FEWEST_SAMPLES} or more distinct samples of every class, scaled as in training."
        )
    if report["verdict"] == "missed":
        return Step(f"do not ship this model. {_ways_to_lose_less(report)}")
    if report["verdict"] == "unverified":
        return Step(
            f"do not ship this model yet. {ENOUGH_SAMPLES} or more labelled samples as --eval-data "
            f"would settle it. {_ways_to_lose_less(report)}"
        )
    came_in_float = report["before"]["quantization"] in _IN_FLOAT
    if came_in_float and (lossy := ",".join(_lossy_fixes(report["after"]))):
        return Step(f"to map more of it, run this again with --data and --passes {lossy}.")
    if report["form"] == "int8" and report["after"]["rejected"]:
        return Step("do not ship this model. Replace the layers that the compiler would refuse.")
    if report["form"] == "float":
        return Step("for int8, run this again with --data and a folder of typical images.")
    if report["compilation"]:
        return after_compiling(report["compilation"])
    if script := names.get("vitis commands"):
        return Step(
            f"Vitis AI does not read TFLite, so run {script} with sh in its container. "
            "Those commands have not been run against Vitis."
        )
    return Step("run the int8 file in LiteRT." if names else "save the result.")


def after_compiling(compilation: Json) -> Step:
    actual = compilation["actual"]
    if actual is None:
        return Step("compile it where edgetpu_compiler is installed", compilation["command"])
    if actual["failure"]:
        return Step(actual["failure"]["next_step"])
    return Step("copy the _edgetpu.tflite file to the Coral device, and measure it there.")


def _slower_links(before: Json, after: Json) -> list[str]:
    if not 0 < before["mapped_ops"] < after["mapped_ops"] or before["maps"]:
        return []
    pairs = ((link, old, after["latency_ms"][link]) for link, old in before["latency_ms"].items())
    return [
        LINKS[link] for link, old, new in pairs if new["estimate"] > _NOTICEABLY * old["estimate"]
    ]


def _ways_to_lose_less(report: Json) -> str:
    tried = {rung["name"] for rung in (report["quantization"] or {}).get("rungs", ())}
    if "--split-outputs" in report["reason"]:
        return "Run again with --split-outputs."
    is_noisy = any(
        each["snr_db"] < each["floor_db"]
        for each in report["accuracy"]["outputs"]
        if None not in (each["snr_db"], each["floor_db"])
    )
    if report["recovery"] or report["optimization"]:
        way = "Give it a longer --time-budget, ask for fewer lossy passes"
    elif not tried:
        way = "Start from the float model"
    elif "qat" not in tried:
        way = f"Run again with --quantize {'auto' if tried == {'minmax'} else 'qat'}"
    else:
        way = "Give it more data or a longer --time-budget"
    return f"{way}, or {'lower --min-snr' if is_noisy else 'raise --max-drop'}."


def _overflow(prediction: Json) -> str | None:
    memory = prediction["memory"]
    if not memory or memory["fit"] == "yes":
        return None
    needed, room = size(memory["needed_bytes"]), capacity(memory["capacity_bytes"])
    facts = f"It needs {needed} of a cache of {room}"
    if memory["fit"] == "borderline":
        return f"{facts}, so it may not fit."
    return f"{facts}, and streams {size(memory['streamed_bytes'])} on every run."


def _lossy_fixes(prediction: Json) -> list[str]:
    """Those that run only when they are asked for."""
    fixes = {f["fix"] for f in (*prediction["culprits"], *prediction["rejections"]) if f["fix"]}
    if not fixes:
        return []
    from edgeopt.passes.exact.catalog import EXACT

    return sorted(fixes.difference(each.name for each in EXACT))


def _by_rule(heading: str, findings: list[Json]) -> list[str]:
    kinds = defaultdict(list)
    for finding in findings:
        kinds[finding["rule"], finding["fix"]].append(finding)
    lines = [_finding(heading, group) for group in list(kinds.values())[:_MOST_KINDS]]
    if len(kinds) > _MOST_KINDS:
        lines.append(f"{heading}: {len(kinds) - _MOST_KINDS} more kinds, which the JSON lists.")
    return lines


def _finding(heading: str, group: list[Json]) -> str:
    first = group[0]
    others = list(dict.fromkeys(finding["op"] for finding in group[1:]))
    kinds = "like it" if others == [first["op"]] else f"more ({some(others)})"
    alike = f" and {len(group) - 1} {kinds}" * bool(others)
    tensor = f", at the tensor {first['tensor']!r}" * (heading == "Risk")
    text = f"{heading}: {first['op']} in {first['layer']!r}{alike}{tensor}. {first['reason']}"
    if stranded := sum(finding["stranded"] for finding in group):
        text += f" {counted(stranded, 'op')} behind it {'is' if stranded == 1 else 'are'} stranded."
    return (
        f"{text} Fix: {first['fix']}."
        if first["fix"]
        else f"{text} {first['advice'] or ''}".strip()
    )
