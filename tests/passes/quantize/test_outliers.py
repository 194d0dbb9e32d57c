"""A rare finding reaches as far as an outlier does, and has to survive what clips those."""

import numpy as np
import pytest

import edgeopt
from edgeopt.ir.builder import Builder
from edgeopt.ir.ops.names import Op
from edgeopt.passes.quantize.outliers import WILD, rare_samples, robust_ranges
from edgeopt.passes.quantize.statistics import collect
from edgeopt.runtime.litert import Runner


def scans(rng, count, lesions):
    """Dark noise. The first few have a bright spot."""
    pixels = rng.integers(0, 20, (count, 12, 12, 1), np.uint8)
    pixels[:lesions, 4:6, 4:6] = rng.integers(200, 256, (lesions, 1, 1, 1))
    return pixels


def brightness(b):
    return b.op(Op.RELU, b.conv(b.input((1, 12, 12, 1)), np.ones((4, 1, 1, 1))))


def answers(model, pixels):
    return np.concatenate([out[0] for out in Runner(model).map((pixels / 255)[:, None])])


@pytest.mark.parametrize("labelled", [False, True])
def test_a_class_of_one_in_200_is_still_found(rng, labelled):
    b = Builder()
    features = brightness(b)
    both = b.concat([b.op(Op.REDUCE_MAX, features, b.ints([1, 2])), b.mean(features, (1, 2))])
    weights = np.array([[0, 200], [0, -200], [40, 0]]).repeat(4, axis=1)
    graph = b.graph(b.op(Op.SOFTMAX, b.dense(both, weights, [-29.8, 29.8, -60])))
    pixels = scans(rng, 2000, 10)
    labels = answers(graph, pixels).argmax(axis=1)
    assert np.flatnonzero(labels == 2).tolist() == list(range(10))

    data = (pixels, labels) if labelled else pixels
    result = edgeopt.rewrite(graph, data, preprocess="0..1", quantize="tuned")
    assert answers(result.tflite, pixels[:10]).argmax(axis=1).tolist() == [2] * 10


@pytest.mark.parametrize("seed", range(3))
def test_tiny_lesions_are_drawn_and_kept_without_masks(rng, seed):
    b = Builder()
    graph = b.graph(b.op(Op.LOGISTIC, b.conv(brightness(b), np.full((1, 1, 1, 4), 4), [-7])))
    pixels = scans(rng, 1200, 12)
    options = {"preprocess": "0..1", "quantize": "tuned", "seed": seed}
    result = edgeopt.rewrite(graph, pixels, eval_data=pixels[:20], **options)
    assert result.report["calibration"]["mix"]["basis"] == "predictions"
    np.testing.assert_array_equal(answers(result.tflite, pixels[:12]) > 0.5, pixels[:12] > 128)


@pytest.mark.parametrize(("lesions", "is_cut"), [(1, True), (3, False)])
def test_one_unusual_answer_is_an_outlier_and_several_are_not(rng, lesions, is_cut):
    b = Builder()
    hidden = brightness(b)
    last = b.conv(hidden, np.ones((1, 1, 1, 4)))
    graph = b.graph(b.reshape(last, (1, -1)))
    seen = collect(graph, (scans(rng, 100, lesions) / 255)[:, None])
    rare = rare_samples(graph, seen, None)
    assert rare == list(range(lesions))
    ranges = robust_ranges(graph, seen, WILD, rare)
    assert (ranges[hidden.name] != seen[hidden.name].range()) == is_cut
    assert ranges[last.name] == seen[last.name].range()  # it is the output, only reshaped


def test_no_class_is_rare_in_an_ordinary_mix_or_among_very_many():
    ordinary = np.eye(4)[np.arange(4).repeat([30, 40, 60, 70])]
    assert rare_samples(None, {}, ordinary) == rare_samples(None, {}, np.eye(200, 1000)) == []


def test_folders_that_are_not_the_models_classes_leave_a_rare_class_protected(rng):
    b = Builder()
    features = brightness(b)
    both = b.concat([b.op(Op.REDUCE_MAX, features, b.ints([1, 2])), b.mean(features, (1, 2))])
    weights = np.array([[0, 200], [0, -200], [40, 0]]).repeat(4, axis=1)
    graph = b.graph(b.op(Op.SOFTMAX, b.dense(both, weights, [-29.8, 29.8, -60])))
    by_site, others = (scans(rng, 200, 8), np.arange(200) % 2), scans(rng, 520, 10)
    labelled = others, answers(graph, others).argmax(axis=1)
    result = edgeopt.rewrite(
        graph, by_site, eval_data=labelled, preprocess="0..1", quantize="tuned"
    )
    assert (answers(result.tflite, others[:10]).argmax(axis=1) == 2).all()
