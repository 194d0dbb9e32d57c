from dataclasses import replace

import numpy as np
import pytest

from edgeopt.analysis.channels import trace_channels
from edgeopt.analysis.prediction import predict
from edgeopt.errors import EdgeoptError
from edgeopt.formats.load import load_model
from edgeopt.ir.ops.names import Op
from edgeopt.passes.gates import open_gates
from edgeopt.passes.lossy.prune_channels import prune_channels
from edgeopt.passes.lower import canonicalize, lower, runnable
from edgeopt.passes.repeating import repeated
from edgeopt.runtime.litert import Runner
from edgeopt.targets.catalog import get_target
from tests.graphs import ops, random_inputs
from tests.networks import Net, damage, layer, mobile, with_data, without_data
from tests.passes.optimize.models import holding, wide, with_cache

EDGETPU = get_target("edgetpu")


def prediction(graph):
    return predict(lower(graph, EDGETPU), EDGETPU)


def test_a_ratio_of_the_cache_goes_and_widths_end_on_lanes():
    graph = mobile(width=200)
    pruned = prune_channels.with_options(ratio=0.5)(graph, with_data(graph))
    before, after = (prediction(each).memory.needed_bytes for each in (graph, pruned))
    assert 0.35 < after / before <= 0.5
    widths = {layer(pruned, name).output.channels for name in ("expand0", "expand1", "top")}
    assert all(width in (200, 192, 128) or (width <= 64 and width % 4 == 0) for width in widths)
    assert damage(graph, pruned) < 0.05


def test_copies_go_before_channels_of_their_own():
    b = Net(norm=False)
    b.layer = "first"
    x = b.op(Op.RELU, b.conv(b.x, np.repeat(b.weights(8, 3, 3, 3), [9, 1, 1, 1, 1, 1, 1, 1], 0)))
    graph = b.head(b.full("last", x, 4))
    halved = prune_channels.with_options(ratio=0.45, of="parameters", layers="first")
    pruned = halved(graph, with_data(graph))
    assert layer(pruned, "first").output.channels == 8
    assert damage(graph, pruned) < 0.01


def test_removing_silent_channels_changes_nothing_whatever_they_pass_through():
    b = Net(norm=False)
    live = np.arange(8) % 2
    b.layer = "first"
    x = b.conv(b.x, b.weights(8, 3, 3, 3) * live[:, None, None, None])
    x = b.mul(b.prelu(x, b.rng.normal(size=8)), b.rng.normal(size=(8, 8, 8)))
    x = b.slice(b.depthwise(x, b.rng.normal(size=(1, 3, 3, 16))), (0, 2, 2, 0), (1, 4, 4, 16))
    x = b.concat([b.pool(Op.MAX_POOL_2D, b.x, 2), b.excite("se", x)])
    graph = b.graph(b.dense(b.reshape(x, (1, -1)), b.weights(3, x.size)))
    channels = trace_channels(graph, "remove")
    stays = np.ones(len(channels.free), bool)
    stays[channels.ids[graph.nodes[0].output]] = live
    result = repeated(graph, channels, stays)
    assert result.nodes[-1].weights.shape == (3, 16 * 11)
    assert damage(graph, result) < 1e-8


def halves_by_slices(b, x):
    return [b.slice(x, (0, 0, 0, start), (1, 8, 8, 8)) for start in (0, 8)]


def halves_by_shuffle(b, x):
    return [b.op(Op.GATHER, x, b.ints(np.arange(start, 16, 2)), axis=3) for start in (0, 1)]


def halves_by_split(b, x):
    b.op(Op.SPLIT, b.ints(3), x, num_splits=2)
    return b.nodes[-1].outputs


def split_block(halves, live=1):
    b = Net(norm=False)
    b.layer = "first"
    x = b.conv(b.x, b.weights(16, 3, 3, 3) * np.reshape(live, (-1, 1, 1, 1)))
    one, other = halves(b, b.op(Op.RELU, x))
    return b.head(b.full("last", b.concat([one, other, b.full("inner", other, 4, 3)]), 4))


@pytest.mark.parametrize("halves", [halves_by_slices, halves_by_shuffle, halves_by_split])
def test_channels_are_followed_through_splits_and_shuffles_and_no_way_is_left_empty(halves):
    live = ~np.isin(np.arange(16), [0, 1, 4, 9, 15])
    graph = split_block(halves, live)
    channels = trace_channels(graph, "remove")
    stays = np.ones(len(channels.free), bool)
    stays[channels.ids[graph.nodes[0].output]] = live
    result = repeated(graph, channels, stays)
    assert layer(result, "last").input.channels == 11 + 4 and damage(graph, result) < 1e-8

    narrowest = prune_channels.with_options(ratio=0.45, of="parameters")
    pruned = narrowest(split_block(halves), without_data())
    assert [layer(pruned, name).input.channels for name in ("inner", "last")] == [4, 12]


def test_by_default_it_prunes_until_the_low_end_of_the_capacity():
    b = Net(norm=False)
    x = b.x
    for index in range(4):
        x = b.full(f"wide{index}", x, 600, 3)
    graph = b.head(x)
    memory = prediction(pruned := prune_channels(graph, without_data())).memory
    assert (prediction(graph).memory.fit, memory.fit) == ("no", "yes")
    assert 0.85 < memory.needed_bytes / memory.capacity_bytes[0] <= 1
    assert prune_channels(pruned, without_data()) is pruned


def test_the_goal_leaves_room_for_what_quantization_adds():
    graph = mobile(width=200)
    pruned = lower(prune_channels.with_options(ratio=0.5)(graph, without_data()), EDGETPU)
    opened = open_gates(pruned, pruned.values)
    assert ops(opened).count("DEPTHWISE_CONV_2D") > ops(pruned).count("DEPTHWISE_CONV_2D")
    assert prediction(opened).memory.needed_bytes <= prediction(graph).memory.needed_bytes / 2


def test_a_size():
    pruned = prune_channels.with_options(size="40KiB")(mobile(width=200), without_data())
    assert 30 * 1024 < prediction(pruned).memory.needed_bytes <= 40 * 1024


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ratio": 50}, "share from 0 up to 1"),
        ({"ratio": 0.999}, "cannot get that far"),
        ({"size": "big"}, "not a size"),
        ({"size": 1, "ratio": 0.5}, "not both"),
        ({"ratio": 0.5, "of": "joules"}, "takes one of"),
        ({"of": "parameters"}, "needs ratio= or size="),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(EdgeoptError, match=message):
        prune_channels.with_options(**options)(mobile(), without_data())


@pytest.mark.parametrize(
    "name", ["tf27_sleap_unet_transpose.h5", "mlperf_resnet8.tflite", "k20_mini_xception_fer.hdf5"]
)
def test_models_from_the_wild_still_run(shared, name):
    graph = canonicalize(load_model(shared / "models" / "wild" / name))
    pruned = prune_channels.with_options(ratio=0.3, of="parameters")(graph, without_data())
    assert prediction(pruned).cost.parameters <= 0.7 * prediction(graph).cost.parameters
    outputs = Runner(runnable(pruned))(*random_inputs(graph))
    assert [each.shape for each in outputs] == [value.shape for value in graph.outputs]


def test_time_includes_streaming_over_the_users_link():
    b = Net(side=64, norm=False)
    busy = b.full("reader", b.full("busy", b.x, 128), 128, 3)
    heavy = b.full("heavy", b.pool(Op.MAX_POOL_2D, busy, 64), 2048)
    graph = b.head(b.full("last", heavy, 2048))
    context = replace(without_data(), target=holding(EDGETPU, 1_000_000))
    quicker = prune_channels.with_options(ratio=0.2, of="time")
    pruned = {link: quicker(graph, replace(context, link=link)) for link in ("usb2", "pcie")}

    slow, fast = (prediction(pruned[link]).cost for link in ("usb2", "pcie"))
    whole = prediction(graph).cost
    assert slow.parameters < 0.85 * whole.parameters
    assert slow.multiply_adds > 0.95 * whole.multiply_adds
    assert fast.multiply_adds < 0.6 * whole.multiply_adds


def test_it_still_fits_once_reconstruction_has_given_each_layer_a_bias():
    graph = wide(copies=1)
    context = with_cache(graph, 5_000)
    pruned = lower(prune_channels(graph, context), context.target)
    assert predict(pruned, context.target).memory.fit == "yes"
