"""What int8 would ruin, and the ranges of what a tail reads."""

import numpy as np
import pytest

import edgeopt
from edgeopt.formats.tflite.reader import read_tflite
from edgeopt.ir.ops.names import Op
from edgeopt.passes.quantize.logits import logit_channels, useful_ranges
from edgeopt.passes.quantize.outliers import sane_extremes
from edgeopt.passes.quantize.statistics import Extremes
from edgeopt.report.terminal import show_analysis
from edgeopt.runtime.litert import Runner
from tests import heads
from tests.safe_ops import written_ops

UNSEEN = heads.pixels(20, seed=1)


def rewritten(graph, **keywords):
    options = {"preprocess": "0..1", "quantize": "minmax", "task": "other", **keywords}
    return edgeopt.rewrite(graph, heads.pixels(), **options)


def both_outputs(graph, result):
    exact = [out for (out,) in Runner(graph).map(np.float32(UNSEEN[:, None] / 255))]
    return np.array(exact), np.array([out for (out,) in Runner(result.tflite).map(UNSEEN[:, None])])


def worst_channel_db(graph, result):
    exact, ours = both_outputs(graph, result)
    signal, noise = exact.var(axis=0), np.square(ours - exact).mean(axis=0)
    by_channel = [each.reshape(-1, exact.shape[-1]).mean(axis=0) for each in (signal, noise)]
    return 10 * np.log10(np.divide(*by_channel)).min()


def scaled(net, x, count, factor):
    return net.conv(x, factor * net.random(count, 1, 1, x.channels))


def unlike_ranges(net, x):
    return net.concat([scaled(net, x, 4, 300), scaled(net, x, 4, 1)])


def one_small_channel_among_many(net, x):
    return net.concat([scaled(net, x, 40, 100), scaled(net, x, 1, 1), scaled(net, x, 39, 100)])


def a_join_that_arithmetic_hides(net, x):
    return net.op(Op.SUB, 1, net.reshape(unlike_ranges(net, x), (1, -1, 8)))


def strides(net, x):
    listed = net.reshape(net.op(Op.LOGISTIC, net.c(x, 4, 1)), (1, -1, 16))
    return net.mul(listed, np.r_[np.full(15, 640), 1])


def a_large_offset(net, x):
    return net.add(net.op(Op.TANH, net.c(x, 4, 1)), 100)


def soft_arg_max(net, x):
    heat = net.op(Op.SOFTMAX, net.reshape(scaled(net, x, 4, 1), (1, 1024)))
    return net.op(Op.SUM, net.mul(heat, np.arange(1024) % 32), net.ints([1]), keep_dims=True)


@pytest.mark.parametrize(
    "ending",
    [
        unlike_ranges,
        one_small_channel_among_many,
        a_join_that_arithmetic_hides,
        strides,
        a_large_offset,
        soft_arg_max,
    ],
)
def test_what_int8_would_ruin_is_left_in_float(ending):
    net, x = heads.body()
    graph = net.graph(ending(net, x))
    result = rewritten(graph)
    assert result.report["outputs"][0]["dtype"] == "float32" and result.report["after"]["maps"]
    assert worst_channel_db(graph, result) > 20


@pytest.mark.parametrize(
    "ending",
    [
        lambda net, x: net.concat([scaled(net, x, 4, 1.5), scaled(net, x, 4, 1)]),
        lambda net, x: net.concat([net.op(Op.LOGISTIC, net.c(x, 4)), scaled(net, x, 4, 0.1)]),
        lambda net, x: net.mul(net.op(Op.LOGISTIC, net.c(x, 4)), 640),
        lambda net, x: net.add(scaled(net, x, 3, 0.01), net.x),  # a faint change to the image
        lambda net, x: net.mean(net.op(Op.RELU, net.c(x, 64)), (1, 2)),
        lambda net, x: net.add(*(net.op(Op.SOFTMAX, net.c(x, 100, 1)) for _ in range(2))),
    ],
)
def test_what_int8_can_hold_keeps_its_bytes(ending):
    net, x = heads.body()
    report = rewritten(net.graph(ending(net, x))).report
    assert report["outputs"][0]["dtype"] == "uint8" and report["after"]["tail"] is None


@pytest.mark.parametrize("method", ["minmax", "tuned", "qat"])
def test_every_method_gives_the_originals_output_through_the_same_tail(method):
    graph = heads.with_a_grid()
    result = rewritten(graph, quantize=method, time_budget=1)
    assert result.verdict != "missed" and worst_channel_db(graph, result) > 25
    assert {("EXP", 1), ("CONCATENATION", 1)} <= set(written_ops(result.tflite))
    before, after = edgeopt.analyze(graph).report["tail"], result.report["after"]["tail"]
    assert before["crossing"] == after["crossing"] and before["causes"] == after["causes"]
    assert result.report["sensitivity"] and not result.report["after"]["compiler_flags"]
    assert edgeopt.analyze(result.tflite).ready_to_compile


def test_a_custom_op_reads_floats_from_the_body():
    result = rewritten(heads.with_postprocess(), quantize="tuned")
    graph = read_tflite(result.tflite)
    assert graph.nodes[-1].op == "CUSTOM" and all(v.is_float for v in graph.nodes[-1].inputs)
    assert result.report["after"]["maps"] and "PostProcess" in result.to_html()


def test_no_close_pass_approximates_what_the_tail_computes_exactly():
    net, x = heads.body()
    root = net.op(Op.SQRT, net.add(net.op(Op.LOGISTIC, net.c(x, 2)), heads.GRID))
    result = rewritten(net.graph(root))
    assert written_ops(result.tflite)[-1] == ("SQRT", 1) and result.report["after"]["maps"]


def test_the_terminal_tells_of_the_tail_and_gives_no_advice_on_it():
    analysis = edgeopt.analyze(rewritten(heads.with_a_grid()).tflite)
    text = " ".join(show_analysis(analysis.record).split())
    assert "on 3 tensors (2.0 KiB), for a predicted" in text and "It is there for ADD" in text
    assert "Maps up to its tail" in text and "CPU" not in text


def shared_layer(after_scores=lambda net, scores: scores, bias=-20):
    """Two box channels and six of scores, most of them far below any that counts."""
    net, x = heads.body()
    weights = net.random(8, 1, 1, 8) * np.r_[1, 1, [10] * 6][:, None, None, None]
    both = net.conv(x, weights, np.r_[0, 0, [bias] * 6])
    rows = net.transpose(net.reshape(both, (1, -1, 8)), (0, 2, 1))
    boxes, scores = net.slice(rows, (0, 0, 0), (1, 2, 256)), net.slice(rows, (0, 2, 0), (1, 6, 256))
    scores = after_scores(net, net.op(Op.LOGISTIC, scores))
    return net.graph(net.concat([net.op(Op.EXP, boxes), scores], 1)), both.name


def test_logits_are_followed_through_moves_channel_by_channel():
    graph, name = shared_layer()
    assert logit_channels(graph, {}, True)[name].tolist() == [False] * 2 + [True] * 6
    logged, name = shared_layer(lambda net, scores: net.op(Op.LOG, scores))
    assert not logit_channels(logged, {}, True)[name].any()


def test_logits_that_leave_the_file_are_followed_back_from_the_task():
    net, x = heads.body()
    both = net.c(x, 6, 1)
    graph = net.graph(net.reshape(both, (1, -1, 3)))
    marks = {0: np.broadcast_to([False, False, True], graph.outputs[0].shape)}
    assert logit_channels(graph, marks, False)[both.name].tolist() == [False, False, True] * 2
    assert logit_channels(graph, {}, False) == {}


def test_background_gives_up_its_steps_and_stays_background():
    graph, name = shared_layer()
    result = rewritten(graph)
    assert read_tflite(result.tflite).values[name].quant.scale[0] < 16 / 255
    exact, ours = (each[:, 0, 2:] for each in both_outputs(graph, result))
    assert exact.min() < 1e-15 and ours[exact < 1e-4].max() < 0.001


def test_other_channels_keep_their_range_and_a_quiet_level_has_room_for_an_object():
    extremes = {"mixed": np.array([[-30, -90.0], [2, 50]]), "quiet": np.array([[-90.0], [-6]])}
    marks = {"mixed": np.array([False, True]), "quiet": np.array([True])}
    assert useful_ranges(extremes, marks) == {"mixed": (-30, 7.6), "quiet": (-7.6, 7.6)}


def test_scores_that_are_all_faint_keep_their_range():
    found = useful_ranges({"faint": np.array([[-90.0], [-10]])}, {"faint": np.array([True])})
    assert found == {"faint": (-17.6, -10)}


def test_a_head_keeps_its_largest_box_but_not_a_sample_that_runs_away():
    highs = np.r_[np.full(37, 100.0), 180, 9000, 9500]
    seen = Extremes(np.stack([np.full(40, -20), highs])[..., None])
    assert sane_extremes(seen, []).tolist() == [[-20], [180]]
    assert sane_extremes(seen, [38, 39]).tolist() == [[-20], [9500]]  # they hold a rare class
