import numpy as np
import pytest

from edgeopt.errors import EdgeoptError
from edgeopt.formats.load import load_model
from edgeopt.ir.ops.names import Op
from edgeopt.passes.lossy.remove_se import remove_se, squeeze_excites
from edgeopt.passes.lower import canonicalize
from tests.graphs import ops
from tests.networks import Net, damage, mobile, with_data, without_data


def hard_sigmoid(b, x):
    return b.mul(b.op(Op.RELU6, b.add(x, 3)), 1 / 6)


def swish(b, x):
    return b.mul(x, b.op(Op.LOGISTIC, x))


def dense_gate(b, pooled, inner=lambda b, x: b.op(Op.RELU, x)):
    hidden = inner(b, b.dense(pooled, b.weights(4, 8)))
    return b.reshape(b.op(Op.LOGISTIC, b.dense(hidden, b.weights(8, 4))), (1, 1, 1, 8))


GATES = {
    "hard sigmoid": lambda b, x: hard_sigmoid(b, b.full("g", b.mean(x, (1, 2), True), 8, act=None)),
    "dense": lambda b, x: dense_gate(b, b.mean(x, (1, 2))),
    "swish inside": lambda b, x: dense_gate(b, b.mean(x, (1, 2)), swish),
    "average pool": lambda b, x: dense_gate(b, b.pool(Op.AVERAGE_POOL_2D, x, 8)),
    "two means": lambda b, x: dense_gate(b, b.mean(b.mean(x, [1]), [1])),
    "mean and max": lambda b, x: dense_gate(
        b, b.add(b.mean(x, (1, 2)), b.op(Op.REDUCE_MAX, x, b.ints((1, 2))))
    ),
    "resized": lambda b, x: b.resize(Op.RESIZE_BILINEAR, dense_gate(b, b.mean(x, (1, 2))), (8, 8)),
}


@pytest.mark.parametrize("spelling", GATES)
def test_every_spelling_is_found_and_folded(spelling):
    b = Net(norm=False)
    x = b.full("first", b.x, 8, 3)
    graph = b.head(b.full("last", b.mul(GATES[spelling](b, x), x), 8))
    fitted, bare = remove_se(graph, with_data(graph)), remove_se(graph, without_data())
    assert ops(fitted) == ops(bare) == ["CONV_2D", "RELU"] * 2 + ["MEAN", "FULLY_CONNECTED"]
    assert damage(graph, fitted) < min(0.25, damage(graph, bare) / 5)


def test_other_products_stay():
    b = Net()
    x = b.full("first", b.x, 8, act=swish)
    attention = b.op(Op.LOGISTIC, b.full("spatial", x, 8, 3, act=None))
    normalized = b.mul(b.mul(x, attention), b.op(Op.RSQRT, b.mean(b.mul(x, x), (1, 2), True)))
    graph = b.head(normalized)
    assert remove_se(graph, without_data()) is graph


def test_a_gate_ahead_of_a_residual_add_folds_backwards():
    b = Net()
    x = b.full("first", b.x, 8)
    graph = b.head(b.add(x, b.excite("se", b.full("branch", x, 8, act=None))))
    assert "MUL" not in ops(remove_se(graph, with_data(graph)))


@pytest.mark.parametrize("layers", ["se1", "se1_*", ["se1_gate"], "se1+se1_pool"])
def test_layers_limits_it(layers):
    left = squeeze_excites(remove_se.with_options(layers=layers)(mobile(), without_data()))
    assert [block[-1].layer for block in left] == ["se0"]


def test_a_layer_that_is_no_match_is_an_error():
    with pytest.raises(EdgeoptError, match=r"layers=stem names no layer.*se0"):
        remove_se.with_options(layers="stem")(mobile(), without_data())


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("blood_mobilenet_v3_small.h5", 9),
        ("blood_efficientnet_b0.keras", 16),
        ("wild/mp_meet_segmentation.tflite", 10),
    ],
)
def test_real_models(shared, name, count):
    graph = canonicalize(load_model(shared / "models" / name))
    assert len(squeeze_excites(graph)) == count
    result = remove_se(graph, without_data())
    assert not squeeze_excites(result)
    assert np.array_equal(result.outputs[0].shape, graph.outputs[0].shape)
