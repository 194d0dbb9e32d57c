from dataclasses import replace

import numpy as np
import pytest

from edgeopt.ir.builder import Builder
from edgeopt.ir.graph import Source
from edgeopt.ir.ops.names import Op
from edgeopt.passes.quantize.apply import apply
from edgeopt.passes.quantize.bias import correct_biases
from edgeopt.passes.quantize.plan import Scheme
from edgeopt.passes.quantize.rounding import with_compensated_rounding
from edgeopt.passes.quantize.tuned import Recipe
from edgeopt.runtime.litert import Runner
from edgeopt.targets.catalog import get_target
from tests.passes.quantize.models import calibrated, calibrator, data_for, noise, w

LAYERS = {
    "convolution": lambda b, x: b.conv(x, w(8, 3, 3, 6), stride=2),
    "grouped": lambda b, x: b.conv(x, w(8, 3, 3, 3), dilation=2),
    "depthwise": lambda b, x: b.depthwise(x, w(1, 3, 3, 12)),
    "transposed": lambda b, x: b.transpose_conv(x, w(4, 4, 4, 6), None, (16, 16), stride=2),
    "dense, in blocks": lambda b, x: b.dense(b.reshape(x, (1, -1)), w(8, 384)),
}


def alike(rng, count):
    """As in photos, neighbours are alike and the mean is not zero."""
    return 1 + rng.normal(size=(count, 1, 1, 1)) + 0.1 * rng.normal(size=(count, 8, 8, 6))


@pytest.mark.parametrize("target", ["edgetpu", "dpu"])
@pytest.mark.parametrize("layer", LAYERS)
def test_compensated_rounding_beats_the_nearest_steps_on_new_samples(layer, target, rng):
    b = Builder()
    graph = b.graph(LAYERS[layer](b, b.input((1, 8, 8, 6))))
    scheme, node = Scheme(get_target(target)), graph.nodes[-1]
    data, unseen = (data_for(graph, arrays=alike(rng, 64)) for _ in range(2))
    rounded = with_compensated_rounding(graph, scheme, list(data))
    weights, scales = (
        rounded.nodes[-1].weights.array,
        scheme.weight_scales(node, node.weights.array),
    )
    np.testing.assert_allclose(scheme.weight_scales(node, weights), scales, rtol=1e-5)
    assert np.abs(weights / scales - np.rint(weights / scales)).max() < 1e-3
    nearest = node.weights.with_data(np.rint(node.weights.array / scales) * scales)
    plain = graph.substitute({node.weights: nearest})
    assert noise(graph, rounded, unseen) < noise(graph, plain, unseen) / 2


def test_pruned_weights_are_left_alone(rng):
    b = Builder()
    b.layer = "pruned"
    graph = b.graph(b.conv(b.input((1, 8, 8, 6)), w(8, 3, 3, 6)))
    graph = replace(graph, source=Source(keep={"pruned": "zeros"}))
    assert with_compensated_rounding(graph, Scheme(get_target("cpu")), data_for(graph)) is graph


def test_biases_of_eight_bits_are_corrected_as_they_are_written(rng):
    b = Builder()
    x = b.input((1, 4, 4, 8))
    for seed in range(4):
        x = b.conv(
            x,
            w(8, 1, 1, 8, seed=seed),
            np.r_[-30, rng.normal(size=7)],
            fused_activation_function="RELU",
        )
    graph = b.graph(x)
    data = data_for(graph)
    plan = calibrated(graph, "dpu", data).plan
    before, after = (apply(each, plan) for each in (graph, correct_biases(graph, plan, list(data))))
    assert noise(graph, after, data) <= noise(graph, before, data)


def test_a_sample_that_is_clipped_does_not_drag_the_biases(rng):
    b = Builder()
    graph = b.graph(b.dense(b.input((1, 8)), w(4, 8)))
    arrays = rng.normal(size=(32, 8))
    plan = calibrated(graph, data=data_for(graph, arrays=arrays)).plan
    arrays[0] *= 100
    data = list(data_for(graph, arrays=arrays))
    corrected = apply(correct_biases(graph, plan, data), plan)
    pairs = zip(Runner(graph).map(data[1:]), Runner(corrected).map(data[1:]))
    assert np.abs(np.mean([exact[0] - got[0] for exact, got in pairs], axis=0)).max() < 0.01


def test_the_steps_of_a_recurrent_layer_keep_their_one_array():
    b, shared = Builder(), w(16, 16)
    x = b.dense(b.input((1, 16)), 2 * w(16, 16))
    for _ in range(6):
        x = b.dense(b.op(Op.TANH, x), shared)
    graph = calibrator(b.graph(x)).config(Recipe(rounded=True)).graph
    layers = [node for node in graph.nodes if node.op == Op.FULLY_CONNECTED]
    assert len({node.weights.array.tobytes() for node in layers}) == 2
