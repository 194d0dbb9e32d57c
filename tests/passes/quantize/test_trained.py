from dataclasses import replace

import numpy as np

from edgeopt.evaluation.recording import Recording
from edgeopt.ir.graph import Source
from edgeopt.ir.ops.names import Op
from edgeopt.passes.quantize.trained import qat
from tests.passes.quantize.models import calibrated, data_for, lopsided, noise


def trained(graph):
    data = data_for(graph)
    start, original = calibrated(graph), Recording(graph, data)
    return start, qat(start, data, lambda int8: noise(graph, int8, data), 60, 0, original)


def test_training_learns_ranges_and_lowers_the_error_of_the_written_model():
    graph = lopsided(Op.RELU)
    start, result = trained(graph)
    unseen = data_for(graph, seed=1)
    assert result.plan.ranges != start.plan.ranges
    assert noise(graph, result.quantized(), unseen) < 0.8 * noise(graph, start.quantized(), unseen)


def test_zeros_and_codebooks_survive_training():
    graph = lopsided(Op.RELU)
    head = graph.nodes[-1].weights
    kept = np.abs(head.array) > 0.2
    graph = graph.substitute({head: head.with_data(head.array * kept)})
    graph = replace(graph, source=Source(keep={"head": "zeros", "depthwise": "clusters"}))
    start, result = (setting.quantized() for setting in trained(graph))
    assert not result.nodes[-2].weights.array[~kept].any()
    np.testing.assert_array_equal(result.nodes[2].weights.array, start.nodes[2].weights.array)
