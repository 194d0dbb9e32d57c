from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest

from edgeopt.analysis.ending import ending, with_all_behind
from edgeopt.analysis.partition import Partition, partition
from edgeopt.analysis.prediction import predict, predict_lowered
from edgeopt.ir.node import Node, Value
from edgeopt.ir.ops.names import Op
from edgeopt.ir.states import next_name
from edgeopt.passes.lower import lower
from edgeopt.targets.catalog import get_target
from tests import heads
from tests.predicting import EDGETPU, Net, int8, on_tpu, placements, without_tail


def tail_of(graph, target=EDGETPU):
    floats = partition(graph, target).floats
    return [node.op for node in graph.nodes if node in floats]


@pytest.mark.parametrize("last", [Op.SOFTMAX, Op.LOGISTIC, Op.RELU])
def test_a_model_that_maps_whole_has_no_tail(last):
    net, x = heads.body()
    masks = net.op(last, net.resize(Op.RESIZE_BILINEAR, net.c(x, 4), (32, 32)))
    graph = net.graph(masks, net.op(last, net.fc(net.mean(x, (1, 2)), 5)))
    assert partition(graph, EDGETPU) == Partition() and on_tpu(graph).tail is None


def test_the_tail_holds_what_must_be_there_and_counts_as_mapping():
    prediction = on_tpu(heads.with_a_grid())
    tail = prediction.tail
    assert prediction.maps_and_fits and not prediction.findings and not prediction.blocker
    assert [cause.op for cause in tail.causes] == ["ADD", "EXP"]
    assert [each.bytes for each in tail.crossing] == [512, 512, 1024]
    assert all(
        op.placement == "tpu" for op in prediction.ops if op.parameters > 2 and op.multiply_adds
    )
    total = prediction.latency_ms["usb3"]
    assert (tail.tail_ms, tail.body_ms["usb3"]) == pytest.approx(
        (total.cpu, total.estimate - total.cpu)
    )


@pytest.mark.parametrize("link", ["usb2", "usb3"])
def test_no_other_cut_is_faster(link):
    net, x = heads.body(64)
    wide, narrow = net.c(x, 32, 1), net.c(x, 4, 1)
    pooled = net.op(Op.LOGISTIC, net.pool(Op.MAX_POOL_2D, wide, 4))
    grown = net.op(Op.TANH, net.resize(Op.RESIZE_NEAREST_NEIGHBOR, narrow, (128, 128)))
    graph = net.graph(net.op(Op.EXP, pooled), net.op(Op.EXP, grown))
    cut = partition(graph, EDGETPU, link)

    def time(floats):
        return predict(graph, EDGETPU, Partition(floats)).latency_ms[link].estimate

    chosen = (some for count in range(3) for some in combinations(ending(graph), count))
    others = [with_all_behind(graph, {*cut.causes, *some}) for some in chosen]
    assert time(cut.floats) == pytest.approx(min(map(time, others)))
    ops = {node.op for node in cut.floats}
    assert Op.RESIZE_NEAREST_NEIGHBOR in ops and Op.MAX_POOL_2D not in ops  # the fewest bytes cross


def test_a_risky_reshape_goes_to_the_host_with_the_fixed_layer_behind_it():
    graph = heads.with_bins(48)
    assert without_tail(graph).may_fail and on_tpu(graph).maps_and_fits
    assert tail_of(graph) == ["RESHAPE", "SOFTMAX", "CONV_2D", "RESHAPE", "TRANSPOSE"]


def test_a_learned_layer_is_never_in_the_tail(rng):
    graph = heads.with_bins(48, rng.normal(size=(8, 1, 1, 16)))
    assert Op.CONV_2D not in tail_of(graph) and on_tpu(graph).may_fail

    net, x = heads.body()
    graph = net.graph(net.fc(net.op(Op.EXP, net.mean(x, (1, 2))), 1))
    for prediction in (on_tpu(graph), on_tpu(int8(graph))):
        assert not prediction.maps and (prediction.blocker.op, prediction.tail) == ("EXP", None)


def test_layers_that_a_file_leaves_in_float_do_not_pass_for_a_tail():
    net, x = heads.body()
    front = int8(net.graph(x))
    rest = Net(1)
    y = rest.c(rest.op(Op.DEQUANTIZE, front.nodes[-1].input, dtype=np.float32), 4)
    graph = replace(front, nodes=(*front.nodes[:-1], *rest.nodes), outputs=(y,))
    assert on_tpu(graph).quantization == "partial" and not on_tpu(graph).maps


@pytest.mark.parametrize(("weights", "maps"), [((), True), ((np.ones((8, 8), np.float32),), False)])
def test_an_unknown_op_is_a_tail_unless_it_has_weights(weights, maps):
    net, x = heads.body()
    y = net.opaque("CUSTOM", x, *map(net.constant, weights), shape=(1, 4), custom_code="Own")
    assert on_tpu(net.graph(y)).maps == maps


def test_an_op_that_a_pass_would_map_is_no_tail_until_that_pass_has_had_its_turn():
    net, x = heads.body()
    graph = net.graph(net.op(Op.HARD_SWISH, net.c(x, 4)))
    assert on_tpu(graph).blocker.fix == on_tpu(int8(graph)).blocker.fix == "expand-hard-swish"
    assert predict_lowered(graph, EDGETPU).maps


def test_an_arg_max_reads_the_bytes_as_they_come():
    net, x = heads.body()
    graph = net.graph(net.op(Op.ARG_MAX, net.c(x, 4), net.ints(3), dtype=np.int32))
    prediction = on_tpu(graph)
    assert tail_of(graph) == [] and prediction.maps and prediction.tail.ops == 1
    assert prediction.latency_ms == without_tail(graph).latency_ms


def test_what_a_state_depends_on_stays_in_int8():
    net = Net(4)
    state = net.input((1, 4), "memory")
    following = Value(next_name("memory"), (1, 4))
    net.nodes.append(
        Node(Op.TANH, (net.op(Op.EXP, net.add(net.fc(net.x, 4), state)),), (following,))
    )
    graph = net.graph(net.op(Op.LOG, following), following)
    assert tail_of(graph) == ["LOG"] and not on_tpu(graph).maps


def test_without_a_timing_model_the_tail_is_the_shortest():
    net, x = heads.body()
    graph = net.graph(net.op(Op.SOFTMAX, net.fc(net.mean(x, (1, 2)), 5)))
    prediction = predict(lower(graph, get_target("dpu")), get_target("dpu"))
    assert placements(prediction).endswith("DC") and prediction.maps
    assert (prediction.tail.body_ms, prediction.tail.tail_ms) == ({}, None)
    assert tail_of(graph, get_target("cpu")) == []
    assert "LOGISTIC" not in tail_of(heads.with_a_grid(), get_target("cpu"))
