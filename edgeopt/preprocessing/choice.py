"""Works out the preprocessing that a model was trained with, or says that it cannot."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from edgeopt.data.dataset import Dataset
from edgeopt.data.preprocess import PRESETS, Preprocess
from edgeopt.data.source import Picture, spread
from edgeopt.errors import DataError
from edgeopt.evaluation.scores import METRICS
from edgeopt.formats.tflite.metadata import stated_normalization
from edgeopt.ir.graph import Graph
from edgeopt.ir.node import Array
from edgeopt.preprocessing import evidence

# Distances from the first BatchNorm's statistics.
CLOSE = 0.35  # it was trained on such images, scaled this way
PLAUSIBLE = 1.0  # perhaps frozen, with the statistics of the images it was pretrained on
CLEAR_RATIO = 2.0
PIXEL_FACTOR = 1 / 20  # a model that shrinks its input this much expects 0..255
PROBED_SAMPLES = 64
PROBED_PIXELS = 4096


@dataclass(frozen=True)
class Choice:
    preprocess: Preprocess | None  # None: the input is not an image
    reason: str
    made_by: Preprocess | None = None  # what float arrays have had, if not `preprocess`

    def apply(self, data: Dataset) -> Dataset:
        """The data as the model takes it."""
        if self.preprocess is None and any(data.stored_as_pixels):
            raise DataError(
                "Some of the data is images, and the rest float arrays that do not show how "
                "images are scaled. Say how with --preprocess."
            )
        return data.with_preprocess(self.made_by or self.preprocess).with_preprocess(
            self.preprocess
        )


def choose_preprocess(
    option: str | Preprocess | None, canonical: Graph, runnable: Graph, data: Dataset
) -> Choice:
    """What the option says, with any scaling that it leaves open worked out.

    `canonical` still has its BatchNorm statistics; `runnable` is the same model for LiteRT.
    """
    asked = option if isinstance(option, Preprocess) else Preprocess.parse(option or "auto")
    if not any(data.layouts):
        if asked != Preprocess(auto=True):
            raise DataError("--preprocess is for images, and the model takes none. Leave it out.")
        return Choice(None, "The input is not an image: the arrays are taken as they stand.")
    number = next(number for number, layout in enumerate(data.layouts) if layout)
    of_file = preprocess_of_file(runnable, number)
    if not any(data.stored_as_pixels):
        choice = _for_arrays(asked, data)
    elif not asked.auto:
        choice = Choice(asked, "Given by --preprocess.")
    elif of_file:
        return Choice(asked.scaled_as(of_file), "The file's 8-bit input takes the pixel itself.")
    else:
        _refuse_dark(asked, data, number)
        return _for_images(asked, canonical, runnable, data, number)
    if of_file == Preprocess() and choice.preprocess:  # the scaling is inside the file
        reason = "The file takes the plain pixel, and scales it itself."
        return Choice(choice.preprocess.unscaled, reason, made_by=choice.preprocess)
    return choice


def preprocess_of_file(graph: Graph, number: int = 0) -> Preprocess | None:
    """The scaling under which an 8-bit input's byte is the pixel; None for a float input."""
    value = graph.inputs[number]
    if value.dtype not in (np.uint8, np.int8):
        return None
    scale, zero = (value.quant.scale[0], value.quant.zero_point[0]) if value.quant else (1.0, 0)
    return Preprocess((float(zero - np.iinfo(value.dtype).min),), (1 / scale,))


def _for_images(
    asked: Preprocess, canonical: Graph, runnable: Graph, data: Dataset, number: int
) -> Choice:
    data = data.subset(np.flatnonzero(~data.held_out)) if not data.held_out.all() else data
    stated = _from_metadata(asked, canonical, data) if number == 0 else None
    usual = [asked.scaled_as(preset) for preset in _presets_for(data)]
    usual += [stated] if stated and stated not in usual else []
    swapped = [replace(c, bgr=True) for c in usual if _is_colour(data) and not c.bgr]
    distances = evidence.batch_norm_distances(canonical, data, usual + swapped)
    match = _best_match(distances, usual, CLOSE)
    built_for, why = _from_structure(canonical, usual, number) or (None, "")
    if stated:
        built_for, why = stated, "The file's metadata states it."
    if built_for and match and replace(match, bgr=built_for.bgr) == built_for:
        return Choice(match, f"{why} {_statistics_reason(match, distances)}")
    if built_for and distances and distances[built_for] <= 1.5 * min(distances.values()):
        return Choice(built_for, why)

    # The labels have the last word: a frozen BatchNorm remembers its pretraining, not this task.
    sure = match or built_for
    likely = sure or _best_match(distances, usual, PLAUSIBLE)
    if likely and likely != built_for:
        why = _statistics_reason(likely, distances)
    entrants = usual + [c for c in swapped if match in (None, c)]
    trials, left = evidence.race(runnable, data, entrants, likely)
    left = [c for c in left if c in (likely, *usual) or replace(c, bgr=False) not in left]
    if left and trials[left[0]].tally.near_chance():
        left = []
    winner = left[0] if len(left) == 1 else likely if likely in left else None
    if winner is None:
        if sure and not left:
            return Choice(sure, why)
        raise _unclear(usual, distances, trials)

    metric = METRICS[trials[winner].tally.head.task]
    tried = f"{metric} on a few labelled samples: {_scores(trials)}."
    if winner == likely:
        return Choice(winner, f"{why} The model's {tried}")
    return Choice(winner, f"It gives the best {tried}")


def _is_colour(data: Dataset) -> bool:
    return all(layout.channels == 3 for layout in data.layouts if layout)


def _presets_for(data: Dataset) -> list[Preprocess]:
    return [preset for preset in PRESETS.values() if _is_colour(data) or not preset.per_channel]


def _best_match(
    distances: dict[Preprocess, float], usual: list[Preprocess], limit: float
) -> Preprocess | None:
    """The scaling that is near, if every other is clearly further. When in doubt, RGB."""
    if not distances:
        return None
    best = min(distances, key=lambda c: distances[c] * (1 if c in usual else CLEAR_RATIO))
    rivals = [d for c, d in distances.items() if (c.mean, c.std) != (best.mean, best.std)]
    return best if distances[best] <= min(limit, min(rivals) / CLEAR_RATIO) else None


def _statistics_reason(match: Preprocess, distances: dict[Preprocess, float]) -> str:
    rival = min(d for c, d in distances.items() if (c.mean, c.std) != (match.mean, match.std))
    return (
        f"It fits the statistics of the model's first BatchNorm (distance {distances[match]:.2f}; "
        f"the next scaling has {rival:.2f})."
    )


def _from_metadata(asked: Preprocess, graph: Graph, data: Dataset) -> Preprocess | None:
    if not (stated := stated_normalization(graph)):
        return None
    mean, std = (numbers[:1] if len(set(numbers)) == 1 else numbers for numbers in stated)
    fits = {len(mean), len(std)} <= ({1, 3} if _is_colour(data) else {1})
    return asked.scaled_as(Preprocess(mean, std)) if fits else None


def _from_structure(
    graph: Graph, usual: list[Preprocess], number: int
) -> tuple[Preprocess, str] | None:
    image = graph.inputs[number]
    rescaling = evidence.own_rescaling(graph, image)
    if rescaling and rescaling[0] <= PIXEL_FACTOR:
        return usual[0], f"The model rescales its input itself, in layer {rescaling[1]}."
    if known := evidence.calibrated_range(graph, image):
        for candidate in usual:
            ends = candidate.apply(np.array([[0] * 3, [255] * 3]))
            low, high = float(ends.min()), float(ends.max())
            if np.allclose(known, (low, high), rtol=0, atol=0.1 * (high - low)):
                return candidate, "The input was calibrated to {:.3g}..{:.3g}.".format(*known)
    return None


def _scores(trials: dict[Preprocess, evidence.Trial]) -> str:
    ranked = sorted(trials.items(), key=lambda entry: -entry[1].score)
    return ", ".join(f"{trial.score:.0f}% for {candidate}" for candidate, trial in ranked[:5])


def _unclear(
    usual: list[Preprocess],
    distances: dict[Preprocess, float],
    trials: dict[Preprocess, evidence.Trial],
) -> DataError:
    facts = []
    if distances:
        nearest = min(usual, key=distances.__getitem__)
        facts.append(f"its first BatchNorm fits no scaling clearly (the nearest is {nearest})")
    else:
        facts.append("it has no BatchNorm statistics to go by")
    if trials:
        facts.append(f"the labels do not settle it ({_scores(trials)})")
    else:
        facts.append("there are no labels that match its outputs to try")
    hint = next(filter(None, (trial.tally.misordered() for trial in trials.values())), "")
    return DataError(
        f"Cannot tell how the model's input was scaled in training: {', and '.join(facts)}. "
        f"Pass --preprocess with one of {', '.join(PRESETS)}, or mean=M,std=S. {hint}".strip()
    )


def _refuse_dark(asked: Preprocess, data: Dataset, number: int) -> None:
    """12 bits in a 16-bit file come out nearly black, and nothing says how to scale them."""
    if asked.window or {"stretch", "saturate"} & {*asked.steps}:
        return
    column, brightest = data.source.inputs[number], 0.0
    for index in data.indices[spread(len(data), PROBED_SAMPLES)]:
        picture = column.read(int(index))
        if not isinstance(picture, Picture) or picture.white != 65535:
            return
        brightest = max(brightest, float(picture.values.max()))
        if brightest >= 2**14:
            return
    raise DataError(
        f"The 16-bit images reach only {brightest:.0f} of 65535. Say which values are black and "
        "white with --preprocess window=LOW..HIGH, or use stretch or saturate."
    )


def _for_arrays(asked: Preprocess, data: Dataset) -> Choice:
    """Float arrays are not changed, but the int8 file can take bytes if pixels made them."""
    values = _probe(data)
    if not asked.auto:
        if not all(_within_bytes(asked.undo(each), slack=32) for each in values):
            low, high = min(v.min() for v in values), max(v.max() for v in values)
            raise DataError(
                f"Float arrays are model input as they stand, and these run from {low:.4g} to "
                f"{high:.4g}, which --preprocess {asked} cannot have made. Scale them, or give "
                "the pixels as uint8."
            )
        return Choice(asked, "Given by --preprocess, as what the float arrays have already had.")

    fits = []
    for preset in _presets_for(data):
        pixels = np.concatenate([preset.undo(each).ravel() for each in values])
        whole = pixels.round()
        # Pixels scaled to -1..1 also look like whole numbers over 255, but only odd ones.
        are_whole = np.abs(pixels - whole).max() < 0.02 and len(np.unique(whole % 2)) == 2
        span = min(float(np.ptp(preset.undo(each), axis=0).max()) for each in values)
        if _within_bytes(pixels, slack=0.5) and span >= (16 if are_whole else 128):
            fits.append((bool(are_whole), span, preset))
    if not fits:
        return Choice(
            None,
            "The float arrays are not pixels under a usual scaling, so the input is not taken for "
            "an image. If it is one, say how it was scaled with --preprocess.",
        )
    is_exact, _, preset = max(fits, key=lambda fit: fit[:2])
    how = "are whole pixels under this scaling" if is_exact else "fill this scaling's range"
    return Choice(asked.scaled_as(preset), f"The float arrays {how}, and are taken as they stand.")


def _probe(data: Dataset) -> list[Array]:
    """For each image input, some of its pixels as (pixels, channels), with the extreme ones."""
    found: dict[int, list[Array]] = {}
    for sample in data.with_preprocess(None).subset(spread(len(data), PROBED_SAMPLES)):
        for number, layout in enumerate(data.layouts):
            if layout:
                rows = layout.to_image(sample[number]).reshape(-1, layout.channels)
                planes = np.ascontiguousarray(rows.T)
                some = rows[:: max(1, len(rows) // PROBED_PIXELS)]
                found.setdefault(number, []).append(np.vstack([some, planes.min(1), planes.max(1)]))
    return [np.concatenate(parts) for parts in found.values()]


def _within_bytes(pixels: Array, slack: float) -> bool:
    return bool(-slack <= pixels.min() and pixels.max() <= 255 + slack)
