from dataclasses import replace

import numpy as np
import pytest

from edgeopt.analysis.channels import trace_channels
from edgeopt.analysis.prediction import predict
from edgeopt.ir.builder import Builder
from edgeopt.ir.check import check
from edgeopt.ir.graph import Source
from edgeopt.ir.ops.names import Op
from edgeopt.passes.quantize import tuned
from edgeopt.passes.quantize.spending import Offer, Purse
from edgeopt.passes.quantize.tuned import Recipe
from edgeopt.passes.repeating import repeated
from edgeopt.targets.catalog import get_target
from tests.passes.quantize.models import activate, calibrator, data_for, noise, w

EDGETPU = get_target("edgetpu")
BY_EFFECT = Recipe(1.5, equalized=True, weighed=True, rounded=True)


def faint_difference():
    """All that the head reads is a small difference between two wide channels."""
    b = Builder()
    b.layer = "stem"
    weights = w(4, 1, 1, 3)
    weights[1] = weights[0] + 0.03 * weights[1]
    x = b.conv(b.input((1, 16, 16, 3)), weights)
    b.layer = "head"
    return b.graph(b.conv(x, np.array([1, -1, 0, 0.0])[None, None, None] * w(4, 1, 1, 1)))


def test_copies_make_the_noisiest_tensor_finer_within_the_time_allowed(monkeypatch):
    graph = faint_difference()
    steps, unseen = calibrator(graph), data_for(graph, seed=1)
    wide, plain = steps.config(BY_EFFECT).quantized(), steps.config(Recipe()).quantized()
    monkeypatch.setattr(tuned, "with_copies", lambda observed, *_: observed)
    narrow = calibrator(graph).config(BY_EFFECT).quantized()
    assert noise(graph, wide, unseen) < noise(graph, narrow, unseen) / 4
    before, after = (predict(each, EDGETPU) for each in (plain, wide))
    assert after.maps
    for link, latency in before.latency_ms.items():
        assert after.latency_ms[link].estimate <= 1.15 * latency.estimate


def test_a_pruned_layer_gets_no_copies():
    graph = replace(faint_difference(), source=Source(keep={"head": "zeros"}))
    assert calibrator(graph).config(BY_EFFECT).graph.nodes[0].output.channels == 4


def test_nothing_is_bought_that_the_whole_file_cannot_afford(monkeypatch):
    monkeypatch.setattr(Purse, "is_overdrawn", lambda *_: True)
    assert calibrator(faint_difference()).config(BY_EFFECT).graph.nodes[0].output.channels == 4


def test_the_purse_buys_the_best_value_first_and_nothing_dear():
    offers = [
        [Offer("small", 0.3, 0.02), Offer("large", 0.35, 0.09)],
        [Offer("other", 0.4, 0.05)],
        [Offer("dear", 0.001, 0.01)],
    ]
    purse = Purse(EDGETPU, None, 0.1)
    assert purse.buy(offers, noise=1) == ["small", "other"]
    assert purse.left == pytest.approx(0.03)


def test_repeated_channels_compute_the_same_through_gates_sums_splits_and_flattens(rng):
    b = Builder()
    x = activate(b, b.conv(b.input((1, 6, 6, 3)), w(8, 3, 3, 3), w(1, 8)[0]), "swish")
    inner = b.depthwise(x, w(1, 3, 3, 8))
    gate = b.op(Op.LOGISTIC, b.conv(b.mean(inner, (1, 2), keep_dims=True), w(8, 1, 1, 8)))
    left, right = b.split(b.add(x, b.mul(inner, gate)), 2)
    joined = b.concat([b.conv(left, w(4, 1, 1, 4)), right])
    graph = b.graph(b.dense(b.reshape(b.conv(joined, w(5, 1, 1, 8)), (1, -1)), w(4, 180)))
    channels = trace_channels(graph, "remove")
    wider = repeated(
        graph, channels, np.where(channels.free, rng.integers(1, 4, len(channels.free)), 1)
    )
    check(wider)
    assert wider.nodes[0].output.channels > 8
    assert noise(graph, wider, data_for(graph)) < 1e-10
