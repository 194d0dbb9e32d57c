"""The order of the stages, from a model as it was read to the bytes that are written.

delivery.py takes it from there to the folder and the compiler.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from edgeopt.analysis.prediction import predict
from edgeopt.errors import EdgeoptError
from edgeopt.evaluation.branches import split_outputs
from edgeopt.ir.graph import Graph
from edgeopt.ir.shapes import require_static
from edgeopt.options import Options
from edgeopt.passes.catalog import choose_passes
from edgeopt.passes.learned_ranges import clipped
from edgeopt.passes.lower import as_judged, canonicalize_with_log, runnable, skipping
from edgeopt.passes.manager import require_forms
from edgeopt.pipeline import finishing, frigate, handing
from edgeopt.pipeline.closeness import finish_closely
from edgeopt.pipeline.concluding import conclude
from edgeopt.pipeline.explaining import explain, tell_of_layout
from edgeopt.pipeline.lossy import apply_lossy_passes, optimize
from edgeopt.pipeline.pictures import draw_boxes, map_saliency
from edgeopt.pipeline.samples import gather
from edgeopt.pipeline.state import Stage, State, through
from edgeopt.preprocessing.axes import channels_first_images, channels_last
from edgeopt.report.diagnostics import as_warnings
from edgeopt.report.records import Report
from edgeopt.targets.catalog import get_target


def run(model: Graph, options: Options) -> State:
    return through(STAGES, _canonical(model, options))


def _canonical(model: Graph, options: Options) -> State:
    target = skipping(get_target(options.target), options.skipped)
    passes = choose_passes(options.passes)
    require_static(model)
    turned = channels_last(model)
    log = canonicalize_with_log(turned)
    original = split_outputs(log.graph) if options.split_outputs else log.graph
    # Repairs to a quantized file are measured too, so it is judged as it stands.
    as_it_stands = original.is_quantized and not options.split_outputs
    reference = turned if as_it_stands else runnable(clipped(original))
    before = predict(as_judged(model) if model.is_from_tflite else runnable(original), target)
    report = Report(model=model.source.name, target=target.name, before=before, after=before)
    state = State(options, target, passes, report, original, reference, original, original, log)
    state = replace(state, turned=channels_first_images(model))
    return state.reporting(*as_warnings("reading", model.source.notes), *log.notes)


def refuse_what_cannot_work(state: State) -> State:
    options, is_quantized = state.options, state.original.is_quantized
    require_forms(state.original, state.passes)
    lossy = [each.name for each in state.lossy_passes]
    if options.optimize:
        if is_quantized:
            raise EdgeoptError(
                "--optimize latency needs the float model, and this one is quantized."
            )
        if "cluster" in lossy:
            raise EdgeoptError(
                "--optimize latency would undo cluster. Optimize first, with --keras, and cluster "
                "the Keras model that it writes."
            )
        lossy.append("--optimize latency")
    if options.architecture_only and (options.optimize or is_quantized):
        raise EdgeoptError("--architecture-only needs a float model and --passes alone.")
    has_data = options.data is not None and not options.is_synthetic
    if lossy and not has_data and not options.architecture_only:
        raise EdgeoptError(
            f"{lossy[0]} changes what the model computes, and ruins it unless it is recovered "
            "on real data. Give --data (labels are not needed), or ask for "
            "--architecture-only to get a Keras model to train yourself."
        )
    if options.eval_data is not None and options.data is None:
        raise EdgeoptError("--eval-data only judges the result. Give --data to calibrate on.")
    return state


def gather_samples(state: State) -> State:
    options = state.options
    if options.data is None or options.architecture_only:
        return state
    recovers = bool(state.lossy_passes or options.optimize)
    samples, told = gather(state.original, state.reference, options, recovers)
    state = replace(state, samples=samples)
    return replace(state, check=state.new_check()).reporting(*told)


def finish(state: State) -> State:
    """The optimizer may take one checkpoint after another through the last stages."""
    last_stages = partial(through, LAST_STAGES)
    return (optimize if state.options.optimize else finish_closely)(state, last_stages)


STAGES: list[Stage] = [
    refuse_what_cannot_work,
    frigate.take_its_form,
    gather_samples,
    frigate.name_classes,
    apply_lossy_passes,
    finish,
    tell_of_layout,
    conclude,
    map_saliency,
    draw_boxes,
]
LAST_STAGES: list[Stage] = [
    finishing.apply_exact_passes,
    finishing.lower,
    finishing.partition,
    finishing.quantize,
    frigate.require_readable,
    finishing.write,
    finishing.verify,
    explain,
    finishing.predict,
    handing.predict,
]
