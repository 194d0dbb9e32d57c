import pytest

from edgeopt.analysis.prediction import predict
from edgeopt.ir.ops.names import Op
from edgeopt.targets.catalog import get_target
from tests.predicting import Net, first_broken_rule, int8, maps_whole, one_op, placements

DPU = get_target("dpu")
MAP = (8, 8, 4)
NEAREST, BILINEAR = Op.RESIZE_NEAREST_NEIGHBOR, Op.RESIZE_BILINEAR


def test_work_returns_to_the_dpu_after_an_op_on_the_cpu():
    net = Net(*MAP)
    x = net.op(Op.LOGISTIC, net.op(Op.HARD_SWISH, net.c(net.x, 8)))
    prediction = predict(net.graph(net.c(x, 8)), DPU)
    assert placements(prediction) == "DDCD" and prediction.subgraphs == 2
    assert prediction.memory is None and prediction.latency_ms == {}


def test_the_frame_rate_ceiling_counts_two_operations_for_a_multiply_add():
    graph = one_op((64, 64, 32), lambda net, x: x)
    ceiling = 2 * 4096 * 300e6 / (2 * 64 * 64 * 32 * 32)
    assert predict(graph, DPU).max_fps == predict(int8(graph, DPU), DPU).max_fps == ceiling


def up(net, x, size, stride):
    return net.transpose_conv(
        x, net.random(4, size, size, 4), None, [8 * stride] * 2, stride=stride
    )


@pytest.mark.parametrize(
    ("name", "shape", "build", "keeps", "breaks"),
    [
        ("no-groups", MAP, lambda n, x, c: n.conv(x, n.random(4, 1, 1, c)), 4, 2),
        ("conv-window", MAP, lambda n, x, size: n.c(x, 4, size), 16, 17),
        ("conv-window", MAP, lambda n, x, step: n.c(x, 4, stride=step), 8, 9),
        ("filter-fits-a-bank", (8, 8, 512), lambda n, x, size: n.c(x, 4, size), 8, 9),
        ("output-channels", (4,), lambda n, x, units: n.fc(x, units), 4096, 4097),
        ("dilated-channels", (8, 8, 512), lambda n, x, d: n.c(x, 4, dilation=d), 8, 9),
        ("window", (300, 300, 1), lambda n, x, k: n.pool(Op.MAX_POOL_2D, x, k), 256, 257),
        ("kernel-per-stride", MAP, lambda n, x, size: up(n, x, size, 2), 2, 1),
        ("spatial-mean", MAP, lambda n, x, axes: n.mean(x, axes), (1, 2), (3,)),
        ("whole-factor", MAP, lambda n, x, side: n.resize(NEAREST, x, (side, side)), 24, 12),
        (
            "bilinear-factor",
            MAP,
            lambda n, x, side: n.resize(BILINEAR, x, (side, side), half_pixel_centers=True),
            32,
            64,
        ),
        (
            "bilinear-factor",
            MAP,
            lambda n, x, half: n.resize(BILINEAR, x, (16, 16), half_pixel_centers=half),
            True,
            False,
        ),
        ("leaky-slope", MAP, lambda n, x, a: n.op(Op.LEAKY_RELU, x, alpha=a), 26 / 256, 0.1),
        (
            "known-to-vitis",
            MAP,
            lambda n, x, more: n.pad(x, [(0, 0)] + [(0, 1)] * 2 + [more]),
            (0, 0),
            (0, 4),
        ),
    ],
)
def test_each_rule_draws_its_line(name, shape, build, keeps, breaks):
    assert maps_whole(one_op(shape, lambda net, x: build(net, x, keeps)), DPU)
    assert first_broken_rule(one_op(shape, lambda net, x: build(net, x, breaks)), DPU)[0] == name
