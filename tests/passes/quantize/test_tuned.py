from dataclasses import replace

import numpy as np
import pytest

from edgeopt.ir.builder import Builder
from edgeopt.ir.graph import Source
from edgeopt.ir.ops.names import Op
from edgeopt.passes.quantize.apply import apply
from edgeopt.passes.quantize.bias import correct_biases
from edgeopt.passes.quantize.search import tune
from edgeopt.passes.quantize.sensitivity import sensitivity
from edgeopt.passes.quantize.tuned import Recipe
from edgeopt.runtime.litert import Runner
from tests.passes.quantize.models import (
    calibrated,
    calibrator,
    data_for,
    equalized,
    lopsided,
    noise,
    w,
)

BOTH_WAYS = pytest.mark.parametrize("weighed", [False, True], ids=["by ranges", "by effect"])
SITES = [(name, "edgetpu") for name in ("swish", Op.HARD_SWISH, Op.RELU)] + [(Op.HARD_SWISH, "cpu")]


@pytest.mark.parametrize(("activation", "target"), SITES)
@BOTH_WAYS
def test_equalization_is_equal_in_float_and_far_better_in_int8(activation, target, weighed):
    graph = lopsided(activation, target)
    unseen = data_for(graph, seed=1)
    changed = equalized(graph, data_for(graph), weighed)
    assert noise(graph, changed, unseen) < 1e-10
    before, after = (calibrated(each, target).quantized() for each in (graph, changed))
    assert noise(graph, after, unseen) < noise(graph, before, unseen) / 10


@BOTH_WAYS
def test_equalization_follows_adds_concats_and_flattens_and_stays_under_relu6(rng, weighed):
    b = Builder()
    x = b.input((1, 6, 6, 3))

    def conv(x, seed, activation):
        gain = rng.uniform(0.02, 3, (8, 1, 1, 1))
        weights = gain * w(8, 3, 3, x.channels, seed=seed)
        return b.conv(x, weights, fused_activation_function=activation)

    first = conv(x, 0, "RELU6")
    residual = b.add(b.add(first, conv(first, 1, "NONE")), 0.5)
    joined = b.pool(Op.MAX_POOL_2D, b.concat([residual, conv(x, 2, "RELU")]), 2)
    graph = b.graph(b.dense(b.reshape(joined, (1, -1)), w(4, 144)))
    data = data_for(graph)
    changed = equalized(graph, data, weighed)
    assert not np.allclose(changed.nodes[0].weights.array, graph.nodes[0].weights.array)
    assert noise(graph, changed, data) < 1e-10


@BOTH_WAYS
def test_equalization_leaves_a_codebook_alone(weighed):
    graph = replace(lopsided(Op.RELU), source=Source(keep={"depthwise": "clusters"}))
    changed = equalized(graph, data_for(graph), weighed)
    np.testing.assert_array_equal(changed.nodes[1].weights.array, graph.nodes[1].weights.array)


def test_bias_correction_removes_the_mean_error():
    b = Builder()
    weights = np.full((2, 1, 1, 64), 0.4 / 127)  # each rounds to zero
    weights[..., 0] = 1
    graph = b.graph(b.conv(b.input((1, 4, 4, 64)), weights))
    data = data_for(graph, arrays=np.random.default_rng(0).uniform(0.5, 1, (32, 4, 4, 64)))
    setting = calibrated(graph, data=data)

    def mean_error(candidate):
        pairs = zip(Runner(graph).map(data), Runner(apply(candidate, setting.plan)).map(data))
        return abs(np.mean([exact[0] - got[0] for exact, got in pairs]))

    assert mean_error(graph) > 0.1
    assert mean_error(correct_biases(graph, setting.plan, list(data))) < 0.005


def test_one_wild_calibration_sample_does_not_set_the_inner_ranges(rng):
    b = Builder()
    hidden = b.dense(b.op(Op.EXP, b.input((1, 16))), w(16, 16), fused_activation_function="RELU")
    graph = b.graph(b.op(Op.TANH, b.dense(hidden, 0.3 * w(4, 16))))
    arrays = rng.uniform(-1, 1, (100, 16))
    unseen = data_for(graph, arrays=arrays[50:])
    arrays[0] = 6
    data = data_for(graph, arrays=arrays[:50])
    steps = calibrator(graph, "cpu", data)
    best, _ = tune(steps, lambda candidate: noise(graph, candidate, unseen))
    assert noise(graph, steps.config(Recipe()).quantized(), unseen) > 0.5
    assert noise(graph, steps.config(best).quantized(), unseen) < 0.02


def test_a_step_that_does_not_lower_the_output_error_is_not_kept():
    graph = lopsided("swish")
    errors = iter(range(1, 10))
    best, trials = tune(calibrator(graph), lambda _: next(errors))
    assert best == Recipe()
    assert [trial.kept for trial in trials] == [True] + [False] * (len(trials) - 1)


def test_sensitivity_names_the_layer_at_fault():
    graph = lopsided("swish")
    found = sensitivity(calibrated(graph), list(data_for(graph)[:4]), layers=3)
    assert found[0].layer == "stem"
    assert found[0].share > 0.9


@pytest.mark.parametrize(
    "activation",
    [
        lambda b, x: b.mul(x, b.op(Op.LOGISTIC, b.add(x, -1))),
        lambda b, x: b.prelu(x, b.conv(x, w(8, 1, 1, 8))),
    ],
    ids=["shifted swish", "computed slope"],
)
@BOTH_WAYS
def test_equalization_is_equal_in_float_around_near_misses(activation, weighed):
    b = Builder()
    gain = np.array([100.0] + [1.0] * 7)
    x = b.conv(b.input((1, 6, 6, 3)), w(8, 3, 3, 3) * gain[:, None, None, None])
    graph = b.graph(b.depthwise(activation(b, x), w(1, 3, 3, 8) / gain))
    data = data_for(graph)
    assert noise(graph, equalized(graph, data, weighed), data) < 1e-10


def test_a_far_limit_does_not_widen_a_range():
    b = Builder()
    graph = b.graph(b.op(Op.MAXIMUM, b.conv(b.input((1, 6, 6, 3)), w(8, 3, 3, 3)), -1e9))
    assert noise(graph, calibrated(graph).quantized(), data_for(graph)) < 1e-3
