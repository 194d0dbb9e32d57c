"""What a model's outputs mean: classes, several labels, masks, or just numbers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from edgeopt.data.balance import Predict
from edgeopt.data.dataset import Dataset
from edgeopt.data.layout import Layout, first_image
from edgeopt.data.source import listed
from edgeopt.ir.graph import Graph
from edgeopt.ir.node import Array, Node, Value
from edgeopt.ir.ops.names import RESHAPES, RESIZES, Op
from edgeopt.runtime.litert import Runner, in_parallel

Task = Literal["classes", "multilabel", "masks", "other"]
Form = Literal["softmax", "sigmoid", "logits", "indices"]

PROBED_SAMPLES = 16
PROBED_VALUES = 2**20  # a few large maps say as much as many small vectors

_LINEAR = (Op.FULLY_CONNECTED, Op.CONV_2D)
_MOVED_NUMBERS = (*RESHAPES, *RESIZES, Op.TRANSPOSE, Op.QUANTIZE, Op.DEQUANTIZE, Op.CAST)


@dataclass(frozen=True)
class Head:
    """The output that makes the model's decisions: one for the image, or one for each pixel."""

    output: int
    form: Form
    units: int
    classes: int
    layout: Layout | None = None
    exclusive: bool = True  # one class a place; otherwise each unit says yes or no

    @property
    def task(self) -> Task:
        return "masks" if self.layout else "classes" if self.exclusive else "multilabel"

    @property
    def first_scored(self) -> int:
        """Class 0 of a mask is the background, which mean Dice leaves out."""
        return int(self.layout is not None and self.exclusive)

    def rows(self, output: Array) -> Array:
        """The output as (places, units)."""
        return (self.layout.to_image(output) if self.layout else output).reshape(-1, self.units)

    def decide(self, rows: Array) -> Array:
        """A class for each place, or a yes or no for each place and unit."""
        if self.form == "indices":
            return rows[:, 0].astype(np.intp)
        if self.exclusive and self.units > 1:
            return _first_largest(rows)
        yes = rows > (0.5 if self.form == "sigmoid" else 0)
        return yes[:, 0].astype(np.intp) if self.exclusive else yes

    def probabilities(self, rows: Array) -> Array:
        """As (classes, places), where sums over the classes are fast."""
        planes: Array = np.ascontiguousarray(rows.T, np.float32)
        if self.form == "indices":
            return np.asarray(planes == np.arange(self.classes)[:, None], np.float32)
        if self.units == 1 or not self.exclusive:
            yes = planes.clip(0, 1) if self.form == "sigmoid" else (1 + np.tanh(planes / 2)) / 2
            return np.concatenate([1 - yes, yes]) if self.exclusive else yes
        planes = np.exp(planes - planes.max(axis=0)) if self.form == "logits" else planes.clip(0)
        shares: Array = planes / np.maximum(planes.sum(axis=0), 1e-30)
        return shares


@dataclass(frozen=True)
class Reading:
    """How a model's outputs and a data set's targets go together."""

    head: Head | None
    labelled: bool  # the targets can score the head
    warnings: tuple[str, ...] = ()

    @property
    def task(self) -> Task:
        return self.head.task if self.head else "other"


def read_outputs(graph: Graph, runner: Runner, data: Dataset, eager: bool = False) -> Reading:
    """Find the head from the last ops, the targets, and the outputs for a few samples.

    `eager` takes a sigmoid that says no to all of those for one whose findings are rare.
    """
    if not len(data):
        return Reading(None, False)
    count = max(2, min(PROBED_SAMPLES, PROBED_VALUES // (8 * sum(v.size for v in graph.outputs))))
    probed = list(runner.map(data[:: max(1, len(data) // count)][:count]))
    image = first_image(data.signature.inputs)
    found = []
    for number, value in enumerate(graph.outputs):
        if head := _possible_head(graph, number, value, image, [run[number] for run in probed]):
            rows = np.concatenate([head.rows(run[number]) for run in probed])
            found.append((head, rows))
    found.sort(key=lambda pair: -len(pair[1]))  # the finest of a deeply supervised model's maps

    for head, _ in found:
        if suited := _suited_to_targets(head, data):
            return Reading(suited, True)
    warnings = [_mismatch(found[0][0], data)] if found and data.kind in ("labels", "masks") else []
    for head, rows in found if data.kind != "values" else []:
        if head.form in ("softmax", "indices"):
            return Reading(head, False, tuple(warnings))
        if len(graph.outputs) == 1 and (guess := _guessed(head, rows, eager)):
            meaning = "logits" if head.form == "logits" else "probabilities"
            warnings.append(f"With no labels to go by, the output was read as class {meaning}.")
            return Reading(guess, False, tuple(warnings))
    return Reading(None, False, tuple(warnings))


def class_amounts(graph: Graph) -> Predict:
    """For balancing unlabelled data: how many places of each class the model sees in a sample."""

    def predict(data: Dataset) -> Array | None:
        runner = Runner(graph)
        head = read_outputs(graph, runner, data, eager=True).head
        if head is None:
            return None

        def amounts(position: int) -> Array:
            decided = head.decide(head.rows(runner(*data[position])[head.output]))
            if head.exclusive:
                return np.bincount(decided, minlength=head.classes)
            return np.asarray(decided.sum(axis=0))

        return np.array(list(in_parallel(amounts, len(data))))

    return predict


def before_softmax(graph: Graph) -> tuple[Value, ...]:
    """The outputs, or their logits, which show errors that a confident softmax hides."""
    lasts = map(graph.producer, graph.outputs)
    return tuple(
        last.input if last and last.op == Op.SOFTMAX else output
        for last, output in zip(lasts, graph.outputs)
    )


def _origin(graph: Graph, value: Value, through: Sequence[str]) -> Node | None:
    node = graph.producer(value)
    while node and node.op in through:
        node = graph.producer(node.input)
    return node


def _possible_head(
    graph: Graph, number: int, value: Value, image: Layout | None, probed: list[Array]
) -> Head | None:
    layout = Layout.of_map(value.shape[1:], image)
    if layout is None and sum(side > 1 for side in value.shape) > 1:
        return None
    units = layout.channels if layout else value.size
    node = _origin(graph, value, _MOVED_NUMBERS)
    if node and node.op == Op.ARG_MAX and units == 1:
        return Head(number, "indices", 1, node.input.shape[node.inputs[1].ints[0]], layout)
    head = Head(number, "logits", units, max(2, units), layout)
    rows = np.concatenate([head.rows(output) for output in probed])
    sums_to_one = rows.min() >= 0 and np.allclose(rows.sum(axis=1), 1, atol=0.02)
    form: Form = "logits"
    if node and node.op == Op.LOGISTIC:
        form = "sigmoid"
    elif units > 1 and (sums_to_one or (node and node.op == Op.SOFTMAX)):
        form = "softmax"
    elif rows.min() >= 0 and rows.max() <= 1 and not (node and node.op in _LINEAR):
        form = "sigmoid"  # under another spelling
    return Head(number, form, units, head.classes, layout)


def _suited_to_targets(head: Head, data: Dataset) -> Head | None:
    if data.kind == ("masks" if head.layout else "labels"):
        fewer_allowed = head.form == "indices" and len(data.classes) < head.classes
        return head if len(data.classes) == head.classes or fewer_allowed else None
    if data.kind != "values" or head.form not in ("sigmoid", "logits"):
        return None
    size = head.units * (head.layout.height * head.layout.width if head.layout else 1)
    targets = [np.asarray(data.target(i)) for i in range(min(len(data), PROBED_SAMPLES))]
    if all(target.size == size and np.isin(target, (0, 1)).all() for target in targets):
        return Head(head.output, head.form, head.units, head.units, head.layout, exclusive=False)
    return None


def _guessed(head: Head, rows: Array, eager: bool) -> Head | None:
    """A classifier is sure of most answers and gives several; a regressor's numbers are not so."""
    if head.form == "sigmoid":
        guess = Head(head.output, head.form, head.units, head.units, head.layout, exclusive=False)
        is_sure = np.mean(np.abs(rows - 0.5) > 0.4) >= 0.6 and (eager or rows.max() > 0.5)
        return (head if head.units == 1 else guess) if is_sure else None
    if head.units == 1 or not -100 < rows.min() < 0 < rows.max() < 100:
        return None
    is_sure = np.median(head.probabilities(rows).max(axis=0)) >= 0.8
    return head if is_sure and len(np.unique(head.decide(rows))) > 1 else None


def _mismatch(head: Head, data: Dataset) -> str:
    if data.kind != ("masks" if head.layout else "labels"):
        return f"The data's {data.kind} do not match the model's outputs, so they were not used."
    return (
        f"The classes do not match the model's outputs: the data has {len(data.classes)} and the "
        f"model {head.classes}, so the labels ({listed([*data.classes], 10)}) were not used. "
        "List the model's classes, in its order, in a labels.txt beside the data."
    )


def _first_largest(rows: Array) -> Array:
    """argmax over the last axis, which NumPy is slow at when that axis is short."""
    if rows.shape[1] > 8 or len(rows) < 1000:
        return np.asarray(rows.argmax(axis=1))
    first, *others = np.ascontiguousarray(rows.T)
    largest, winner = first, np.zeros(len(rows), np.uint8)
    for index, plane in enumerate(others, 1):
        winner = np.maximum(winner, (plane > largest) * np.uint8(index))
        largest = np.maximum(largest, plane)
    return winner
