"""Lossy passes and training on detectors, which stop at the maps that the body ends in."""

from dataclasses import replace

import numpy as np
import pytest

import edgeopt
from edgeopt.analysis.ending import ending
from edgeopt.budget import Budget
from edgeopt.evaluation.detection.head import BoxFormat
from edgeopt.evaluation.detection.heads.custom import Custom
from edgeopt.evaluation.detection.heads.postprocess import PostProcess
from edgeopt.formats.tflite.writer import write_tflite
from edgeopt.ir.ops.names import Op
from edgeopt.passes.catalog import choose_passes
from edgeopt.passes.lower import runnable
from edgeopt.passes.optimize.latency import search_latency
from edgeopt.passes.quantize.levels import find_levels
from edgeopt.passes.recovery.recover import Distiller, apply_lossy
from edgeopt.runtime.litert import Runner
from edgeopt.training.batches import padded
from edgeopt.training.cells import CellDistillation
from edgeopt.training.hooks import TrainingStep
from tests import heads, squares
from tests.networks import Net, held_out, with_data

CELLS, BINS = 64, 4
BOXES = np.tile([0.1, 0.1, 0.5, 0.5], (CELLS, 1))


def swish(b, x):
    return b.mul(x, b.op(Op.LOGISTIC, x))


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def detector(finish, biases):
    """`finish` takes a row for each cell, which varies about these biases."""
    b = Net(norm=False)
    x = b.full("second", b.full("first", b.x, 16, 3, swish), 16, 3, swish)
    b.layer = "head"
    x = b.conv(x, b.weights(len(biases), 1, 1, 16), biases)
    b.layer = "ending"
    return b.graph(*finish(b, b.reshape(x, (1, CELLS, -1))))


def columns(b, rows, start, count):
    return b.slice(rows, (0, 0, start), (1, CELLS, count))


def with_bins(b, rows):
    """Four sides of four bins with a fixed mean, then three scores."""
    bins = b.op(Op.SOFTMAX, b.reshape(columns(b, rows, 0, 4 * BINS), (1, CELLS, 4, BINS)))
    sides = b.conv(bins, np.linspace(0.1, 3, BINS).reshape(1, 1, 1, BINS))
    return swish(b, sides), b.op(Op.LOGISTIC, columns(b, rows, 4 * BINS, 3))


def binned():
    return detector(with_bins, [0] * 4 * BINS + [-5] * 3)


def decoded(graph, scores):
    """A context whose data has a head, with these scores of the outputs."""
    corners = BoxFormat("corners", (1, 1))
    head = Custom(classes=3, decode=lambda outputs: (BOXES, scores(outputs)), format=corners)
    return with_head(graph, head)


def with_head(graph, head):
    context = with_data(graph, count=48)
    return replace(context, data=replace(context.data, head=head))


def last_output(outputs):
    return outputs[-1][0]


def meanings(graph, context):
    (level,) = find_levels(graph, context.data, runnable)
    return {(c.form, c.is_gate): np.sort(c.places, axis=0).tolist() for c in level.channels}


def test_class_scores_are_the_gate_and_bins_are_compared_as_distributions():
    graph = binned()
    assert meanings(graph, decoded(graph, last_output)) == {
        ("softmax", False): np.arange(16).reshape(4, 4).tolist(),
        ("sigmoid", True): [16, 17, 18],
    }


def test_objectness_is_the_gate_though_a_sigmoid_reads_every_channel():
    graph = detector(lambda b, rows: [b.op(Op.LOGISTIC, rows)], [0, 0, 0, 0, -9, -4, -4, -4])
    context = decoded(graph, lambda outputs: outputs[0][0, :, 4:5] * outputs[0][0, :, 5:])
    assert meanings(graph, context) == {
        ("sigmoid", True): [4],
        ("sigmoid", False): [5, 6, 7],
        ("plain", False): [0, 1, 2, 3],
    }


def test_a_softmax_is_the_gate_if_it_has_a_background():
    def finish(b, rows):
        return columns(b, rows, 0, 4), b.op(Op.SOFTMAX, columns(b, rows, 4, 4))

    graph = detector(finish, [0] * 7 + [6])
    found = meanings(graph, decoded(graph, lambda outputs: outputs[1][0, :, :3]))
    assert found == {("softmax", True): [[7, 4, 5, 6]], ("plain", False): [0, 1, 2, 3]}


def test_scores_are_found_where_only_the_users_decoder_has_the_sigmoid():
    graph = detector(lambda b, rows: [rows], [-5, -5, -5, 0, 0, 0, 0])
    context = decoded(graph, lambda outputs: sigmoid(outputs[0][0, :, :3]))
    assert meanings(graph, context)["sigmoid", True] == [0, 1, 2]


def test_a_head_whose_scores_cannot_be_found_is_matched_everywhere():
    graph = detector(lambda b, rows: [rows], [0] * 7)
    context = decoded(graph, lambda outputs: outputs[0][0, :, :3].clip(0.01, 1))
    assert meanings(graph, context) == {}


def test_box_numbers_count_where_the_teacher_sees_an_object_and_scores_everywhere():
    graph = binned()
    (level,) = find_levels(graph, decoded(graph, last_output).data, runnable)
    (name,), teacher = level.names, np.zeros((1, 8, 8, 19), np.float32)
    teacher[..., 16:] = -12
    teacher[0, 0, 0, 16] = 3

    def loss(row, channel, change):
        student = teacher.copy()
        student[0, row, 0, channel] += change
        step = TrainingStep({name: teacher}, None, 0.0, {name: student}, [])
        return float(CellDistillation([level]).loss(step))

    assert loss(0, 0, 1) > 100 * loss(5, 0, 1) > 0
    assert loss(5, 17, 12) > loss(0, 0, 1)  # an object out of nothing
    assert loss(5, 17, 4) == pytest.approx(0, abs=1e-7)  # a score that still does not count


@pytest.mark.parametrize(
    "name",
    [
        "prune-channels:ratio=0.2:of=parameters",
        "hard-swish-to-relu6",
        "prune-weights",
        "cluster:clusters=3",
        "full-to-separable",
        "drop-second-conv",
    ],
)
def test_no_pass_touches_the_ending(name, monkeypatch):
    monkeypatch.setattr("edgeopt.passes.recovery.recover._ROUNDS", ())
    graph = binned()
    context, recovery = held_out(decoded(graph, last_output))
    result, record = apply_lossy(graph, choose_passes([name]), context, recovery)
    assert record.passes[0].changed

    def last(graph):
        nodes = (node for node in graph.nodes if node in ending(graph))
        return [
            (n.op, n.output.shape, [v.array.tolist() for v in n.inputs if v.is_constant])
            for n in nodes
        ]

    assert last(result) == last(graph) and len(last(graph)) == 9


def test_recovery_trains_the_body_behind_an_op_without_a_gradient(monkeypatch):
    monkeypatch.setattr("edgeopt.passes.recovery.recover._ROUNDS", ((40, 0.02),))
    graph = heads.with_postprocess()
    context = with_head(graph, PostProcess(classes=3, outputs=(0, 1, 2, 3)))
    first = next(node for node in graph.nodes if node.op == Op.CONV_2D)
    harmed = graph.substitute({first.weights: first.weights.with_data(first.weights.array * 0.8)})
    distiller = Distiller(graph, *held_out(context))
    recovered, _ = distiller.recover(harmed, until=60)
    before, after = distiller.rounds
    assert after.output_error < 0.5 * before.output_error
    assert len(Runner(runnable(recovered))(*context.data[0])) == 4


def test_boxes_are_padded_to_few_lengths():
    some, none, many = np.ones((3, 6)), np.ones((0, 6)), np.ones((33, 6))
    batch = padded([some, none])
    assert batch.shape == (2, 32, 6) and (batch[..., 4] >= 0).sum(axis=1).tolist() == [3, 0]
    assert padded([none]).shape == (1, 32, 6) and padded([some, many]).shape == (2, 64, 6)


def test_a_users_loss_gets_padded_boxes_and_every_output(monkeypatch):
    monkeypatch.setattr("edgeopt.passes.recovery.recover._ROUNDS", ((3, 1e-4),))
    seen = []

    def loss(boxes, outputs):
        seen.append([tuple(each.shape) for each in (boxes, *outputs)])
        return 0 * outputs[1]

    model, passes = write_tflite(squares.pair()), ["prune-weights:sparsity=0.7"]
    edgeopt.rewrite(model, squares.draw(100), passes=passes, loss=loss, quantize="minmax")
    assert seen[0] == [(4, 32, 6), (4, 64, 4), (4, 64, 2)]


def test_training_in_int8_works_on_a_detector_with_a_tail():
    model = write_tflite(squares.yolo())
    report = edgeopt.rewrite(model, squares.draw(120), quantize="qat", time_budget=3).report
    tuned, trained = report["quantization"]["rungs"]
    assert trained["name"] == "qat" and trained["output_error"] < 5 * tuned["output_error"]
    assert report["after"]["tail"] and report["accuracy"]["candidate"]["map50"] == 100


def with_idle_swishes(idle=6):
    """A chain of swishes that are as good as straight, with a bent one in its middle."""
    b = Net(norm=False)
    x = b.full("stem", b.x, 8, 3, act=None)
    for number in range(idle + 1):
        b.layer, shift = f"swish{number}", 0 if number == idle // 2 else 20
        x = swish(b, b.conv(x, np.eye(8).reshape(8, 1, 1, 8), np.full(8, shift)))
        b.layer = f"back{number}"
        x = b.conv(x, np.eye(8).reshape(8, 1, 1, 8), np.full(8, -shift))
    b.layer = "head"
    x = b.conv(x, 3 * b.weights(3, 1, 1, 8), [-6] * 3)
    return b.graph(b.op(Op.LOGISTIC, b.reshape(x, (1, CELLS, 3))))


def test_the_optimizer_takes_as_many_matches_as_hold_and_trains_on_nothing_hopeless(monkeypatch):
    monkeypatch.setattr("edgeopt.passes.optimize.latency._LEAST_MS", 0)
    monkeypatch.setattr("edgeopt.passes.recovery.recover._REACH", 0)
    graph = with_idle_swishes()
    search = search_latency(
        graph, *held_out(decoded(graph, last_output), budget=Budget(0.05)), graph
    )
    assert search.attempts[0].kept and "of the sure boxes" in search.attempts[0].reason
    _, fewest, most = search.kept
    assert 0 < len(fewest.matches) < len(most.matches) == 6 and most.duration < fewest.duration
    swapped = {layer for each in most.matches for layer in each.layers}
    assert swapped == {f"swish{number}" for number in (0, 1, 2, 4, 5, 6)}
    assert not any(each.steps for each in search.attempts)
