"""The files with which a board runs a model: its script, its check and its labels."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from edgeopt.bundle.board.answers import Boxes, Classes, Masks, Numbers, users_decoder
from edgeopt.bundle.board.check import by_boxes, by_value
from edgeopt.bundle.board.inputs import ImageInput, NumberInput, TensorInput
from edgeopt.bundle.board.model import Bundle, Device
from edgeopt.bundle.labels import labels_file
from edgeopt.bundle.probes import probes
from edgeopt.bundle.script import script
from edgeopt.bundle.tolerance import Differences, stored_check
from edgeopt.bundle.usage import Usage
from edgeopt.data.images import draft_side
from edgeopt.data.layout import IMAGE_CHANNELS
from edgeopt.data.placement import squashed
from edgeopt.data.preprocess import Preprocess
from edgeopt.data.resizing import SAMPLING
from edgeopt.data.source import own_name
from edgeopt.data.steps import Fitting, rounded
from edgeopt.diagnostic import Diagnostic
from edgeopt.evaluation.detection.examples import SHOWN_SCORE
from edgeopt.evaluation.detection.head import Evidence
from edgeopt.evaluation.detection.heads.custom import Custom, FileDecoder
from edgeopt.evaluation.detection.heads.postprocess import PostProcess
from edgeopt.evaluation.tasks.base import Task
from edgeopt.evaluation.tasks.deciding import Deciding
from edgeopt.evaluation.tasks.detection import Detection
from edgeopt.formats.tflite.reader import read_tflite
from edgeopt.ir.graph import Graph
from edgeopt.ir.states import own_inputs, own_outputs
from edgeopt.preprocessing.frames import clips_of
from edgeopt.report import words
from edgeopt.report.records import (
    BOARD_CHECK,
    BOARD_DECODER,
    BOARD_ENDINGS,
    BOARD_LABELS,
    BOARD_SCRIPT,
    Report,
)
from edgeopt.runtime.scales import suits_fast_kernels
from edgeopt.targets.target import Files

_SHOWN_PROBABILITY = 0.01  # of a class that is not the best

_BLIND_CHECK = Diagnostic(
    "blind-check",
    "warning",
    "On made-up inputs, wrong weights change the outputs no more than rounding could, so "
    "--check can miss a fault. On the board, also compare its answers with those of --cpu.",
)
_NO_DECODER = Diagnostic(
    "no-decoder",
    "warning",
    "The board's script gives the outputs, not boxes: a function cannot be copied there. Give "
    'decode="FILE.py:FUNCTION", and that file goes with it.',
)


def board_files(report: Report, content: bytes, usage: Usage) -> tuple[Files, list[Diagnostic]]:
    graph, task, told = read_tflite(content), usage.task, []
    names = {role: report.stem + ending for role, ending in BOARD_ENDINGS.items()}
    files = {BOARD_LABELS: (names[BOARD_LABELS], labels_file(usage.names))} if usage.names else {}
    if isinstance(task, Detection) and isinstance(head := task.head, Custom):
        if isinstance(own := head.decode, FileDecoder):
            files[BOARD_DECODER] = names[BOARD_DECODER], own.source
            decode = partial(users_decoder, file=names[BOARD_DECODER], function=own.name)
            task = replace(task, head=replace(head, decode=decode))
        else:
            task, told = Task(), [_NO_DECODER]
    unread, answers = Numbers(dict(_unread(graph, task))), _answers(task)
    differences, beside_boxes = _differences(graph, task)
    bundle = Bundle(
        file=f"{report.stem}_int8.tflite",
        inputs=[_input(graph, usage, number) for number in range(len(own_inputs(graph)))],
        answers=answers or unread,
        other_outputs=unread if answers and unread.outputs else None,
        device=_device(report),
        fast_kernels=suits_fast_kernels(graph),
        check_file=names[BOARD_CHECK],
        differences=differences,
    )
    samples = probes(graph, report.after.cost.multiply_adds)
    check = stored_check(graph, content, samples, differences, beside_boxes)
    files[BOARD_SCRIPT] = names[BOARD_SCRIPT], script(bundle, report.verdict)
    files[BOARD_CHECK] = names[BOARD_CHECK], check.content
    return files, told if check.is_telling else [*told, _BLIND_CHECK]


def _input(graph: Graph, usage: Usage, number: int) -> Any:
    frames, name = usage.frames, own_name(graph.inputs[number].name)
    layout, shape = frames.layouts[number], frames.spec.inputs[number]
    clip = clips_of(graph).get(number)
    if not layout:
        return NumberInput(name, shape, clip.to_tall if clip else None)
    size, arrange = (layout.height, layout.width), clip.to_tall if clip else layout.reordered
    tensor = TensorInput(name, layout, squashed(size, size), arrange, clip.shape if clip else shape)
    if not (own := usage.images.get(number)):
        return tensor
    feed = rounded if number in frames.as_bytes else _scaling(own).apply
    draft = None if own.resize in SAMPLING else draft_side(*size)
    image = ImageInput(name, Fitting.of(own, layout), feed, draft)
    is_plain = not clip and shape == (*size, layout.channels) and layout.channels in IMAGE_CHANNELS
    if is_plain and frames.stored_as_pixels[number] and usage.is_judged:
        return image
    return replace(tensor, image=image, to_pixels=_scaling(frames.made_by[number] or own).undo)


def _scaling(own: Preprocess) -> Preprocess:
    return Preprocess().scaled_as(own)


def _answers(task: Task) -> Classes | Masks | Boxes | None:
    if isinstance(task, Detection):
        return Boxes(task.head, task.class_names, SHOWN_SCORE)
    if not isinstance(task, Deciding):
        return None
    if task.head.layout:
        return Masks(task.head, task.class_names)
    return Classes(task.head, task.class_names, _SHOWN_PROBABILITY if task.head.exclusive else 0.5)


def _unread(graph: Graph, task: Task) -> Iterator[tuple[int, str]]:
    for number, output in enumerate(own_outputs(graph)):
        is_head = isinstance(task, Deciding) and number == task.head.output
        if task.left[number].all() if isinstance(task, Detection) else not is_head:
            yield number, output.name


def _differences(graph: Graph, task: Task) -> tuple[Differences, list[int] | None]:
    """With the outputs beside boxes that are paired. Of TFLite's own op, the graph tells."""
    if head := next(PostProcess.fitting(Evidence(graph, (), (0, 0))), None):
        others = [n for n in range(len(graph.outputs)) if n not in head.outputs]
        return partial(by_boxes, head=head, others=others), others
    if isinstance(task, Detection) and task.head.overlap == 1:
        others = [n for n, _ in _unread(graph, task)]
        return partial(by_boxes, head=task.head, others=others), others
    return by_value, None


def _device(report: Report) -> Device | None:
    target = report.after.device
    if not target.compiler or not target.delegate:
        return None
    times = report.after.latency_ms.items()
    return Device(
        target.full_name,
        f"{report.stem}_int8{target.compiler.model_ending}",
        dict(target.delegate.libraries),
        ", ".join(f"{words.latency(ms)} over {target.link_labels[link]}" for link, ms in times),
        target.delegate.remedies,
    )
