"""The order of the stages, from a model as it was read to the bytes that are written.

canonical float -> lossy passes and recovery -> lower -> quantize -> write -> verify -> predict
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from edgeopt.analysis.prediction import predict
from edgeopt.data.source import listed
from edgeopt.data.split import Splits
from edgeopt.errors import EdgeoptError
from edgeopt.evaluation.branches import branches, split_outputs
from edgeopt.evaluation.fidelity import Fidelity
from edgeopt.formats.tflite.metadata import with_updated_metadata
from edgeopt.formats.tflite.writer import write_tflite
from edgeopt.ir.graph import Graph
from edgeopt.ir.shapes import require_static
from edgeopt.options import Options
from edgeopt.passes.base import Context
from edgeopt.passes.catalog import choose_passes
from edgeopt.passes.learned_ranges import clipped
from edgeopt.passes.lower import (
    as_judged,
    canonicalize_with_log,
    lower_with_log,
    runnable,
)
from edgeopt.passes.manager import PassResult, run_passes
from edgeopt.passes.quantize.sensitivity import sensitivity
from edgeopt.passes.quantize.tuned import QuantConfig
from edgeopt.pipeline.checking import Check
from edgeopt.pipeline.climbing import Climber, Quantized
from edgeopt.pipeline.samples import Samples, gather
from edgeopt.preprocessing.folding import Folding
from edgeopt.report.records import WITHHELD, Calibration, Outcome, Preprocessing, Report, TensorSpec
from edgeopt.targets.catalog import get_target

# How many layers the sensitivity analysis measures, on how many samples.
_BRIEF, _THOROUGH = (8, 2), (40, 16)


def run(model: Graph, options: Options) -> Outcome:
    return _Rewrite(model, options).run()


class _Rewrite:
    def __init__(self, model: Graph, options: Options) -> None:
        self.options, self.target = options, get_target(options.target)
        self.passes = choose_passes(options.passes)
        require_static(model)
        canonical = canonicalize_with_log(model)
        self.original = split_outputs(canonical.graph) if options.split_outputs else canonical.graph
        # Repairs to a quantized file are measured too, so it is judged as it stands.
        as_it_stands = self.original.is_quantized and not options.split_outputs
        self.reference = model if as_it_stands else runnable(clipped(self.original))
        before = predict(
            as_judged(model) if model.is_from_tflite else runnable(self.original), self.target
        )
        self.report = Report(
            model=model.source.name, target=self.target.name, before=before, after=before
        )
        self.report.notes += model.source.notes
        self._log(canonical)
        self.samples: Samples | None = None

    def run(self) -> Outcome:
        self._refuse_what_cannot_work()
        options, lossy = self.options, [each for each in self.passes if each.lossy]
        recovers = bool(lossy or options.optimize)
        if options.data is not None and not options.architecture_only:
            self.samples = gather(self.original, self.reference, options, recovers)
            self.report.notes += self.samples.notes
        if not recovers:
            return self._finish(self.original, self.report, options)
        from edgeopt.pipeline.lossy import with_lossy_passes

        parts = self.samples.parts if self.samples else None
        return with_lossy_passes(self.original, lossy, parts, options, self.report, self._finish)

    def _finish(self, graph: Graph, report: Report, options: Options) -> Outcome:
        self.options, samples = options, self.samples
        self.report = report = replace(report, passes=[*report.passes], notes=[*report.notes])
        rewritten = self._apply_exact(graph)
        parts = parts_in_file = samples.parts if samples else None
        if samples and not rewritten.is_quantized:
            result, parts_in_file = self._quantize(rewritten, samples)
            final, content, parts = result.graph, result.content, result.parts
        else:
            final = self._lower(rewritten)
            content = write_tflite(with_updated_metadata(clipped(final), takes_pixels=False))
            if samples:
                self._tell_preprocessing(samples, None, final)
                self._judge(self._check(samples).of(final, content), samples.parts)
            elif options.architecture_only:
                report.reason = "The weights were not recovered: train the model before use."
            else:
                report.reason = "No data was given, so nothing was measured."
        if options.architecture_only:
            report.form = "architecture"
        elif final.is_quantized or report.quantization:
            report.form = "int8"
        report.after = predict(final, self.target)
        report.inputs = [TensorSpec.of(value) for value in final.inputs]
        report.outputs = [TensorSpec.of(value) for value in final.outputs]
        return Outcome(report, content, self.original, rewritten, parts, parts_in_file)

    def _refuse_what_cannot_work(self) -> None:
        options = self.options
        lossy = [each.name for each in self.passes if each.lossy]
        lossy += ["--optimize latency"] * bool(options.optimize)
        if lossy and self.original.is_quantized:
            raise EdgeoptError(f"{lossy[0]} needs the float model, and this one is quantized.")
        if options.architecture_only and (options.optimize or self.original.is_quantized):
            raise EdgeoptError("--architecture-only needs a float model and --passes alone.")
        if options.optimize and "cluster" in lossy:
            raise EdgeoptError(
                "--optimize latency would undo cluster. Optimize first, with --keras, and cluster "
                "the Keras model that it writes."
            )
        has_data = options.data is not None and not options.is_synthetic
        if lossy and not has_data and not options.architecture_only:
            raise EdgeoptError(
                f"{lossy[0]} changes what the model computes, and ruins it unless it is recovered "
                "on real data. Give --data (labels are not needed), or ask for "
                "--architecture-only to get a Keras model to train yourself."
            )
        if options.eval_data is not None and options.data is None:
            raise EdgeoptError("--eval-data only judges the result. Give --data to calibrate on.")

    def _apply_exact(self, graph: Graph) -> Graph:
        exact = [each for each in self.passes if not each.lossy]
        return self._log(run_passes(graph, exact, Context(self.target)))

    def _lower(self, graph: Graph) -> Graph:
        return self._log(lower_with_log(graph, self.target))

    def _check(self, samples: Samples) -> Check:
        parts = samples.parts
        data = parts.calibration if self._is_made_up(parts) else parts.test
        return Check(self.reference, data, samples.choice, self.options)

    def _is_made_up(self, parts: Splits) -> bool:
        return self.options.is_synthetic and not parts.held_out

    def _quantize(self, graph: Graph, samples: Samples) -> tuple[Quantized, Splits]:
        """Also gives the data as the int8 file takes it."""
        report, options, folding = self.report, self.options, Folding(samples.choice)
        is_changed = folding.graph(self.original) is not self.original
        original = runnable(clipped(folding.graph(self.original))) if is_changed else self.reference
        lowered = self._lower(folding.graph(graph))
        climber = Climber(lowered, original, folding, self._check(samples), options)
        result, report.quantization = climber.climb(samples.parts)
        parts, setting = result.parts, result.setting
        report.calibration = Calibration(
            len(parts.calibration), options.is_synthetic, parts.mix, by_turns=bool(parts.turns)
        )
        self._tell_preprocessing(samples, folding, result.graph)
        self._judge(result.fidelity, parts)
        report.notes += [*parts.notes, *_beyond_pixels(setting), *_about_the_host(setting)]
        if report.accuracy:
            report.notes += _unseen_classes(report.accuracy, parts)
        if climber.files_checked > 1 and report.verdict not in WITHHELD:
            report.notes.append(
                f"The final check saw {climber.files_checked} files, and passed the last. Being "
                "picked flatters its figure: confirm it on fresh samples with `edgeopt eval`."
            )
        in_file = parts.with_preprocess(folding.preprocessing(parts.calibration))
        self._explain(setting, in_file)
        return result, in_file

    def _tell_preprocessing(self, samples: Samples, folding: Folding | None, final: Graph) -> None:
        steps = []
        for each in samples.choice.images:
            quant, own = final.inputs[each.number].quant, each.preprocess
            if own and folding:
                own = replace(own, bgr=False)
            told = own.host_steps if own else []
            if quant and not own:
                told = [
                    "prepare it as the float arrays were prepared, divide by "
                    f"{quant.scale[0]:.7g}, add {quant.zero_point[0]} and round to a byte"
                ]
            is_alone = len(samples.choice.images) == 1
            steps += [step if is_alone else f"for {each.name!r}, {step}" for step in told]
        choice, is_folded = samples.choice, bool(folding and folding.in_graph)
        self.report.preprocessing = Preprocessing(choice.option, choice.reason, is_folded, steps)

    def _judge(self, found: Fidelity, parts: Splits) -> None:
        report = self.report
        # Synthetic images cannot pass a model, but one that fails even on them is not handed over.
        if self._is_made_up(parts) and found.verdict != "missed":
            report.reason = (
                "Calibrated on synthetic images: real data has not checked this model. "
                "Give some as --eval-data before you rely on it."
            )
            return
        report.accuracy, report.held_out = found, parts.held_out
        report.verdict, report.reason = found.verdict, found.reason

    def _explain(self, setting: QuantConfig, parts: Splits) -> None:
        """Say where the loss comes from."""
        report = self.report
        missed = report.verdict == "missed"
        joined = {branch.name for branch in branches(self.reference) if branch.is_part}
        outputs = report.accuracy.outputs if report.accuracy else []
        if any(each.name in joined and each.snr_db < (each.floor_db or 0) for each in outputs):
            report.reason += (
                " Parts of one output share its 256 steps, however unlike their ranges: "
                "--split-outputs gives each an output of its own."
            )
        layers, count = _THOROUGH if missed else _BRIEF
        report.sensitivity = sensitivity(setting, list(parts.calibration[:count]), layers)
        if missed and report.sensitivity:
            worst = (f"{each.layer} ({each.share:.0%})" for each in report.sensitivity[:3])
            report.reason += f" Rounding costs most in {', '.join(worst)}."

    def _log(self, rewritten: PassResult) -> Graph:
        for name, layers in rewritten.changes.items():
            self.report.list_pass(name, layers, lossy=False)
        self.report.notes += [each.message for each in rewritten.notes]
        return rewritten.graph


def _beyond_pixels(setting: QuantConfig) -> Iterator[str]:
    """Float arrays can pass for pixels, though a few go further: the brightest lesions, say."""
    for name, scale in setting.plan.scheme.pixels.items():
        low, high = (x / scale.scale[0] + scale.zero_point[0] for x in setting.seen[name].range())
        if low < -1 or high > 256:
            yield (
                f"As pixels, the calibration samples of input {name!r} run from {low:.0f} to "
                f"{high:.0f}, and the file clips them to 0..255. If that matters, give their "
                "whole range as --preprocess LOW..HIGH."
            )


def _about_the_host(setting: QuantConfig) -> Iterator[str]:
    for value in setting.graph.outputs:
        if value.name in setting.plan.scheme.on_host:
            yield (
                f"One uint8 scale cannot resolve output {value.name!r}, so each unit has a scale "
                "of its own, and the host finishes it. The file gives it as float32."
            )


def _unseen_classes(found: Fidelity, parts: Splits) -> Iterator[str]:
    mix, unchecked = parts.mix, found.unseen_classes
    uncalibrated = [name for name, share in zip(mix.classes, mix.after) if not share]
    if not set(unchecked) <= set(mix.classes):  # the labels are not the model's classes
        uncalibrated = unchecked
    if uncalibrated:
        yield f"Calibration never saw {_classes(uncalibrated)}."
    elif unchecked:
        yield f"The original finds {_classes(unchecked)} in none of the samples that were checked."


def _classes(names: list[str]) -> str:
    return f"the class{'es' if names[1:] else ''} {listed(list(map(repr, names)), 8)}"
