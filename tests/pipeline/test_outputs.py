"""Each output is judged for what it is."""

import numpy as np
import pytest

import edgeopt
from edgeopt.ir.builder import Builder
from edgeopt.ir.ops.names import Op
from edgeopt.runtime.litert import Runner
from tests.pipeline.colours import classifier, draw, outputs
from tests.safe_ops import assert_safe

PIXELS, LABELS = draw(700)
UNSEEN = draw(300, seed=7)[0]


def rewritten(graph, data=PIXELS, **keywords):
    return edgeopt.rewrite(graph, data, **{"preprocess": "0..1", "quantize": "tuned", **keywords})


def in_float(graph):
    return np.concatenate([out for (out,) in Runner(graph).map(UNSEEN[:, None] / 255)])


def head(weights, bias, last=None):
    b = Builder()
    x = b.dense(b.mean(b.input((1, 8, 8, 3)), (1, 2)), weights, bias)
    return b.graph(b.op(last, x) if last else x)


def decibels(result, graph):
    exact = in_float(graph)
    return 10 * np.log10(
        exact.var(axis=0) / np.square(outputs(result.tflite, UNSEEN) - exact).mean(0)
    )


def test_unlike_units_get_scales_of_their_own():
    graph = head(np.diag([400, 300, 1]), [200, 300, 0])
    result = rewritten(graph)
    assert (result.verdict, result.report["outputs"][0]["dtype"]) == ("passed", "float32")
    assert decibels(result, graph).min() > 30
    assert result.report["after"]["maps"] and not result.report["after"]["culprits"]


def test_with_one_scale_the_small_unit_is_a_miss():
    result = rewritten(head(np.diag([400, 300, 1]), [200, 300, 0]), quantize="minmax")
    assert result.verdict == "missed" and "Unit 2 of" in result.report["reason"]


def test_like_units_stay_uint8():
    result = rewritten(head(np.eye(3), [0, 0, 0]))
    assert (result.verdict, result.report["outputs"][0]["dtype"]) == ("passed", "uint8")
    assert_safe(result.tflite)


@pytest.mark.parametrize("units", [68, 1404])
def test_key_points_that_ignore_the_image_miss(rng, units):
    template, moves = rng.uniform(0.1, 0.9, units), rng.normal(0, 0.02, (units, 3))
    blind, marks = head(0 * moves, template), head(moves, template)
    found = edgeopt.evaluate(blind, PIXELS, marks, preprocess="0..1").report["accuracy"]
    assert found["verdict"] == "missed" and found["outputs"][0]["snr_db"] < 1
    assert np.median(decibels(rewritten(marks), marks)) > 25


def test_features_are_not_held_to_their_all_but_dead_units(rng):
    bias = np.where(np.arange(64) == 0, -0.671, 0)
    weights = np.where(np.arange(64)[:, None] == 0, [1, 0, 0], rng.normal(size=(64, 3)))
    assert rewritten(head(weights, bias, Op.RELU), quantize="minmax").verdict == "passed"


def test_tiny_scores_are_not_handed_over_as_a_constant():
    graph = head([[6, 0, 0]], [-12], Op.LOGISTIC)
    for data in (PIXELS, (PIXELS, (LABELS == 2).astype(int))):
        assert rewritten(graph, data).verdict in ("unverified", "missed")
    fine = rewritten(graph, task="other")
    assert fine.verdict == "passed" and decibels(fine, graph) > 25
    assert rewritten(graph, task="other", quantize="minmax").verdict == "missed"


def test_one_faint_finding_among_several_keeps_its_score():
    graph = head([[40, 0, 0], [0, 0, 6]], [-12, -12], Op.LOGISTIC)
    data = PIXELS, np.stack([LABELS > 0, LABELS == 3], axis=1).astype(int)
    coarse, fine = rewritten(graph, data, quantize="minmax"), rewritten(graph, data)
    assert coarse.verdict == "missed" and "never reaches 0.5" in coarse.report["reason"]
    assert fine.verdict == "passed" and decibels(fine, graph)[1] > 20


def test_a_diffuse_softmax_over_many_classes_is_fine_enough_or_withheld(rng):
    weights = rng.normal(0, 2, (1000, 3))
    graph = head(weights, -weights @ PIXELS.mean(axis=(0, 1, 2)) / 255, Op.SOFTMAX)
    for method in ("minmax", "tuned"):
        result = rewritten(graph, quantize=method)
        kept = np.mean(outputs(result.tflite, UNSEEN).argmax(1) == in_float(graph).argmax(1))
        assert kept > 0.9 or result.verdict in ("unverified", "missed")


@pytest.mark.parametrize(
    ("last", "labelled"), [(Op.ARG_MAX, True), (Op.LOG_SOFTMAX, False), (None, False)]
)
def test_these_are_classifiers_too(tmp_path, last, labelled):
    np.savez(tmp_path / "data.npz", x=PIXELS, **({"y": LABELS} if labelled else {}))
    found = rewritten(classifier(last=last), tmp_path / "data.npz").report["accuracy"]
    assert (found["task"], found["labelled"], found["verdict"]) == ("classes", labelled, "passed")


def test_the_task_settles_doubt():
    unsure = head(np.eye(3) - 1 / 3, [-0.02, -0.03, 0.05])
    tasks = (rewritten(unsure, task=task).report["accuracy"]["task"] for task in (None, "classes"))
    assert tuple(tasks) == ("other", "classes")
    assert rewritten(classifier(), task="other").report["accuracy"]["task"] == "other"
    with pytest.raises(edgeopt.DataError, match="--task masks suits none"):
        rewritten(classifier(), task="masks")


def test_an_index_map_with_a_channel_axis_takes_masks_of_three_classes(rng):
    b = Builder()
    x = b.conv(b.input((1, 8, 8, 3)), np.eye(3).reshape(3, 1, 1, 3))
    graph = b.graph(b.op(Op.EXPAND_DIMS, b.op(Op.ARG_MAX, x, b.ints(3), dtype=np.int32), b.ints(3)))
    masks = rng.integers(0, 3, (60, 8, 8))
    pixels = (np.eye(3)[masks] * 200 + rng.integers(0, 50, (60, 8, 8, 3))).astype(np.uint8)
    found = rewritten(graph, (pixels, masks)).report["accuracy"]
    assert (found["task"], found["candidate"]["score"]) == ("masks", 100)


def test_score_logits_that_can_never_be_positive_miss_whatever_the_floor(rng):
    b = Builder()
    x = b.conv(b.input((1, 20, 20, 1)), [[[[9000]]]], [-8995])
    pixels = rng.integers(0, 256, (80, 20, 20, 1), np.uint8)
    result = rewritten(b.graph(b.reshape(x, (1, 100, 4))), pixels, min_snr=5)
    assert outputs(result.tflite, pixels).max() <= 0
    assert result.verdict == "missed" and "(as scores)" in result.report["reason"]
