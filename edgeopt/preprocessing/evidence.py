"""What a model and its labels reveal about the scaling that it was trained with."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edgeopt.data.dataset import Dataset
from edgeopt.data.preprocess import Preprocess
from edgeopt.data.source import spread
from edgeopt.evaluation.outputs import Head, read_outputs
from edgeopt.evaluation.scores import Tally
from edgeopt.ir.graph import Graph
from edgeopt.ir.node import Array, Value
from edgeopt.ir.ops.names import RESHAPES, RESIZES, Op
from edgeopt.runtime.litert import Runner

STATISTICS_SAMPLES = 24
STATISTICS_PLACES = 512  # of each sample's map
TRIAL_ROUNDS = {"labels": (16, 32, 64, 128), "masks": (6, 12, 24, 48)}  # samples seen so far
CLEAR_T = 3.0
CLEAR_LOSS = 0.04  # a smaller gap only shows which scaling makes the model bolder

_KEEPS_SCALE = (
    *RESHAPES,
    *RESIZES,
    *(Op.TRANSPOSE, Op.PAD, Op.DROPOUT, Op.CAST, Op.SLICE, Op.STRIDED_SLICE),
)


def own_rescaling(graph: Graph, image: Value) -> tuple[float, str] | None:
    """The factor by which the model itself scales the image, and the layer that starts it."""
    factor, layer = 1.0, None
    while len(consumers := graph.consumers(image)) == 1 and len(consumers[0].variables) == 1:
        (node,) = consumers
        if node.op in (Op.MUL, Op.DIV):
            (constant,) = (value for value in node.inputs if value.is_constant)
            size = float(np.abs(constant.real).mean()) or 1.0
            factor *= size if node.op == Op.MUL else 1 / size
            layer = layer or node.layer
        elif node.op not in (Op.ADD, Op.SUB, *_KEEPS_SCALE):
            break
        image = node.output
    return (factor, layer) if layer else None


def calibrated_range(graph: Graph, image: Value) -> tuple[float, float] | None:
    """The input's range as an earlier quantization, or quantization-aware training, found it."""
    for node in graph.consumers(image):
        if node.op == Op.QUANTIZE and (quant := node.output.quant):
            limits = np.iinfo(node.output.dtype)
            low, high = quant.dequantize(np.array([limits.min, limits.max])).tolist()
            return low, high
    return graph.source.ranges.get(image.name)


def batch_norm_distances(
    graph: Graph, data: Dataset, candidates: Sequence[Preprocess]
) -> dict[Preprocess, float]:
    """How far each scaling puts the first BatchNorm's input from the statistics that it learned.

    0 is a match; 1 is a mean one deviation off, or a deviation e times too large or small.
    """
    node = next((node for node in graph.nodes if node.op == Op.BATCH_NORM), None)
    if node is None:
        return {}
    mean, variance = node.inputs[3].array, node.inputs[4].array
    if not mean.any() or not variance.max() > 0:  # never trained
        return {}
    alive = variance > 1e-4 * variance.max()
    stem = graph.between(graph.inputs, [node.input])
    for dropout in [node for node in stem.nodes if node.op == Op.DROPOUT][::-1]:
        kept = stem.with_nodes(node for node in stem.nodes if dropout.output not in node.outputs)
        stem = kept.substitute({dropout.output: dropout.input})
    runner = Runner(stem) if stem.nodes else None
    samples = data.subset(spread(len(data), STATISTICS_SAMPLES))
    places = spread(node.input.size // len(mean), STATISTICS_PLACES)

    def distance(candidate: Preprocess) -> float:
        view = samples.with_preprocess(candidate)
        outputs = runner.map(view) if runner else view
        number = 0 if runner else graph.inputs.index(stem.outputs[0])
        seen = np.concatenate([each[number].reshape(-1, len(mean))[places] for each in outputs])
        seen = seen[:, alive].astype(np.float64)
        shift = (seen.mean(axis=0) - mean[alive]) / np.sqrt(variance[alive])
        stretch = np.log(seen.var(axis=0) / variance[alive] + 1e-12) / 2
        return float(np.nan_to_num(np.hypot(shift, stretch).mean(), nan=math.inf))

    return {candidate: distance(candidate) for candidate in candidates}


@dataclass
class Trial:
    """One scaling's results on labelled samples."""

    tally: Tally
    losses: list[float]
    saturated: list[bool]

    @property
    def score(self) -> float:
        return self.tally.ratios().score()

    def clearly_beats(self, other: Trial) -> bool:
        gaps = np.array(other.losses) - np.array(self.losses[: len(other.losses)])
        error = gaps.std(ddof=1) / math.sqrt(len(gaps)) if len(gaps) > 3 else math.inf
        return bool(gaps.mean() > max(CLEAR_LOSS, CLEAR_T * error))


def race(
    graph: Graph, data: Dataset, candidates: Sequence[Preprocess], favourite: Preprocess | None
) -> tuple[dict[Preprocess, Trial], list[Preprocess]]:
    """Try the scalings on ever more labelled samples, dropping those that are clearly worse.

    Gives every trial, and the scalings that are left, best first. Nothing without usable labels.
    """
    if data.kind not in TRIAL_ROUNDS:
        return {}, []
    rounds = TRIAL_ROUNDS[data.kind]
    samples = data.subset(np.random.default_rng(0).permutation(len(data))[: rounds[-1]])
    runner = Runner(graph)
    reading = read_outputs(graph, runner, samples[:4].with_preprocess(favourite or candidates[0]))
    if reading.head is None or not reading.labelled:
        return {}, []
    head = reading.head
    trials = {c: Trial(Tally(head, data.classes), [], []) for c in candidates}
    left = list(candidates)
    for start, stop in zip((0, *rounds), rounds):
        for candidate in left:
            view = samples[start:stop].with_preprocess(candidate)
            for position, outputs in enumerate(runner.map(view)):
                rows = np.nan_to_num(head.rows(outputs[head.output]))
                _add(trials[candidate], head, rows, np.asarray(view.target(position)))
        left.sort(key=lambda candidate: float(np.mean(trials[candidate].losses)))
        left = [c for c in left if not trials[left[0]].clearly_beats(trials[c])]
        if len(left) == 1 or (left[0] == favourite and start):
            break
    # A ReLU network fed 255 times too much is often still right, but absurdly sure.
    sane = [c for c in left if np.mean(trials[c].saturated) < 0.75]
    return trials, sane or left


def _add(trial: Trial, head: Head, rows: Array, target: Array) -> None:
    """The loss is bounded: half the Brier score, or 1 - soft foreground Dice."""
    trial.tally.add(head.decide(rows), target)
    p = head.probabilities(rows) * (target.ravel() >= 0)
    truth = target.ravel() == np.arange(head.classes)[:, None]
    if head.layout:
        overlap, total = (p * truth)[1:].sum(), p[1:].sum() + truth[1:].sum()
        trial.losses.append(float(1 - (2 * overlap + 1) / (total + 1)))
    else:
        trial.losses.append(float(np.square(p - truth).sum() / 2))
    trial.saturated.append(not head.layout and bool(np.sort(p[:, 0])[-2] < 1e-30))
