"""Predictions against what Edge TPU compiler 16 printed, for models that are rebuilt here.

The figures were published in two GitHub repositories: the stacks', with their measured times, in
Jorgitou98/EdgeTPU-QuantRL-Evaluation, and the Keras applications' in anki-xyz/edgetpu.
"""

import pytest

from benchmarks.published_networks import Net, conv_stack, dense_stack
from edgeopt.ir.ops.names import Op
from tests.predicting import MIB, on_tpu


def mobilenet():
    net = Net()
    x = net.c(net.input((1, 224, 224, 3)), 32, 3, 2)
    for filters in (64, 128, 128, 256, 256, *[512] * 6, 1024, 1024):
        x = net.separable(x, filters, stride=2 if filters > x.channels > 32 else 1)
    scores = net.c(net.mean(x, (1, 2), True), 1000)
    return net.graph(net.op(Op.SOFTMAX, net.reshape(scores, (1, -1))))


def vgg16():
    net = Net()
    x = net.input((1, 224, 224, 3))
    for filters, layers in ((64, 2), (128, 2), (256, 3), (512, 3), (512, 3)):
        x = net.pool(Op.MAX_POOL_2D, net.chain(x, *[(filters, 3)] * layers), 2)
    x = net.reshape(x, (1, -1))
    for units in (4096, 4096, 1000):
        x = net.fc(x, units)
    return net.graph(net.op(Op.SOFTMAX, x))


def printed(mib):
    """To the two decimals that the compiler gives."""
    return pytest.approx(mib * MIB, abs=0.01 * MIB, rel=0)


@pytest.mark.parametrize(
    ("layers", "filters", "on_chip_mib", "streamed_mib", "pcie_ms"),
    [
        (5, 32, 0.075, 0, 2.15),
        (5, 162, 1.09, 0, 10.8),
        (5, 442, 6.86, 0, 41.3),
        (5, 452, 5.99, 1.99, 61.6),
        (5, 582, 6.45, 6.43, 117),
        (5, 722, 4.81, 14.33, 386),
        (2, 740, 4.92, 0, 41.5),
    ],
)
def test_stacks_of_convolutions(layers, filters, on_chip_mib, streamed_mib, pcie_ms):
    prediction = on_tpu(conv_stack(layers, filters))
    memory, latency = prediction.memory, prediction.latency_ms["pcie"]
    assert memory.on_chip_bytes == printed(on_chip_mib)
    assert memory.streamed_bytes == printed(streamed_mib)
    assert latency.low < pcie_ms < latency.high


@pytest.mark.parametrize(
    ("units", "on_chip_mib", "streamed_mib"),
    [(100, 0.051, 0), (900, 2.59, 0), (1580, 7.43, 0), (2500, 6.41, 12.21)],
)
def test_stacks_of_dense_layers(units, on_chip_mib, streamed_mib):
    memory = on_tpu(dense_stack(units)).memory
    assert memory.on_chip_bytes == printed(on_chip_mib)
    assert memory.streamed_bytes == printed(streamed_mib)


def test_the_first_dense_stack_that_overflowed_does_not_fit():
    assert [on_tpu(dense_stack(units)).memory.fit for units in (1580, 1620)] == ["yes", "no"]


@pytest.mark.parametrize(
    ("build", "on_chip_mib", "free_mib", "streamed_mib"),
    [(mobilenet, 4.30, 3.40, 0), (vgg16, 5.33, 0.17, 126.78)],
)
def test_keras_applications(build, on_chip_mib, free_mib, streamed_mib):
    prediction = on_tpu(build())
    memory = prediction.memory
    low, high = memory.capacity_bytes
    assert prediction.maps and memory.fit == ("no" if streamed_mib else "yes")
    assert memory.on_chip_bytes + memory.streamed_bytes == printed(on_chip_mib + streamed_mib)
    assert low < (on_chip_mib + free_mib) * MIB < high
