"""Weighs the evidence on one image input. The labels have the last word."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from edgeopt.data.dataset import Dataset
from edgeopt.data.preprocess import Preprocess
from edgeopt.errors import DataError
from edgeopt.formats.tflite.metadata import stated_normalization
from edgeopt.ir.graph import Graph
from edgeopt.preprocessing import evidence
from edgeopt.preprocessing.evidence import Statistics
from edgeopt.preprocessing.filters import rival_filters
from edgeopt.preprocessing.folding import holds_preprocessing
from edgeopt.preprocessing.neighbours import neighbours, objection
from edgeopt.preprocessing.question import choices
from edgeopt.preprocessing.race import Race, race
from edgeopt.preprocessing.stem import Stem

# Distances from the first BatchNorm's statistics.
CLOSE = 0.35  # it was trained on such images, scaled this way
PLAUSIBLE = 1.0  # perhaps with the statistics of the images that it was pretrained on
CLEAR_RATIO = 2.0
RANGE_SLACK = 0.1  # of a scaling's span: how far a calibrated range may end from its ends


@dataclass(frozen=True)
class Conclusion:
    preprocess: Preprocess
    reason: str
    assumption: str | None = None
    conflict: str | None = None


class Inquiry:
    """`data` has the other inputs prepared. `asked` gives the host's steps."""

    def __init__(
        self, canonical: Graph, runnable: Graph, data: Dataset, number: int, asked: Preprocess
    ) -> None:
        layout = data.layouts[number]
        assert layout
        self.canonical, self._runnable, self._data = canonical, runnable, data
        self.number, self.value, self.layout = number, canonical.inputs[number], layout
        self._steps = replace(asked.unscaled, bgr=asked.bgr and asked.auto)
        self.of_file = evidence.preprocess_of_file(runnable, number)
        self._name = self.value.name if sum(map(bool, data.layouts)) > 1 else None
        self._stem = Stem.of(canonical, self.value)
        self._distances: dict[Preprocess, float] = {}

    def work_out(self) -> Conclusion:
        sure = self.vouched
        likely = sure or self._match(PLAUSIBLE)
        result = self._race(likely.preprocess if likely else None)
        if not result.left:
            if sure is None:
                raise self._unclear(result)
            found = sure
        elif likely and likely.preprocess in result.left:
            if result.leaning_away_from(likely.preprocess):
                raise self._unclear(result)
            found = Conclusion(likely.preprocess, f"{likely.reason} The model's {result.scores}.")
        elif winner := self._winner(result):
            found = Conclusion(winner, f"It gives the best {result.scores}.")
        else:
            raise self._unclear(result)
        is_vouched_for = sure and sure.preprocess.scales_like(found.preprocess)
        if not is_vouched_for:
            self._refuse_if_only_nearest(found.preprocess)
        return replace(found, assumption=self._assumed_order(found.preprocess, result))

    def better_than(self, own: Preprocess, on_any_sign: bool) -> Conclusion | None:
        """A scaling that the evidence clearly prefers to this one.

        Against what the user said, only labels and statistics that were not frozen are heard.
        """
        if self.of_file or self.layout.channels not in (1, 3):
            return None
        result = self._race(own)
        if not result.left:
            return self._better_by_the_model(own, on_any_sign)
        if result.trials[best := result.left[0]].beats(result.trials[own]):
            return Conclusion(best, f"It gives the best {result.scores}.")
        # A few points are too little for a few labels to show, so a tie acquits nothing.
        rival = self._better_by_the_model(own, on_any_sign=False)
        return None if not rival or result.leans_to(own, rival.preprocess) else rival

    def _better_by_the_model(self, own: Preprocess, on_any_sign: bool) -> Conclusion | None:
        limit = PLAUSIBLE if on_any_sign else CLOSE
        fits = self._has_own_statistics and self._distance(own) <= CLOSE
        built_for = self.built_for if on_any_sign and not fits else None
        if built_for and not built_for.preprocess.scales_like(own):
            return built_for
        is_heard = self._statistics and (on_any_sign or self._has_own_statistics)
        if not is_heard or self._distance(own) <= limit or not (match := self._match(limit)):
            return None
        is_clear = self._distance(own) > CLEAR_RATIO * self._distance(match.preprocess)
        return match if is_clear else None

    def better_filter(self, scalings: list[Preprocess]) -> Conclusion | None:
        """Another way to resize, if with it one of these scalings clearly beats them all."""
        filters = [each.resize for each in rival_filters(scalings[0], self._data, self.number)]
        rivals = [each.resized_by(name) for name in filters for each in scalings]
        if not rivals:
            return None
        favourite = None if scalings[1:] else scalings[0]
        result = race(self._runnable, self._data, self.prepared, [*scalings, *rivals], favourite)
        best = next(iter(result.left), None)
        if not best or best in scalings or not all(result.is_clear(best, s) for s in scalings):
            return None
        return Conclusion(best, f"The {best.resize} filter gives the best {result.scores}.")

    def prepared(self, data: Dataset, scaling: Preprocess) -> Dataset:
        return data.with_preprocess({self.number: scaling})

    @cached_property
    def vouched(self) -> Conclusion | None:
        """What the model alone shows beyond doubt."""
        match, built_for = self._match(CLOSE), self.built_for
        if built_for and match:
            both = Conclusion(match.preprocess, f"{built_for.reason} {match.reason}")
            return both if match.preprocess.scales_like(built_for.preprocess) else None
        return built_for or (match if self._has_own_statistics else None)

    @cached_property
    def built_for(self) -> Conclusion | None:
        """What the file says, or the model's first layers show."""
        if self.of_file:
            return Conclusion(self.usual[0], "The file's 8-bit input takes the pixel itself.")
        if self._stated:
            return Conclusion(self._stated, "The file's metadata states it.")
        if self._stem and (expected := self._stem.expects(self.usual)):
            why = f"The model rescales its input itself, in layer {self._stem.layer}."
            return Conclusion(expected, why)
        if known := evidence.calibrated_range(self.canonical, self.value):
            for each in self.usual:
                ends = each.apply(np.array([[0] * 3, [255] * 3]))
                low, high = float(ends.min()), float(ends.max())
                if np.allclose(known, (low, high), rtol=0, atol=RANGE_SLACK * (high - low)):
                    why = "The input was calibrated to {:.3g}..{:.3g}.".format(*known)
                    return Conclusion(each, why)
        return None

    @cached_property
    def _statistics(self) -> Statistics | None:
        if self.of_file:
            return None
        found = Statistics.behind(self.canonical, self.number)
        if not found and self._stem and self._stem.standardizes and not self.built_for:
            return Statistics.of_stem(self.canonical, self._stem)
        return found

    @cached_property
    def _stated(self) -> Preprocess | None:
        scaling = self.canonical.source.scaling or stated_normalization(self.canonical)
        if self.number or not scaling:
            return None
        mean, std = (numbers[:1] if len(set(numbers)) == 1 else numbers for numbers in scaling)
        fits = {len(mean), len(std)} <= {1, self.layout.channels}
        is_bgr = self.canonical.source.channel_order == "bgr" and self.layout.channels == 3
        return self._steps.scaled_as(Preprocess(mean, std, is_bgr)) if fits else None

    @cached_property
    def usual(self) -> list[Preprocess]:
        if self.of_file:
            return [self._steps.scaled_as(self.of_file)]
        usual = map(self._steps.scaled_as, evidence.presets_for(self.layout))
        return list(dict.fromkeys([*usual, *filter(None, [self._stated])]))

    @cached_property
    def _candidates(self) -> list[Preprocess]:
        swapped = map(_swapped, self.usual) if self.can_swap else ()
        return list(dict.fromkeys([*self.usual, *swapped]))

    @property
    def can_swap(self) -> bool:
        is_open = not (self._steps.bgr or holds_preprocessing(self.canonical))
        return self.layout.channels == 3 and is_open

    @property
    def _has_own_statistics(self) -> bool:
        """A frozen BatchNorm remembers its pretraining, whatever the model was fed since."""
        return bool(self._statistics and not self._statistics.is_frozen)

    def _race(self, favourite: Preprocess | None) -> Race[Preprocess]:
        entrants = [*self._candidates, *filter(None, [favourite])]
        if len(set(entrants)) == 1:
            return Race({}, [])

        def is_open(left: list[Preprocess]) -> bool:
            return not favourite and not all(each.scales_like(left[0]) for each in left)

        return race(self._runnable, self._data, self.prepared, entrants, favourite, is_open)

    def _refuse_if_only_nearest(self, best: Preprocess) -> None:
        others = neighbours(best, self._data, self.number)
        result = race(self._runnable, self._data, self.prepared, [best, *others], best)
        if told := objection(best, others, result):
            raise DataError(
                f"The model's input {self.value.name!r} seems to have been scaled in none of the "
                f"usual ways. {told} Give the --preprocess that training used:"
                + choices([best], self._steps, self._name)
            )

    def _winner(self, result: Race[Preprocess]) -> Preprocess | None:
        """The one scaling that is left, in its usual order of channels unless the other leads."""
        best = result.left[0]
        if not all(each.scales_like(best) for each in result.left):
            return None
        usual = next((each for each in result.left if each in self.usual), best)
        return None if result.leaning_away_from(usual) else usual

    def _distance(self, scaling: Preprocess) -> float:
        assert self._statistics
        if scaling not in self._distances:
            self._distances[scaling] = self._statistics.distance(self.prepared(self._data, scaling))
        return self._distances[scaling]

    def _match(self, limit: float) -> Conclusion | None:
        """The scaling that is near, if every other is clearly further."""
        if not self._statistics:
            return None
        best = min(
            self._candidates,
            key=lambda each: self._distance(each) * (1 if each in self.usual else CLEAR_RATIO),
        )
        rival = min(self._distance(c) for c in self._candidates if not c.scales_like(best))
        if self._distance(best) > min(limit, rival / CLEAR_RATIO):
            return None
        return Conclusion(
            best,
            f"It fits the statistics of the model's {self._statistics.keeper} (distance "
            f"{self._distance(best):.2f}; the next scaling has {rival:.2f}).",
        )

    def _assumed_order(self, chosen: Preprocess, result: Race[Preprocess]) -> str | None:
        if not self.can_swap or (chosen == self._stated and self.canonical.source.channel_order):
            return None
        other, trials = _swapped(chosen), result.trials
        if result.left and trials[chosen].beats(trials[other]):
            return None
        is_near = self._has_own_statistics and self._distance(chosen) <= CLOSE
        if is_near and self._distance(other) >= CLEAR_RATIO * self._distance(chosen):
            return None
        own, not_own = ("blue", "red first") if chosen.bgr else ("red", "blue first, as in OpenCV")
        return (
            f"Nothing shows which order of channels the model was trained on, so {own} first was "
            f"assumed. If it was {not_own}, pass --preprocess={other}."
        )

    def _unclear(self, result: Race[Preprocess]) -> DataError:
        match, facts = self._match(CLOSE), []
        if self.built_for:
            facts.append(f"it is built for {self.built_for.preprocess}")
        if match and self._statistics and self._has_own_statistics:
            facts.append(f"its {self._statistics.keeper} fits {match.preprocess}")
        elif self._statistics:
            nearest = min(self.usual, key=self._distance)
            why = "fits no scaling clearly" if self._has_own_statistics else "was frozen"
            facts.append(f"its {self._statistics.keeper} {why} (the nearest is {nearest})")
        else:
            facts.append("it has no BatchNorm statistics to go by")
        if result.trials:
            facts.append(f"the labels do not settle it ({result.scores})")
        else:
            facts.append("there are no labels that match its outputs to try")
        hints = filter(None, (trial.tally.misordered() for trial in result.trials.values()))
        advice = next(hints, "") if result.trials else "Labelled images could settle it."
        return self.question(", and ".join(facts), advice)

    def question(self, facts: str, advice: str) -> DataError:
        what = f"input {self._name!r}" if self._name else "input"
        order = ", and ',bgr' if blue came first" if self.can_swap else ""
        return DataError(
            f"Cannot tell how the model's {what} was scaled in training: {facts}. "
            + f"{advice} Give the --preprocess that training used{order}:".lstrip()
            + choices(self.usual, self._steps, self._name)
        )


def _swapped(scaling: Preprocess) -> Preprocess:
    return replace(scaling, bgr=not scaling.bgr)
