"""Says how the file is to be fed, what calibration lacked, and where a loss comes from."""

from __future__ import annotations

from collections.abc import Iterator

from edgeopt.analysis.partition import Partition
from edgeopt.data.split import Splits
from edgeopt.diagnostic import Diagnostic, Severity
from edgeopt.evaluation.fidelity import Fidelity
from edgeopt.passes.quantize.sensitivity import sensitivity
from edgeopt.passes.quantize.tuned import QuantConfig
from edgeopt.pipeline.state import State
from edgeopt.preprocessing.frames import about_frames
from edgeopt.report.records import Preprocessing
from edgeopt.text import listed

# How many layers the sensitivity analysis measures, on how many samples. Each pair is a run, and
# more samples than these hardly change which layers come first.
_BRIEF, _THOROUGH = (8, 2), (40, 4)


def explain(state: State) -> State:
    if not state.samples:
        return state
    choice, splits, config = state.samples.choice, state.samples.splits, state.config
    is_folded = bool(config and choice.folding.in_graph)
    steps = [] if state.options.for_ else choice.host_steps(state.final, is_folded)
    state = state.reporting(
        preprocessing=Preprocessing(
            choice.option, choice.reason, is_folded, steps, head=choice.head
        )
    )
    if not config or not state.cut:
        return state
    report, told = state.report, [Diagnostic("few-samples", "note", each) for each in splits.notes]
    told += [*_beyond_pixels(config), *_about_the_host(config, state.cut)]
    if report.accuracy:
        told += _unseen_classes(report.accuracy, splits)
    layers, count = _THOROUGH if report.verdict == "missed" else _BRIEF
    samples = choice.folding.prepared(splits.calibration[:count])
    found, reason = sensitivity(config, list(samples), layers), report.reason
    if report.verdict == "missed" and found:
        worst = (f"{each.layer} ({each.share:.0%})" for each in found[:3])
        reason += f" Rounding costs most in {', '.join(worst)}."
    return state.reporting(*told, sensitivity=found, reason=reason)


def tell_of_layout(state: State) -> State:
    """Loudly, unless the data has shown that the input is an image."""
    images = state.samples.choice.images if state.samples else ()
    pictured = {each.number for each in images if each.preprocess}
    for number in state.turned:
        value = state.final.inputs[number]
        _, height, width, channels = value.shape
        message = (
            f"The file takes {value.name!r} as an image with its channels last, "
            f"{height}x{width}x{channels}. The original took {channels}x{height}x{width}."
        )
        severity: Severity = "note" if number in pictured else "warning"
        state = state.reporting(Diagnostic("channels-last", severity, message))
    return state.reporting(*about_frames(state.final))


def _beyond_pixels(config: QuantConfig) -> Iterator[Diagnostic]:
    """Float arrays can pass for pixels, though a few go further: the brightest lesions, say."""
    for name, scale in config.plan.scheme.pixels.items():
        low, high = (x / scale.scale[0] + scale.zero_point[0] for x in config.seen[name].range())
        if low < -1 or high > 256:
            yield Diagnostic(
                "beyond-pixels",
                "warning",
                f"As pixels, the calibration samples of input {name!r} run from {low:.0f} to "
                f"{high:.0f}, and the file clips them to 0..255, as it did in the check. To keep "
                "them, give their whole range as --preprocess LOW..HIGH.",
            )


def _about_the_host(config: QuantConfig, cut: Partition) -> Iterator[Diagnostic]:
    """Of the outputs that quantization, and not the cut, left in float."""
    by_the_cut = {value.name for node in cut.floats for value in node.outputs}
    for value in config.tail.outputs if config.tail else ():
        if value.name not in by_the_cut and value.name not in config.graph.values:
            yield Diagnostic(
                "float-output",
                "warning",
                f"One uint8 scale cannot resolve output {value.name!r}, so each unit has a scale "
                "of its own, and the host finishes it. The file gives it as float32.",
            )


def _unseen_classes(found: Fidelity, splits: Splits) -> Iterator[Diagnostic]:
    mix, unchecked = splits.mix, found.unseen_classes
    uncalibrated = [name for name, share in zip(mix.classes, mix.after) if not share]
    if not set(unchecked) <= set(mix.classes):  # the labels are not the model's classes
        uncalibrated = unchecked
    if names := uncalibrated or unchecked:
        who = "Calibration never saw" if uncalibrated else "No sample of the check gets"
        which = f"the class{'es' if names[1:] else ''} {listed(map(repr, names), 8)}"
        yield Diagnostic("unseen-class", "warning", f"{who} {which}.")
