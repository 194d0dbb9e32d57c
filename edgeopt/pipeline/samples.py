"""Opens the data, settles its preprocessing, and divides it."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from edgeopt.data.balance import DEFAULT_BALANCE
from edgeopt.data.dataset import Dataset
from edgeopt.data.layout import Layout
from edgeopt.data.load import open_data
from edgeopt.data.split import Splits, split, undivided
from edgeopt.diagnostic import Diagnostic
from edgeopt.errors import DataError
from edgeopt.evaluation.detection.heads.custom import load_decoder
from edgeopt.evaluation.heads import scored_shapes
from edgeopt.evaluation.tasks import class_amounts, possible_tasks
from edgeopt.evaluation.verdict import FEWEST_SAMPLES
from edgeopt.ir.graph import Graph
from edgeopt.ir.states import own_inputs
from edgeopt.options import Options
from edgeopt.passes.quantize.synthetic import starting_images, synthesize
from edgeopt.pipeline.streams import at_rest, carried_by
from edgeopt.preprocessing.choice import Choice, choose_preprocess
from edgeopt.preprocessing.frames import clips_of
from edgeopt.progress import say
from edgeopt.report.diagnostics import as_warnings

_VALIDATION_SAMPLES, _CALIBRATION_SAMPLES = 300, 200
# Fewer large images show as much: so many pixels, in at least so many. A detector or a segmenter
# answers at every place of an image, where a classifier's last layers see it as one vector.
_FOR_MAPS, _FOR_VECTORS = (64 * 320**2, 48), (200 * 256**2, 100)


@dataclass(frozen=True)
class Samples:
    choice: Choice
    splits: Splits  # as the original takes them
    are_made_up: bool = False  # no real sample is there to check on

    @property
    def checked(self) -> Dataset:
        return self.splits.calibration if self.are_made_up else self.splits.test

    @property
    def are_drawn(self) -> bool:
        """Whether those that are checked are a random draw, and not all that were given."""
        return not (self.are_made_up or self.splits.held_out or self.splits.turns)


def open_for(graph: Graph, source: object, options: Options) -> Dataset:
    data = open_data(
        source,
        [value.shape for value in own_inputs(graph)],
        scored_shapes(graph),
        input_names=[value.name for value in own_inputs(graph)],
        classes=options.labels,
        models_classes=graph.source.classes,
        ignore_label=options.ignore_label,
        readers=[task.read for task in possible_tasks(options.task)],
        clips=clips_of(graph),
    )
    return at_rest(replace(data, task=options.task), graph)


def choose_for(
    canonical: Graph, runnable: Graph, data: Dataset, options: Options, written: Graph | None = None
) -> Choice:
    decode = None if options.decode is None else load_decoder(options.decode)
    choice = choose_preprocess(options.preprocess, canonical, runnable, data, decode, written)
    if choice.head:
        say(f"Head: {choice.head}.")
    say(f"Preprocessing: {choice.option or 'none'}. {choice.reason}")
    return choice


def gather(
    original: Graph, reference: Graph, options: Options, recovers: bool
) -> tuple[Samples, list[Diagnostic]]:
    """`original` is canonical, and `reference` runnable. `recovers` if lossy passes will train."""
    source = starting_images(original, options.seed) if options.is_synthetic else options.data
    data = open_for(original, source, options)
    notes, evaluation, telling = [], None, data
    if _is_same(options.eval_data, options.data):
        notes.append(
            "--eval-data is the same as --data, so it was divided: samples that calibrated "
            "the model cannot judge it."
        )
    elif options.eval_data is not None:
        evaluation = open_for(original, options.eval_data, options).with_classes_of(data)
        notes += evaluation.notes
        has_only_labels = data.kind == "unlabelled" != evaluation.kind
        if has_only_labels and evaluation.stored_as_pixels == data.stored_as_pixels:
            telling = evaluation
    choice = choose_for(original, reference, telling, options)
    if evaluation is not None:
        kind, evaluation = evaluation.kind, carried_by(reference, choice.apply(evaluation))
        if evaluation.kind != kind and choice.detector and choice.detector.numbers:
            raise DataError("The classes of --eval-data are not those of --data. Name them alike.")
    if options.is_synthetic:
        # Noise is no evidence against the scaling that was given.
        if telling is data:
            images = tuple(replace(each, conflict=None) for each in choice.images)
            choice = replace(choice, images=images)
        made_up = synthesize(original, choice.apply(data), options.time_budget)
        splits = undivided(choice.apply(open_for(original, made_up, options)), evaluation)
        return Samples(choice, splits, evaluation is None), _diagnostics(notes, choice)
    if evaluation is None and 0 < (held_out := int(data.held_out.sum())) < FEWEST_SAMPLES:
        data = replace(data, source=replace(data.source, held_out=None))
        notes.append(
            f"The {held_out} held-out samples are too few to judge by, so they joined the rest."
        )
    trains = recovers or options.trains_in_int8
    splits = split(
        carried_by(reference, choice.apply(data)),
        samples=_to_calibrate(reference, data, choice, options),
        balance=DEFAULT_BALANCE if options.balance is None else options.balance,
        seed=options.seed,
        validate=_VALIDATION_SAMPLES if recovers or options.quantize != "minmax" else 0,
        evaluation=evaluation,
        predict=None if original.is_quantized else class_amounts(reference),
        by_turns=not trains,
    )
    return Samples(choice, splits), _diagnostics([*data.notes, *notes], choice)


def _to_calibrate(graph: Graph, data: Dataset, choice: Choice, options: Options) -> int:
    if options.samples is not None:
        return options.samples
    if not (image := next(filter(None, data.layouts), None)):
        return _CALIBRATION_SAMPLES
    gives_maps = all(Layout.of_map(shape[1:], image) for shape in scored_shapes(graph))
    pixels, fewest = _FOR_MAPS if choice.detector or gives_maps else _FOR_VECTORS
    return min(max(pixels // (image.height * image.width), fewest), _CALIBRATION_SAMPLES)


def _diagnostics(notes: Iterable[str], choice: Choice) -> list[Diagnostic]:
    return as_warnings("data", notes) + as_warnings("assumed", choice.assumptions)


def _is_same(one: object, other: object) -> bool:
    if isinstance(one, str | os.PathLike) and isinstance(other, str | os.PathLike):
        return Path(one).resolve() == Path(other).resolve()
    return one is other
