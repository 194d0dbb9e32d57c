"""The samples that the page shows, where they are asked for."""

from __future__ import annotations

from dataclasses import replace

from edgeopt.diagnostic import Diagnostic
from edgeopt.evaluation.detection.examples import changed_most
from edgeopt.evaluation.saliency import saliency_maps
from edgeopt.evaluation.tasks import find_task
from edgeopt.evaluation.tasks.detection import Detection
from edgeopt.pipeline.state import State
from edgeopt.runtime.litert import Runner


def map_saliency(state: State) -> State:
    count, samples = state.options.saliency, state.samples
    if count <= 0 or not samples:
        return state
    before = samples.splits.test or samples.splits.calibration
    if not any(before.layouts):
        message = "There are no saliency maps: the input is not an image."
        return state.reporting(Diagnostic("no-saliency", "warning", message))
    after = samples.choice.taken_by(state.final, before)
    maps = saliency_maps(state.reference, before, state.tflite, after, count, state.options.seed)
    return replace(state, saliency=maps)


def draw_boxes(state: State) -> State:
    count, samples = state.options.pictures, state.samples
    if count <= 0 or not samples:
        return state
    before, original = samples.splits.test or samples.splits.calibration, Runner(state.reference)
    if not isinstance(task := find_task(state.reference, original, before), Detection):
        message = "There are no pictures of boxes: the model was not read as a detector."
        return state.reporting(Diagnostic("no-pictures", "warning", message))
    after = samples.choice.taken_by(state.final, before)
    found = changed_most(task, original, before, Runner(state.tflite), after, count)
    return replace(state, examples=found)
