"""Recognises a detector's head, and works out its scaling, order of channels and letterbox."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property, partial

from edgeopt.data.dataset import Dataset
from edgeopt.data.preprocess import FITS, Preprocess
from edgeopt.evaluation.detection.head import BoxHead, Decode, Evidence, is_table
from edgeopt.evaluation.detection.heads import HEADS
from edgeopt.evaluation.detection.heads.custom import Custom
from edgeopt.evaluation.detection.numbering import (
    Numbering,
    agreeing,
    confusion,
    names_of,
    numberings,
    renumbered,
)
from edgeopt.ir.graph import Graph
from edgeopt.preprocessing.box_trial import BoxTrial, Entrant, Outcome
from edgeopt.preprocessing.filters import rival_filters
from edgeopt.preprocessing.inquiry import Conclusion, Inquiry
from edgeopt.text import listed

_FRAMINGS = [
    Preprocess.parse(text)
    for text in ("squash", "pad", "pad,fill=114", "pad,top-left", "pad,fill=114,top-left")
]
_LEAST_GAIN = 0.002  # under it, the model finds next to nothing that the labels hold
_MIRRORED_GAIN = 0.03  # over it, boxes follow the image: one sure box in fifteen images does that
_NUMBERED_ON = 24  # images


@dataclass(frozen=True)
class Detector:
    head: BoxHead
    names: tuple[str, ...]  # of the head's classes
    numbers: dict[str, int]  # the head's class for each of the data's; empty if they do not match
    notes: tuple[str, ...]

    def apply(self, data: Dataset) -> Dataset:
        """With the head, and its classes in the labels."""
        read, source = data.source.target, replace(data.source, classes=self.names)
        source = replace(source, class_ids=(), boxed_classes=())
        numbering = tuple(self.numbers.get(name, -1) for name in data.classes)
        if read and data.kind == "boxes" and max(numbering, default=-1) >= 0:
            source = replace(source, target=lambda n, host: renumbered(read(n, host), numbering))
        else:
            source = replace(source, kind="unlabelled", target=None, labels=None)
        return replace(data, source=source, head=self.head)


def may_detect(graph: Graph, data: Dataset, decode: Decode | None) -> bool:
    """By its shapes, and by what the user gave."""
    if decode or data.task:
        return data.task in (None, "detection")
    has_rows = any(is_table(value.shape) or not value.shape for value in graph.outputs)
    return has_rows and data.kind in ("unlabelled", "boxes")


class DetectorInquiry:
    """`asked` is the option for the one image. What it says is obeyed, and the rest is tried."""

    def __init__(
        self,
        inquiry: Inquiry,
        runnable: Graph,
        data: Dataset,
        asked: Preprocess,
        decode: Decode | None,
    ) -> None:
        self._inquiry, self._graph, self._data, self._asked = inquiry, runnable, data, asked
        self._decode, self._trial = decode, BoxTrial(runnable, data, inquiry.number)
        self._kinds: list[type[BoxHead]] = [Custom] if decode else HEADS
        self._names = data.spec.classes.names or inquiry.canonical.source.classes
        self._has_pixels = data.stored_as_pixels[inquiry.number]
        self._may_frame = self._has_pixels and FITS.isdisjoint(asked.steps)
        self._may_scale = self._has_pixels and not inquiry.of_file
        self._doubts: list[Preprocess] = []  # rivals that were not ruled out

    def finds_a_detector(self) -> bool:
        """Where the user has not said that it is one, the model has to show it."""
        is_expected = self._decode or self._data.task or self._data.kind == "boxes"
        if is_expected or not self.heads or any(each.is_evident for each in self._fits):
            return bool(self.heads)
        return self._scaling_and_head().gain > _MIRRORED_GAIN

    def work_out(self) -> tuple[Conclusion, Detector]:
        trial, numbering = self._trial, Numbering()
        trial.by_labels &= any(map(self._numberings, self.heads))
        found = self._scaling_and_head()
        if trial.by_labels:
            numbering, trial.numbering = self._numbering(found.winner)
        if trial.by_labels and found.gain < _LEAST_GAIN:
            trial.by_labels = False  # the check will say that the model is near chance
            found = self._scaling_and_head()
        best, is_usual = found.winner, self._is_usual(found.winner)
        if not is_usual and not trial.by_labels:
            self._refuse_if_unsettled(found)
        if not self._is_by_exporter(best):
            best = self._framing(self._order(best, is_usual), is_usual and bool(best.head.usual))
        feeding = best.feeding if self._asked.auto else self._framed(self._asked, best.feeding)
        resized = self._resized(feeding, best)
        why = f" The {resized.resize} filter does clearly better." if resized != feeding else ""
        conclusion = Conclusion(
            resized,
            self._reason(best) + why,
            self._assumption(),
            self._conflict(best.feeding),
        )
        return conclusion, self._detector(best.head, numbering)

    @cached_property
    def heads(self) -> list[BoxHead]:
        """The likeliest first. If some have the named or the labelled classes, only those."""
        named = [each for each in self._fits if each.classes == len(self._names)]
        counts = Counter(named or self._fits)
        heads = sorted(counts, key=lambda head: (self._kinds.index(type(head)), -counts[head]))
        return [*filter(self._named, heads)] or [*filter(self._numberings, heads)] or heads

    @cached_property
    def _fits(self) -> list[BoxHead]:
        """Those that fit under each scaling: under a wrong one, the numbers can be anything."""
        layout = self._inquiry.layout
        frame, found = (layout.width, layout.height), list[BoxHead]()
        for scaling in self._scalings(None):
            outputs = self._trial.first_outputs(scaling)
            seen = Evidence(self._graph, outputs, frame, len(self._names), self._decode)
            found += [head for kind in self._kinds for head in kind.fitting(seen)]
        return found

    def _scalings(self, head: BoxHead | None) -> list[Preprocess]:
        """In the head's usual frame and order of channels, the likeliest first."""
        inquiry, asked, usual = self._inquiry, self._asked, head.usual if head else None
        scalings = inquiry.usual if self._may_scale or asked.auto else []
        if asked.auto and usual and self._may_scale and inquiry.layout.channels == 3:
            scalings = [asked.scaled_as(usual), *(_ordered(s, usual.bgr) for s in scalings)]
        elif asked.auto and usual and self._may_scale and not usual.per_channel:
            scalings = [asked.scaled_as(replace(usual, bgr=False)), *scalings]
        elif asked.auto and usual and inquiry.can_swap:
            scalings = [_ordered(each, usual.bgr) for each in scalings]
        if not asked.auto:
            scalings = [asked, *scalings]
        elif self._may_scale and inquiry.vouched:
            scalings = [inquiry.vouched.preprocess, *scalings]
        return [self._framed(each, usual or _FRAMINGS[0]) for each in scalings]

    def _is_usual(self, entrant: Entrant) -> bool:
        """Whether the user, the file or the head's family speaks for its scaling."""
        has_prior = entrant.head.usual or self._inquiry.vouched or not self._asked.auto
        return bool(has_prior) and entrant.feeding == self._scalings(entrant.head)[0]

    def _is_by_exporter(self, entrant: Entrant) -> bool:
        """Whether its family's own exporter states it, which leaves nothing more to try."""
        is_stated = self._asked.auto and self._inquiry.canonical.source.channel_order
        return bool(is_stated and entrant.head.usual) and self._is_usual(entrant)

    def _scaling_and_head(self) -> Outcome:
        entrants = [Entrant(each, head) for head in self.heads for each in self._scalings(head)]
        is_usual, is_stated = self._is_usual(entrants[0]), self._is_by_exporter(entrants[0])
        return self._trial.best(entrants, is_usual, is_stated)

    def _refuse_if_unsettled(self, found: Outcome) -> None:
        own = found.winner.feeding
        rivals = [each.feeding for each in found.unsettled if not each.feeding.scales_like(own)]
        if rivals:
            alike = listed(dict.fromkeys(map(str, [own, *rivals])))
            raise self._inquiry.question(
                f"on mirrored images its boxes hold about as well under {alike}",
                "Images with box labels could settle it.",
            )

    def _order(self, best: Entrant, is_usual: bool) -> Entrant:
        """Under the wrong order a wrong scaling can lead, so the labels try those again with it."""
        is_open = self._trial.by_labels and not is_usual
        rivals = self._scalings(best.head) if is_open else [best.feeding]
        is_heard = self._asked.auto or self._trial.by_labels
        if self._has_pixels and self._inquiry.can_swap and is_heard:
            rivals += [_ordered(each, not each.bgr) for each in rivals]
        return self._among(best, rivals, is_usual)

    def _framing(self, best: Entrant, is_usual: bool) -> Entrant:
        """A mirror image shows nothing of it."""
        rivals = [self._framed(best.feeding, each) for each in _FRAMINGS]
        if self._trial.by_labels:
            return self._among(best, rivals, is_usual)
        if not best.head.usual:
            self._doubts += [each for each in rivals if each != best.feeding][:1]
        return best

    def _resized(self, feeding: Preprocess, best: Entrant) -> Preprocess:
        if not self._trial.by_labels or self._is_by_exporter(best):
            return feeding
        rivals = rival_filters(feeding, self._data, self._inquiry.number)
        return self._among(Entrant(feeding, best.head), rivals, is_usual=True).feeding

    def _among(self, best: Entrant, rivals: list[Preprocess], is_usual: bool) -> Entrant:
        """Without labels, only a clear lead counts."""
        others = [Entrant(each, best.head) for each in rivals if each != best.feeding]
        if not others:
            return best
        found = self._trial.best([best, *others], is_usual or not self._trial.by_labels)
        is_a_guess = found.winner == best and not self._trial.by_labels
        if not is_usual and (unsettled := others if is_a_guess else found.unsettled):
            self._doubts.append(unsettled[0].feeding)
        return found.winner

    def _assumption(self) -> str | None:
        if not self._doubts:
            return None
        rivals = " or ".join(f"--preprocess={each}" for each in self._doubts)
        if self._trial.by_labels:
            return f"The labels score about as well under {rivals}. Pass what training used."
        return f"Without labels, nothing rules out {rivals}. Pass what training used."

    def _framed(self, feeding: Preprocess, framing: Preprocess) -> Preprocess:
        return feeding.framed_as(framing) if self._may_frame else feeding

    def _numberings(self, head: BoxHead) -> list[Numbering]:
        return list(numberings(self._data.source, self._named(head), head.classes))

    def _numbering(self, entrant: Entrant) -> tuple[Numbering, Numbering]:
        """The best, and that again if most boxes bear it out, for the trials that follow."""
        if self._is_by_exporter(entrant) and len({*self._numberings(entrant.head)}) == 1:
            return self._numberings(entrant.head)[0], ()
        found = confusion(*self._trial.boxes_and_truths(entrant, _NUMBERED_ON))
        best = max(self._numberings(entrant.head), key=partial(agreeing, found), default=())
        return best, best if best and 2 * agreeing(found, best) > found.total() else ()

    def _reason(self, best: Entrant) -> str:
        basis = "the labels" if self._trial.by_labels else "mirrored images"
        usual = best.feeding == self._scalings(best.head)[0] and self._is_usual(best)
        if not self._asked.auto:
            framed = f" The frame was tried on {basis}." if self._may_frame else ""
            return f"Given by --preprocess.{framed}"
        if usual and (vouched := self._inquiry.vouched):
            return f"{vouched.reason} Nothing else does clearly better on {basis}."
        if usual:
            return f"It is usual for this head, and nothing else does clearly better on {basis}."
        return f"It does best on {basis}."

    def _conflict(self, best: Preprocess) -> str | None:
        asked = self._asked
        is_same = best.scales_like(asked) and best.bgr == asked.bgr
        if asked.auto or is_same or not self._trial.by_labels:
            return None
        return f"--preprocess {asked} was given, but {best} does clearly better on the labels."

    def _detector(self, head: BoxHead, numbering: Numbering) -> Detector:
        data, numbers = self._data, dict(zip(self._data.classes, numbering))
        named = {number: name for name, number in numbers.items()}
        names = tuple(named.get(number, str(number)) for number in range(head.classes))
        notes, boxed = [], [data.classes[n] for n in data.source.boxed_classes]
        if self._names and not self._named(head):
            notes.append(
                f"The {len(self._names)} class names were not used: the model has {head.classes}. "
                "Give one for each with --labels, and call any for no object 'background'."
            )
        if data.kind == "boxes" and not numbering:
            notes.append(
                f"The labels were not used: the data has {len(data.classes)} classes, and the "
                f"model {head.classes}. If they do belong together, name the model's with --labels."
            )
        elif lacking := [name for name in boxed if numbers.get(name, 0) < 0]:
            notes.append(f"The model has no class for {listed(lacking, 5)}: they are not scored.")
        is_numbered_alike = all(name == str(number) for name, number in numbers.items())
        if numbering and (known := self._named(head) or (names if is_numbered_alike else ())):
            # --eval-data may hold classes that --data lacks.
            numbers = {name: number for number, name in enumerate(known)} | numbers
        return Detector(head, self._named(head) or names, numbers, tuple(notes))

    def _named(self, head: BoxHead) -> tuple[str, ...]:
        return names_of(head.classes, self._names)


def unrecognised(graph: Graph, decode: Decode | None = None) -> str:
    if decode:
        return (
            "The decoder gave no boxes that lie in the model's one input image. They are left, "
            "top, right and bottom, as shares of that image or in its pixels."
        )
    shapes = listed([str(list(value.shape)) for value in graph.outputs], 6)
    return (
        f"The outputs ({shapes}) are not those of a detector that edgeopt knows. Give --decode "
        "FILE.py:FUNCTION, which takes the list of one image's outputs, and gives corners (N, 4) "
        "in 0..1 and scores (N, classes)."
    )


def _ordered(scaling: Preprocess, bgr: bool) -> Preprocess:
    """Each colour keeps its own mean and deviation."""
    if scaling.bgr == bgr:
        return scaling
    return replace(scaling, mean=scaling.mean[::-1], std=scaling.std[::-1], bgr=bgr)
