"""A detector with the outputs that Frigate reads, or the reason that it cannot have them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

import numpy as np

from edgeopt.analysis.ending import ending
from edgeopt.errors import ModelError
from edgeopt.evaluation.detection.head import BoxFormat, WidthHeight, grid
from edgeopt.evaluation.detection.heads.frigate import BINS, STRIDES, Frigate, corners_of
from edgeopt.formats.ends import described_anew
from edgeopt.ir.builder import Builder
from edgeopt.ir.graph import Graph
from edgeopt.ir.node import Array, Node, Value
from edgeopt.ir.ops.names import DETECTION_POSTPROCESS
from edgeopt.ir.pointwise import logistic
from edgeopt.passes.learned_ranges import clipped
from edgeopt.passes.lower import runnable
from edgeopt.runtime.litert import Runner
from edgeopt.text import listed

_SAME_BOX = 1e-3  # of the frame: float16 constants round a grid about so much
_SAME_SCORE, _NO_SCORE = 1e-2, 1e-7  # a share of the score, and what float32 loses beside 1
_ORDERS: tuple[Literal["corners", "centre and size"], ...] = "centre and size", "corners"
_HEADS = (
    "Frigate reads a model that ends in TFLite_Detection_PostProcess, or a YOLO with 16 bins for "
    "each side of a box at strides 8, 16 and 32, such as YOLOv8, v9 or 11 without NMS."
)


def both_in_frigates_form(canonical: Graph, running: Graph) -> tuple[Graph, Graph]:
    """`running` is the same model for LiteRT. A quantized one runs with its own ops."""
    graph = in_frigates_form(canonical)
    return graph, in_frigates_form(running) if graph.is_quantized else runnable(clipped(graph))


def in_frigates_form(graph: Graph) -> Graph:
    """A float graph has to be canonical."""
    frame = frame_of(graph)
    if node := postprocess_of(graph):  # its own order is Frigate's
        is_ready = graph.outputs == node.outputs
        part = graph.between(graph.inputs, node.outputs)
        return graph if is_ready else described_anew(part, graph)
    if frame[0] % STRIDES[-1]:
        raise refusal(graph, f"its side, {frame[0]}, is no multiple of {STRIDES[-1]}. {_HEADS}")
    if yolo_head(graph):
        return graph
    if graph.is_quantized:
        raise refusal(graph, "it is quantized, and has other outputs. Name the float model.")
    bins, logits = _last_maps(graph, frame)
    if logits[0].channels in (1, 4 * BINS):
        raise refusal(
            graph,
            f"its number of classes is {logits[0].channels}. Frigate knows the scores by their "
            f"being more than 1 and not {4 * BINS} to a row: train it with one more class.",
        )
    b = Builder(graph.values)
    outputs = _joined(b, bins, "box_bins"), _joined(b, logits, "class_logits")
    part = graph.with_nodes((*graph.nodes, *b.nodes)).between(graph.inputs, outputs)
    part = described_anew(part, graph)
    return replace(part, source=replace(part.source, properties={}))


def postprocess_of(graph: Graph) -> Node | None:
    codes = ((node, node.attrs.get("custom_code")) for node in graph.nodes)
    return next((node for node, code in codes if code == DETECTION_POSTPROCESS), None)


def yolo_head(graph: Graph) -> Frigate | None:
    return Frigate.of_shapes([y.shape for y in graph.outputs], frame_of(graph))


def frame_of(graph: Graph) -> WidthHeight:
    match [x.shape for x in graph.inputs]:
        case [(1, height, width, 3)] if height == width:
            return width, height
        case [(1, height, width, 3)]:
            raise refusal(
                graph,
                f"it takes {height}x{width} pixels, and Frigate's regions are square, so every "
                "object would be stretched. Export it with a square input.",
            )
    raise refusal(graph, "Frigate gives a model one colour image, and it takes something else.")


def refusal(graph: Graph, reason: str) -> ModelError:
    return ModelError(f"{graph.source.name} cannot be written for Frigate: {reason}")


def _last_maps(graph: Graph, frame: WidthHeight) -> tuple[list[Value], list[Value]]:
    """For each stride, the maps that give the model's own boxes and scores by Frigate's decoding.

    They are known by their values on a probe, since every exporter spells the head in its own way.
    """
    last, sides = ending(graph), [frame[0] // stride for stride in STRIDES]
    read = (x for node in graph.nodes if node in last for x in node.variables)
    maps = [x for x in read if x.rank == 4 and x.shape[1] == x.shape[2] in sides]
    watched = tuple(dict.fromkeys((*graph.outputs, *maps)))
    probe = np.random.default_rng(0).random(graph.inputs[0].shape, np.float32)
    numbers = dict(zip(watched, Runner(runnable(replace(graph, outputs=watched)))(probe)))
    cells, sizes = grid(frame, STRIDES)
    table = _table([numbers[y] for y in graph.outputs], len(cells))
    bins, logits = list[Value](), list[Value]()
    for side, end in zip(sides, np.cumsum(np.square(sides))):
        at = slice(end - side**2, end)
        rows = {x: numbers[x].reshape(side**2, -1) for x in maps if x.shape[1] == side}
        wide = [x for x in rows if x.channels == 4 * BINS]
        boxes = {x: corners_of(rows[x], cells[at], sizes[at]) for x in wide}
        bins += [x for x in boxes if _has_boxes(table[at], boxes[x], frame)][:1]
        logits += [x for x in rows if _has_scores(table[at], rows[x])][:1]
    if len(bins + logits) < 2 * len(STRIDES) or len({x.channels for x in logits}) > 1:
        shapes = listed([list(y.shape) for y in graph.outputs])
        raise refusal(graph, f"its outputs, {shapes}, are those of another head. {_HEADS}")
    return bins, logits


def _table(outputs: list[Array], rows: int) -> Array:
    """Those that have a row or a column for each cell, side by side."""
    parts = [np.moveaxis(y, y.shape.index(rows), 0) for y in outputs if rows in y.shape]
    return np.hstack([np.zeros((rows, 0)), *(each.reshape(rows, -1) for each in parts)])


def _has_boxes(table: Array, corners: Array, frame: WidthHeight) -> bool:
    formats = [BoxFormat(order, unit) for order in _ORDERS for unit in ((1, 1), frame)]
    readings = (each.corners(part) for part in _columns(table, 4) for each in formats)
    return any(np.allclose(each, corners, rtol=_SAME_BOX, atol=_SAME_BOX) for each in readings)


def _has_scores(table: Array, logits: Array) -> bool:
    scores, parts = logistic(logits.astype(np.float64)), _columns(table, logits.shape[1])
    return any(np.allclose(each, scores, rtol=_SAME_SCORE, atol=_NO_SCORE) for each in parts)


def _columns(table: Array, count: int) -> Iterator[Array]:
    return (table[:, start : start + count] for start in range(table.shape[1] - count + 1))


def _joined(b: Builder, maps: list[Value], name: str) -> Value:
    b.layer = name
    joined = b.concat([b.reshape(x, (1, -1, x.channels)) for x in maps], axis=1)
    named = replace(joined, name=b.name(name))
    b.nodes[-1] = replace(b.nodes[-1], outputs=(named,))
    return named
