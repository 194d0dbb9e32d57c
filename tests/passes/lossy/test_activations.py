import numpy as np
import pytest

from edgeopt.ir.ops.names import Op
from edgeopt.passes.lossy.activations import _fit
from edgeopt.passes.lossy.hard_swish_to_relu6 import hard_swish_to_relu6
from edgeopt.passes.lossy.relu_to_relu6 import relu_to_relu6
from edgeopt.passes.lossy.substitute_activations import substitute_activations
from tests.graphs import ops
from tests.networks import Net, damage, with_data, without_data


def softplus(b, x):
    return b.add(b.op(Op.RELU, x), b.op(Op.LOG, b.add(b.op(Op.EXP, b.mul(b.op(Op.ABS, x), -1)), 1)))


SWAPS = {
    "hard-swish": (hard_swish_to_relu6, Op.HARD_SWISH),
    "swish": (hard_swish_to_relu6, lambda b, x: b.mul(b.op(Op.LOGISTIC, x), x)),
    "gelu": (substitute_activations, Op.GELU),
    "elu": (substitute_activations, Op.ELU),
    "selu": (
        substitute_activations,
        lambda b, x: b.mul(b.op(Op.LEAKY_RELU, b.op(Op.ELU, x), alpha=1.67), 1.05),
    ),
    "mish": (substitute_activations, lambda b, x: b.mul(x, b.op(Op.TANH, softplus(b, x)))),
}


def network(act, gain=1.0):
    b = Net()
    x = b.full("first", b.mul(b.x, gain), 16, 3, act)
    x = b.spatial("depthwise", b.pad(x, [[0, 0], [1, 1], [1, 1], [0, 0]]), act=act, padding="VALID")
    x = b.full("skipped", x, 16, act=act)
    return b.head(b.full("last", b.add(x, b.full("branch", x, 16, 3, act)), 32, act=act))


@pytest.mark.parametrize("name", SWAPS)
def test_only_relu6_is_left_and_the_fit_beats_a_plain_swap(name):
    swap, act = SWAPS[name]
    graph = network(act)
    fitted, bare = swap(graph, with_data(graph)), swap(graph, without_data())
    layers = {"CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "PAD", "MEAN", "ADD"}
    assert set(ops(fitted)) == {*layers, "RELU6"}
    assert ops(fitted).count("ADD") == 1
    assert ops(bare).count("RELU6") == ops(bare).count("BATCH_NORM") == 5
    assert damage(graph, fitted) < min(0.05, damage(graph, bare) / 3)


def test_a_channel_in_the_dip_of_a_swish_keeps_its_signal():
    x = np.linspace(-3, -1.8, 200, dtype="float32")[:, None]
    y = x * (x + 3) / 6
    scale, shift, sign, offset = _fit(x, y, signed=True, shifted=True)
    assert np.abs(sign * np.maximum(scale * x + shift, 0) + offset - y).max() < 0.07


def test_large_values_are_scaled_under_the_ceiling():
    graph = network(Op.RELU, gain=50)
    fitted = relu_to_relu6(graph, with_data(graph))
    assert "RELU" not in ops(fitted)
    assert damage(graph, fitted) < 1e-3
    assert damage(graph, relu_to_relu6(graph, without_data())) > 0.5


@pytest.mark.parametrize(
    ("swap", "act"), [(relu_to_relu6, Op.RELU), (substitute_activations, softplus)]
)
def test_the_activation_of_an_output_stays(swap, act):
    b = Net()
    graph = b.graph(b.full("depth", b.x, 1, act=act))
    assert swap(graph, without_data()) is graph


def test_layers_limits_it():
    swap = hard_swish_to_relu6.with_options(layers="first_act+last_act")
    assert ops(swap(network(Op.HARD_SWISH), without_data())).count("HARD_SWISH") == 3
