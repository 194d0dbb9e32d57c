"""The stages from a float model to a written file, its verdict and its prediction."""

from __future__ import annotations

from dataclasses import replace

from edgeopt.analysis import prediction
from edgeopt.analysis.partition import Partition
from edgeopt.analysis.partition import partition as guessed_partition
from edgeopt.diagnostic import Diagnostic
from edgeopt.evaluation.fidelity import Fidelity
from edgeopt.evaluation.verdict import Judgement
from edgeopt.formats.tflite.metadata import with_updated_metadata
from edgeopt.formats.tflite.writer import write_tflite
from edgeopt.passes.base import Context
from edgeopt.passes.learned_ranges import clipped
from edgeopt.passes.lower import lower_with_log, runnable
from edgeopt.passes.manager import run_passes
from edgeopt.passes.quantize.plan import Scheme
from edgeopt.passes.quantize.ruin import measured_partition
from edgeopt.pipeline import frigate
from edgeopt.pipeline.quantizing import MethodFallback
from edgeopt.pipeline.state import State
from edgeopt.report.records import WITHHELD, Calibration, TensorSpec


def apply_exact_passes(state: State) -> State:
    """And close ones that the target would not run by itself."""
    own = {each.name for each in state.passes if each.error} & set(state.target.lowering)
    exact = [each for each in state.passes if not each.lossy and each.name not in own]
    result = run_passes(state.rewritten, exact, Context(state.target))
    return replace(state, rewritten=result.graph).logging(result)


def lower(state: State) -> State:
    graph, samples = state.rewritten, state.samples
    data = samples.splits.calibration if samples else None
    if samples and data and not graph.is_quantized:
        graph, data = samples.choice.folding.graph(graph), samples.choice.folding.prepared(data)
    result = lower_with_log(graph, state.target, data=data or None)
    return replace(state, final=result.graph).logging(result)


def partition(state: State) -> State:
    graph, samples, options = state.final, state.samples, state.options
    if graph.is_quantized:
        return state
    if frigate.decodes_bytes(state):
        return replace(state, cut=Partition())
    if not samples:
        return replace(state, cut=guessed_partition(graph, state.target, options.link))
    data = samples.choice.folding.prepared(samples.splits.calibration)
    cut = measured_partition(graph, _scheme(state), options.link, data, options.budget)
    return replace(state, cut=cut)


def quantize(state: State) -> State:
    """It writes and verifies each method's file as well, to know whether to try the next."""
    samples, options = state.samples, state.options
    if not samples or not state.check or not state.cut:
        return state
    folding = samples.choice.folding
    folded = folding.graph(state.original)
    original = state.reference if folded is state.original else runnable(clipped(folded))
    methods = MethodFallback(
        state.final, state.cut, _scheme(state), original, folding, state.check, options
    )
    best, record = methods.run(samples.splits)
    splits = best.splits
    state = replace(
        state,
        samples=replace(samples, splits=splits),
        config=best.config,
        final=best.graph,
        tflite=best.content,
    )
    used = Calibration(
        len(splits.calibration), options.is_synthetic, splits.mix, bool(splits.turns)
    )
    state = _judged(state.reporting(quantization=record, calibration=used), best.fidelity)
    if methods.files_checked > 1 and state.report.verdict not in WITHHELD:
        return state.reporting(picked(f"{methods.files_checked} files"))
    return state


def write(state: State) -> State:
    if state.tflite:
        return state
    if state.check:
        return replace(state, tflite=state.check.usage(state.final).written(clipped(state.final)))
    graph = with_updated_metadata(clipped(state.final), takes_pixels=False)
    return replace(state, tflite=write_tflite(graph))


def verify(state: State) -> State:
    samples, check, options = state.samples, state.check, state.options
    if options.architecture_only:
        return state.reporting(reason="The weights were not recovered: train the model before use.")
    if not samples or not check:
        return state.reporting(reason="No data was given, so nothing was measured.")
    if not state.config:
        return _judged(state, check.of(state.final, state.tflite))
    if (state.lossy_passes or options.optimize) and state.report.verdict not in WITHHELD:
        # These samples cannot pass a file, but they may hold a rare class that the others lack.
        found = check.on(samples.splits.validation).of(state.final, state.tflite)
        if found.verdict == "missed":
            why = f"It held in the final check, but not on the validation samples. {found.reason}"
            return state.reporting(verdict="missed", reason=why)
    return state


def verify_again(state: State) -> State:
    """Of a file with a checked one's body. A second look can lower a verdict, never raise it."""
    first, check = state.report, state.check or state.new_check()
    state = replace(state, check=check)
    state = verify(_judged(state, check.of(state.final, state.tflite)) if state.config else state)
    if (first.verdict, state.report.verdict) == ("inconclusive", "passed") and first.accuracy:
        assert state.report.accuracy
        held = Judgement(first.accuracy.verdict, first.reason)
        return _judged(state, state.report.accuracy.judged(held))
    return state


def predict(state: State) -> State:
    final, form = state.final, "int8" if state.final.is_quantized or state.config else "float"
    return state.reporting(
        form="architecture" if state.options.architecture_only else form,
        after=prediction.predict(final, state.target, state.cut),
        inputs=list(map(TensorSpec.of, final.inputs)),
        outputs=list(map(TensorSpec.of, final.outputs)),
    )


def _scheme(state: State) -> Scheme:
    assert state.samples and state.check
    scheme = Scheme(state.target, state.samples.choice.folding.scales, state.check.score_logits)
    return frigate.with_its_outputs(scheme) if frigate.decodes_bytes(state) else scheme


def picked(among: str) -> Diagnostic:
    return Diagnostic(
        "picked-by-the-check",
        "warning",
        f"The final check saw {among}, and passed the last of them. Being picked flatters its "
        "figure: confirm it on fresh samples with `edgeopt eval`.",
    )


def _judged(state: State, found: Fidelity) -> State:
    assert state.samples
    # Synthetic images cannot pass a model, but one that fails even on them is not handed over.
    if state.samples.are_made_up and found.verdict != "missed":
        return state.reporting(
            reason="Calibrated on synthetic images: real data has not checked this model. "
            "Give some as --eval-data before you rely on it."
        )
    held_out = state.samples.splits.held_out
    return state.reporting(
        accuracy=found, held_out=held_out, verdict=found.verdict, reason=found.reason
    )
