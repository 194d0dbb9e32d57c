"""Settles the preprocessing of each image input, or says that it cannot."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import product

import numpy as np

from edgeopt.data.dataset import Dataset
from edgeopt.data.preprocess import Preprocess
from edgeopt.data.source import Picture, spread
from edgeopt.errors import DataError
from edgeopt.evaluation.detection.head import Decode
from edgeopt.ir.graph import Graph
from edgeopt.options import PreprocessOption
from edgeopt.preprocessing.arrays import FloatImages
from edgeopt.preprocessing.detectors import Detector, DetectorInquiry, may_detect, unrecognised
from edgeopt.preprocessing.evidence import Statistics, preprocess_of_file, presets_for
from edgeopt.preprocessing.folding import Folding, holds_preprocessing
from edgeopt.preprocessing.inquiry import Conclusion, Inquiry
from edgeopt.preprocessing.option import as_text, for_each_input
from edgeopt.preprocessing.race import race
from edgeopt.preprocessing.recorded import recorded_steps, with_steps_of

_PROBED_SAMPLES = 64
_BRIGHT_ENOUGH = 2**14  # of 16 bits; under it, the images may hold fewer
_MOST_COMBINATIONS = 27  # of scalings for several inputs; beyond it they start alike


@dataclass(frozen=True)
class ImageInput:
    name: str
    number: int
    preprocess: Preprocess | None  # None: nothing shows how pixels become this input
    reason: str
    made_by: Preprocess | None = None  # what float arrays have had, if not `preprocess`
    assumption: str | None = None  # what nothing could tell
    conflict: str | None = None  # what speaks against the option that was given


@dataclass(frozen=True)
class Choice:
    images: tuple[ImageInput, ...]
    detector: Detector | None = None
    unused_boxes: str | None = None  # why the data's boxes cannot score the model

    @property
    def option(self) -> str | None:
        return as_text({each.name: each.preprocess for each in self.images})

    @property
    def reason(self) -> str:
        told = self._sentences("reason")
        return " ".join(told) or "The input is not an image: the arrays are taken as they stand."

    @property
    def head(self) -> str | None:
        return str(self.detector.head) if self.detector else None

    @property
    def assumptions(self) -> list[str]:
        notes = self.detector.notes if self.detector else filter(None, [self.unused_boxes])
        return [*self._sentences("assumption"), *notes]

    @property
    def conflicts(self) -> list[str]:
        return self._sentences("conflict")

    def apply(self, data: Dataset) -> Dataset:
        """The data as the model takes it."""
        made_by = {each.number: each.made_by for each in self.images}
        wanted = {each.number: each.preprocess for each in self.images}
        if any(pixels and not wanted.get(n) for n, pixels in enumerate(data.stored_as_pixels)):
            raise DataError(
                "Some of the data is images, and the rest float arrays that do not show how "
                "images are scaled. Say how with --preprocess."
            )
        data = self.detector.apply(data) if self.detector else data
        return data.with_preprocess(made_by).with_preprocess(wanted)

    @cached_property
    def folding(self) -> Folding:
        known = {each.number: each.preprocess for each in self.images if each.preprocess}
        return Folding(known, {each.number: each.name for each in self.images})

    def taken_by(self, graph: Graph, data: Dataset) -> Dataset:
        """The original's samples, for a file that may have their scaling and order inside."""
        for number, own in enumerate(data.preprocessing):
            if own and preprocess_of_file(graph, number) == Preprocess():
                data = data.with_preprocess({number: _inside(own, graph)})
        return data

    def host_steps(self, file: Graph, is_folded: bool) -> list[str]:
        """What the program on the device must still do to a frame."""
        steps = []
        for each in self.images:
            own, quant = each.preprocess, file.inputs[each.number].quant
            told = replace(own, bgr=own.bgr and not is_folded).host_steps if own else []
            if quant and not own:
                told = [
                    "prepare it as the float arrays were prepared, divide by "
                    f"{quant.scale[0]:.7g}, add {quant.zero_point[0]} and round to a byte"
                ]
            steps += [f"for {each.name!r}, {step}" for step in told] if self.images[1:] else told
        return steps

    def _sentences(self, kind: str) -> list[str]:
        told = {each.name: text for each in self.images if (text := getattr(each, kind))}
        if len(self.images) == 1:
            return list(told.values())
        return [f"Input {name!r}: {text}" for name, text in told.items()]


def choose_preprocess(
    option: PreprocessOption,
    canonical: Graph,
    runnable: Graph,
    data: Dataset,
    decode: Decode | None = None,
    written: Graph | None = None,
) -> Choice:
    """What the option says, with any scaling that it leaves open worked out.

    `canonical` still has its BatchNorm statistics; `runnable` is the same model for LiteRT.
    `written` is a file that was made of it, whose record of the host's steps is to be used.
    """
    names = {n: value.name for n, value in enumerate(canonical.inputs) if data.layouts[n]}
    by_name = for_each_input(option, list(names.values()))
    recorded = recorded_steps(written or runnable)
    asked = {n: with_steps_of(by_name[name], recorded.get(n)) for n, name in names.items()}
    data = data if data.held_out.all() else data.subset(np.flatnonzero(~data.held_out))
    for number, each in asked.items():
        if each.auto and data.stored_as_pixels[number] and not preprocess_of_file(runnable, number):
            _refuse_dark(each, data, number)
    is_tried = len(asked) == 1 and may_detect(runnable, data, decode)
    if is_tried and (found := _for_a_detector(asked, canonical, runnable, data, decode)):
        return found
    if decode or data.task == "detection":
        raise DataError(unrecognised(runnable, decode))
    why = f"--task {data.task} leaves them out." if data.task else unrecognised(runnable)
    unused = f"The boxes were not used. {why}" if data.kind == "boxes" else None
    is_arrays = names and not any(data.stored_as_pixels)
    try:
        choice = (_for_arrays if is_arrays else _for_pixels)(asked, canonical, runnable, data)
    except DataError as error:
        raise DataError(f"{unused}\n{error}") if unused else error from None
    return replace(choice, unused_boxes=unused)


def _for_a_detector(
    asked: dict[int, Preprocess],
    canonical: Graph,
    runnable: Graph,
    data: Dataset,
    decode: Decode | None,
) -> Choice | None:
    ((number, own),) = asked.items()
    arrays = (
        None if data.stored_as_pixels[number] else _for_arrays(asked, canonical, runnable, data)
    )
    if arrays:
        data, own = arrays.apply(data), arrays.images[0].preprocess or Preprocess()
    inquiry = Inquiry(canonical, runnable, data, number, own)
    search = DetectorInquiry(inquiry, runnable, data, own, decode)
    if not search.finds_a_detector():
        return None
    found, detector = search.work_out()
    return Choice(arrays.images if arrays else (_image(inquiry, found),), detector)


def _for_pixels(
    asked: dict[int, Preprocess], canonical: Graph, runnable: Graph, data: Dataset
) -> Choice:
    data = _first_guess(asked, canonical, runnable, data)
    images = []
    for number, each in asked.items():
        inquiry, found = _with_its_filter(partial(Inquiry, canonical, runnable, data, number), each)
        data = inquiry.prepared(data, found.preprocess)
        images.append(_image(inquiry, found))
    return Choice(tuple(images))


def _with_its_filter(
    inquiry_into: Callable[[Preprocess], Inquiry], asked: Preprocess
) -> tuple[Inquiry, Conclusion]:
    """The wrong filter can hide the scaling too, so that is settled again under the right one."""

    def settled(steps: Preprocess) -> tuple[Inquiry, Conclusion]:
        inquiry = inquiry_into(steps)
        given = "Given by --preprocess."
        return inquiry, inquiry.work_out() if steps.auto else _given(inquiry, steps, given)

    try:
        inquiry, found = settled(asked)
        if not (better := inquiry.better_filter([found.preprocess])):
            return inquiry, found
    except DataError:
        inquiry = inquiry_into(asked)
        if not (better := inquiry.better_filter(inquiry.usual)):
            raise
    inquiry, found = settled(asked.resized_by(better.preprocess.resize))
    return inquiry, replace(found, reason=f"{found.reason} {better.reason}")


def _image(inquiry: Inquiry, found: Conclusion) -> ImageInput:
    chosen = ImageInput(inquiry.value.name, inquiry.number, **vars(found))
    plain = _inside(found.preprocess, inquiry.canonical)
    if inquiry.of_file == Preprocess() and plain != found.preprocess:
        reason = "The file takes the plain pixel, and scales it itself."
        return replace(chosen, preprocess=plain, reason=reason, made_by=found.preprocess)
    return chosen


def _inside(own: Preprocess, file: Graph) -> Preprocess:
    """What is left of it for a file that takes the plain pixel."""
    return replace(own.unscaled, bgr=own.bgr and not holds_preprocessing(file))


def _given(inquiry: Inquiry, given: Preprocess, reason: str) -> Conclusion:
    if not (rival := inquiry.better_than(given, on_any_sign=False)):
        return Conclusion(given, reason)
    conflict = (
        f"--preprocess {given} was given, but the model seems to have been trained on "
        f"{rival.preprocess}. {rival.reason}"
    )
    return Conclusion(given, reason, conflict=conflict)


def _first_guess(
    asked: dict[int, Preprocess], canonical: Graph, runnable: Graph, data: Dataset
) -> Dataset:
    """One input can be judged only while the others are about right."""

    def prepared(view: Dataset, guess: tuple[Preprocess, ...]) -> Dataset:
        return view.with_preprocess(dict(zip(asked, guess)))

    choices = []
    for number, each in asked.items():
        of_file = preprocess_of_file(runnable, number)
        scalings = [of_file] if of_file else presets_for(data.layouts[number])
        choices.append([*map(each.scaled_as, scalings)] if each.auto else [each])
    guesses = list(product(*choices))
    if len(guesses) > _MOST_COMBINATIONS:
        guesses = [tuple(some[n % len(some)] for some in choices) for n in range(3)]
    if len(asked) < 2 or len(guesses) == 1:
        return prepared(data, guesses[0])
    if left := race(runnable, data, prepared, guesses).left:
        return prepared(data, left[0])
    norms = [found for number in asked if (found := Statistics.behind(canonical, number))]
    views = (prepared(data, guess) for guess in guesses)
    return min(views, key=lambda view: sum(norm.distance(view) for norm in norms))


def _for_arrays(
    asked: dict[int, Preprocess], canonical: Graph, runnable: Graph, data: Dataset
) -> Choice:
    """Float arrays are not changed, but the int8 file can take bytes if pixels made them."""
    made_by, proofs = dict(asked), {}
    for number, each in asked.items():
        arrays = FloatImages(data, number)
        if each.auto:
            scaling, proofs[number] = arrays.origin(presets_for(data.layouts[number]))
            made_by[number] = each.scaled_as(scaling)
        else:
            arrays.require_made_by(each)
    data, images = data.with_preprocess(made_by), []
    for number, each in asked.items():
        inquiry = Inquiry(canonical, runnable, data, number, each)
        if each.auto:
            images.append(_as_they_stand(inquiry, made_by[number], proofs[number]))
        else:
            reason = "Given by --preprocess, as what the float arrays have already had."
            images.append(_image(inquiry, _given(inquiry, each, reason)))
    return Choice(tuple(images))


def _as_they_stand(inquiry: Inquiry, scaling: Preprocess, proof: str | None) -> ImageInput:
    if rival := inquiry.better_than(scaling, on_any_sign=True):
        raise DataError(
            f"Float arrays are model input as they stand. Those for {inquiry.value.name!r} look "
            f"like pixels under {scaling}, but the model seems to have been trained on "
            f"{rival.preprocess}. {rival.reason} Scale them, or give the pixels as uint8. To have "
            f"them taken as they are all the same, pass --preprocess={scaling}."
        )
    if not proof and inquiry.built_for and inquiry.built_for.preprocess == scaling:
        proof = inquiry.built_for.reason.rstrip(".") + ". The float arrays fit that"
    if not proof:
        reason = (
            "The float arrays do not show which pixels made them, so the file is not claimed to "
            "take pixels. If you know their scaling, give it as --preprocess."
        )
        return ImageInput(inquiry.value.name, inquiry.number, None, reason)
    order = (
        "The float arrays were assumed to be red first. If they are blue first, as OpenCV's are, "
        f"pass --preprocess={replace(scaling, bgr=True)}."
    )
    is_open = inquiry.layout.channels == 3 and not (scaling.bgr or scaling.per_channel)
    reason = f"{proof}, and are taken as they stand."
    return _image(inquiry, Conclusion(scaling, reason, order if is_open else None))


def _refuse_dark(asked: Preprocess, data: Dataset, number: int) -> None:
    """12 bits in a 16-bit file come out nearly black, and nothing says how to scale them."""
    if asked.window or {"stretch", "saturate"} & {*asked.steps}:
        return
    column, brightest = data.source.inputs[number], 0.0
    for index in data.indices[spread(len(data), _PROBED_SAMPLES)]:
        picture = column.read(int(index))
        if not isinstance(picture, Picture) or picture.white != 65535:
            return
        brightest = max(brightest, float(picture.values.max()))
        if brightest >= _BRIGHT_ENOUGH:
            return
    raise DataError(
        f"The 16-bit images reach only {brightest:.0f} of 65535. Say which values are black and "
        "white with --preprocess window=LOW..HIGH, or use stretch or saturate."
    )
