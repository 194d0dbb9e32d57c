"""The order of the stages, from a model as it was read to the bytes that are written.

canonical float -> lossy passes and recovery -> lower -> quantize -> write -> verify -> predict
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from edgeopt.analysis.prediction import predict
from edgeopt.data.balance import DEFAULT_BALANCE
from edgeopt.data.dataset import Dataset
from edgeopt.data.load import open_data
from edgeopt.data.preprocess import Preprocess
from edgeopt.data.split import Parts, split, undivided
from edgeopt.errors import EdgeoptError
from edgeopt.evaluation.branches import branches, split_outputs
from edgeopt.evaluation.fidelity import compare
from edgeopt.evaluation.outputs import class_amounts
from edgeopt.evaluation.recording import record
from edgeopt.formats.tflite.metadata import with_updated_metadata
from edgeopt.formats.tflite.writer import write_tflite
from edgeopt.ir.graph import Graph
from edgeopt.ir.node import Quant
from edgeopt.ir.shapes import require_static
from edgeopt.options import SYNTHETIC, Options
from edgeopt.outcome import Calibration, Outcome, Port, Preprocessing, Report
from edgeopt.passes.base import Context
from edgeopt.passes.catalog import choose_passes
from edgeopt.passes.learned_ranges import clipped
from edgeopt.passes.lower import (
    Rewritten,
    as_judged,
    canonicalize_with_log,
    lower_with_log,
    runnable,
)
from edgeopt.passes.quantize.ladder import Job, quantize
from edgeopt.passes.quantize.plan import Scheme
from edgeopt.passes.quantize.sensitivity import sensitivity
from edgeopt.passes.quantize.synthetic import starting_images, synthesize
from edgeopt.passes.quantize.tuned import Setting
from edgeopt.preprocessing.choice import choose_preprocess
from edgeopt.preprocessing.folding import (
    holds_preprocessing,
    pixel_scale,
    taking_pixels,
    without_casts,
)
from edgeopt.progress import say
from edgeopt.runtime.litert import Runner
from edgeopt.targets.catalog import get_target

_SELECTION_SAMPLES = 300
# How many layers the sensitivity analysis measures, on how many samples.
_BRIEF, _THOROUGH = (8, 2), (40, 16)


def run(model: Graph, options: Options) -> Outcome:
    return _Rewrite(model, options).run()


def open_for(graph: Graph, source: object, options: Options) -> Dataset:
    return open_data(
        source,
        [value.shape for value in graph.inputs],
        [value.shape for value in graph.outputs],
        input_names=[value.name for value in graph.inputs],
        classes=options.labels,
        ignore_label=options.ignore_label,
    )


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
        self.preprocess: Preprocess | None = None

    def run(self) -> Outcome:
        self._refuse_what_cannot_work()
        parts = self._divide_data()
        lossy = [each for each in self.passes if each.lossy]
        finish = partial(self._finish, parts)
        if not lossy and not self.options.optimize:
            return finish(self.original, self.report, self.options)
        from edgeopt.pipeline.lossy import with_lossy_passes

        return with_lossy_passes(self.original, lossy, parts, self.options, self.report, finish)

    def _finish(
        self, parts: Parts | None, graph: Graph, report: Report, options: Options
    ) -> Outcome:
        self.options = options
        self.report = replace(report, passes=[*report.passes], notes=[*report.notes])
        rewritten = self._apply_exact(graph)
        setting, parts_in_file = None, parts
        if self.options.architecture_only:
            final = self._lower(rewritten)
            self.report.form = "architecture"
            self.report.reason = "The weights were not recovered: train the model before use."
        elif rewritten.is_quantized or parts is None:
            final = self._lower(rewritten)
            self.report.form = "int8" if final.is_quantized else "float"
            self.report.reason = "No data was given, so nothing was measured."
        else:
            setting, parts_in_file = self._quantize(rewritten, parts)
            final = setting.quantized()
            self.report.form = "int8"
        takes_pixels = bool(setting and setting.plan.scheme.pixels)
        content = write_tflite(with_updated_metadata(clipped(final), takes_pixels))
        if parts and parts_in_file:
            self._verify(content, parts, parts_in_file)
        if setting and parts_in_file:
            self._explain(setting, parts_in_file)
        self._describe(final)
        return Outcome(self.report, content, self.original, rewritten, parts, parts_in_file)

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
        has_data = options.data is not None and not _is_synthetic(options.data)
        if lossy and not has_data and not options.architecture_only:
            raise EdgeoptError(
                f"{lossy[0]} changes what the model computes, and ruins it unless it is recovered "
                "on real data. Give --data (labels are not needed), or ask for "
                "--architecture-only to get a Keras model to train yourself."
            )
        if options.eval_data is not None and options.data is None:
            raise EdgeoptError("--eval-data only judges the result. Give --data to calibrate on.")

    def _divide_data(self) -> Parts | None:
        options = self.options
        if options.data is None or options.architecture_only:
            return None
        synthetic = _is_synthetic(options.data)
        source = starting_images(self.original, options.seed) if synthetic else options.data
        data = open_for(self.original, source, options)
        choice = choose_preprocess(options.preprocess, self.original, self.reference, data)
        if choice.preprocess and holds_preprocessing(self.original):
            choice = replace(choice, preprocess=replace(choice.preprocess, bgr=False))
        say(f"Preprocessing: {choice.preprocess or 'none'}. {choice.reason}")
        if synthetic:
            images = synthesize(self.original, choice.apply(data), options.time_budget)
            data = open_for(self.original, images, options)
        self.preprocess = preprocess = choice.preprocess
        self.report.preprocessing = Preprocessing(
            str(preprocess) if preprocess else None,
            choice.reason,
            folded=False,
            host_steps=preprocess.host_steps if preprocess else [],
        )
        evaluation = None
        if _is_same(options.eval_data, options.data):
            self.report.notes.append(
                "--eval-data is the same as --data, so it was divided: samples that calibrated "
                "the model cannot judge it."
            )
        elif options.eval_data is not None:
            opened = open_for(self.original, options.eval_data, options)
            evaluation = choice.apply(opened.with_classes_of(data))
        if synthetic:
            return undivided(choice.apply(data), evaluation)
        selects = options.quantize != "minmax" or options.optimize or self.passes
        parts = split(
            choice.apply(data),
            samples=options.samples,
            balance=DEFAULT_BALANCE if options.balance is None else options.balance,
            seed=options.seed,
            select=_SELECTION_SAMPLES if selects else 0,
            evaluation=evaluation,
            predict=class_amounts(self.reference),
        )
        self.report.notes += [*data.notes, *(evaluation.notes if evaluation else ())]
        if not self.original.is_quantized:  # they are about calibration
            self.report.notes += parts.notes
        return parts

    def _apply_exact(self, graph: Graph) -> Graph:
        for each in self.passes:
            if not each.lossy and (changed := each(graph, Context(self.target))) is not graph:
                kept = set(changed.nodes)
                layers = dict.fromkeys(node.layer for node in graph.nodes if node not in kept)
                graph = self._log(Rewritten(changed, {each.name: tuple(layers)}))
        return graph

    def _lower(self, graph: Graph) -> Graph:
        return self._log(lower_with_log(graph, self.target))

    def _quantize(self, graph: Graph, parts: Parts) -> tuple[Setting, Parts]:
        """Also gives the data as the int8 file takes it."""
        options, reference, pixels = self.options, self.reference, {}
        if (preprocess := self.preprocess) and (described := self.report.preprocessing):
            layouts = zip(graph.inputs, parts.calibration.layouts)
            images = {value.name: layout for value, layout in layouts if layout}
            graph = without_casts(graph, images)
            if (scale := pixel_scale(preprocess)) is None:
                graph = taking_pixels(graph, preprocess, images)
                reference = runnable(clipped(taking_pixels(self.original, preprocess, images)))
                plain, scale = replace(preprocess.unscaled, bgr=False), Quant.of(1.0)
                parts = parts.with_preprocess(plain)
                self.report.preprocessing = replace(
                    described, folded=True, host_steps=plain.host_steps
                )
            pixels = dict.fromkeys(images, scale)
        job = Job(
            Scheme(self.target, pixels),
            reference,
            parts,
            options.max_drop,
            options.min_snr,
            options.time_budget,
            options.seed,
            options.metric,
        )
        # Training on made-up images would fit the model to them.
        untrained = options.quantize == "auto" and _is_synthetic(options.data)
        method = "tuned" if untrained else options.quantize
        setting, self.report.quantization = quantize(self._lower(graph), method, job)
        self.report.notes += _beyond_pixels(setting)
        self.report.calibration = Calibration(
            len(parts.calibration), _is_synthetic(options.data), parts.mix
        )
        return setting, parts

    def _verify(self, content: bytes, parts: Parts, parts_in_file: Parts) -> None:
        options, report = self.options, self.report
        # Synthetic images cannot pass a model, but one that fails even on them is not handed over.
        made_up = _is_synthetic(options.data) and not parts.held_out
        before, after = (
            p.calibration if made_up else p.verification for p in (parts, parts_in_file)
        )
        reference = record(self.reference, before, options.metric)
        found = compare(reference, Runner(content), after, options.max_drop, options.min_snr)
        if made_up and found.verdict != "missed":
            report.reason = (
                "Calibrated on synthetic images: real data has not checked this model. "
                "Give some as --eval-data before you rely on it."
            )
            return
        report.accuracy, report.held_out = found, parts.held_out
        report.verdict, report.reason = found.verdict, found.reason

    def _explain(self, setting: Setting, parts: Parts) -> None:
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

    def _describe(self, final: Graph) -> None:
        report = self.report
        report.after = predict(final, self.target)
        report.inputs = [Port.of(value) for value in final.inputs]
        report.outputs = [Port.of(value) for value in final.outputs]

    def _log(self, rewritten: Rewritten) -> Graph:
        for name, layers in rewritten.changes.items():
            self.report.list_pass(name, layers, lossy=False)
        self.report.notes += rewritten.warnings
        return rewritten.graph


def _beyond_pixels(setting: Setting) -> Iterator[str]:
    """Float arrays can pass for pixels, though a few go further: the brightest lesions, say."""
    for name, scale in setting.plan.scheme.pixels.items():
        low, high = (x / scale.scale[0] + scale.zero_point[0] for x in setting.seen[name].range())
        if low < -1 or high > 256:
            yield (
                f"As pixels, the calibration samples of input {name!r} run from {low:.0f} to "
                f"{high:.0f}, and the file clips them to 0..255. If that matters, give their "
                "whole range as --preprocess LOW..HIGH."
            )


def _is_same(one: object, other: object) -> bool:
    if isinstance(one, str | os.PathLike) and isinstance(other, str | os.PathLike):
        return Path(one).resolve() == Path(other).resolve()
    return one is other


def _is_synthetic(data: object) -> bool:
    return isinstance(data, str) and data == SYNTHETIC
