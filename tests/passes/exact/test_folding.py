from dataclasses import replace

import numpy as np
import pytest

from edgeopt.ir.graph import Source
from edgeopt.ir.node import Quant
from edgeopt.ir.ops.names import Op
from edgeopt.passes.lower import canonicalize, lower, lower_with_log, runnable
from edgeopt.targets.catalog import get_target
from tests.graphs import assert_same_function, ops
from tests.random_graphs import Maker, spelled_out

EDGETPU = get_target("edgetpu")


def lowered(build, shape=(1, 8, 8, 4), source=None, target=EDGETPU):
    m = Maker()
    outputs = build(m, m.input(shape))
    graph = m.graph(*(outputs if isinstance(outputs, tuple) else [outputs]), source=source)
    result = lower(canonicalize(graph), target)
    assert_same_function(spelled_out(graph), result)
    return result


def spelling(graph):
    fused = (node.activation for node in graph.nodes)
    return " ".join(op if a == "NONE" else f"{op}+{a}" for op, a in zip(ops(graph), fused))


def hard_swish(m, x):
    return m.op(Op.HARD_SWISH, x)


def excite(m, x):
    gate = m.plain_conv(m.mean(x, (1, 2), keep_dims=True), x.channels, 1)
    clipped = m.op(Op.MINIMUM, m.op(Op.MAXIMUM, m.add(m.mul(gate, 0.2), 0.5), 0), 1)
    return m.mul(x, clipped)


def doubled(m, x):
    return m.resize(Op.RESIZE_BILINEAR, x, [2 * side for side in x.shape[1:3]])


def skip_connection(m, x):
    skip = hard_swish(m, x)
    deep = hard_swish(m, m.plain_conv(m.pool(Op.MAX_POOL_2D, skip, 2)))
    return m.plain_conv(m.concat([skip, doubled(m, deep)]))


FOLDS = {
    "CONV_2D+RELU": lambda m, x: m.op(Op.RELU, m.batch_norm(m.op(Op.DROPOUT, m.plain_conv(x)))),
    "DEPTHWISE_CONV_2D+RELU": lambda m, x: m.op(Op.RELU, m.batch_norm(x)),
    "CONV_2D": lambda m, x: m.plain_conv(m.batch_norm(x), padding="VALID"),
    # The shift cannot pass the padding, but the scale passes the shift.
    "ADD CONV_2D": lambda m, x: m.plain_conv(m.op(Op.SUB, m.op(Op.DIV, x, 127.5), 1)),
    "CONV_2D+RELU ADD": lambda m, x: m.add(m.mul(m.op(Op.RELU, m.plain_conv(x)), range(8)), 1),
    "CONV_2D+RELU MUL": lambda m, x: m.mul(m.op(Op.RELU, m.plain_conv(x)), range(-1, 7)),
    "ADD+RELU6 MUL CONV_2D": lambda m, x: m.plain_conv(hard_swish(m, x)),
    "ADD+RELU6 MUL MUL": hard_swish,
    "ADD+RELU6 MUL MEAN CONV_2D+RELU6 MUL CONV_2D": (
        lambda m, x: m.plain_conv(excite(m, hard_swish(m, x)))
    ),
    "ADD+RELU6 MUL MAX_POOL_2D CONV_2D ADD+RELU6 MUL RESIZE_BILINEAR CONCATENATION CONV_2D": (
        skip_connection
    ),
    # Six times one half of a concatenation would cost the other half over two bits.
    "ADD+RELU6 MUL MUL CONCATENATION CONV_2D": (
        lambda m, x: m.plain_conv(m.concat([x, hard_swish(m, x)]))
    ),
    "CONV_2D DEPTHWISE_CONV_2D": lambda m, x: (y := m.plain_conv(x), m.batch_norm(y)),
    "RESHAPE": lambda m, x: m.op(Op.DROPOUT, x),
}


@pytest.mark.parametrize("expected", FOLDS)
def test_folds(expected):
    assert spelling(lowered(FOLDS[expected])) == expected


def gate(m, x):
    return m.op(Op.RELU6, m.add(x, 3))


@pytest.mark.parametrize(
    "build",
    [
        lambda m, x: m.mul(x, m.mul(gate(m, x), 1 / 6)),
        lambda m, x: m.op(Op.DIV, m.mul(gate(m, x), x), 6),
        lambda m, x: m.mul(m.op(Op.DIV, x, 6), gate(m, x)),
        lambda m, x: m.mul(m.mul(x, m.add(3, x, fused_activation_function="RELU6")), 1 / 6),
        lambda m, x: m.mul(x, m.opaque("RELU_0_TO_1", [m.add(m.mul(x, 1 / 6), 0.5)], x.shape)),
        lambda m, x: m.mul(
            x, m.op(Op.MAXIMUM, m.op(Op.MINIMUM, m.add(m.mul(x, 1 / 6), 0.5), 1), 0)
        ),
    ],
)
def test_hard_swish_has_one_spelling_and_the_cpu_keeps_it(build):
    assert ops(lowered(build, target=get_target("cpu"))) == ["HARD_SWISH"]


def test_keras_2_hard_sigmoid_times_x_is_not_taken_for_hard_swish():
    def build(m, x):
        line = m.add(m.mul(x, 0.2), 0.5)
        return m.mul(x, m.op(Op.MINIMUM, m.op(Op.MAXIMUM, line, 0), 1))

    assert "HARD_SWISH" not in ops(lowered(build, target=get_target("cpu")))


def test_learned_ranges_follow_a_tensor_that_loses_its_factor():
    m = Maker()
    activated = hard_swish(m, m.input((1, 4, 4, 2)))
    y = m.plain_conv(activated)
    source = Source(ranges={activated.name: (-0.375, 2.0), y.name: (-1.0, 1.0)})
    graph = lower(m.graph(y, source=source), EDGETPU)
    ranges = graph.source.ranges
    assert ranges.keys() == {graph.nodes[-1].input.name, y.name}
    assert ranges[graph.nodes[-1].input.name] == pytest.approx((-2.25, 12))
    assert ranges[y.name] == (-1.0, 1.0)


def test_a_quantization_aware_float_file_keeps_its_ranges_and_rounded_weights():
    m = Maker()

    def rounded(x, quant):
        steps = m.op(Op.QUANTIZE, x, dtype=np.int8, quant=quant)
        return m.op(Op.DEQUANTIZE, steps, dtype=np.float32)

    x = m.input((1, 4, 4, 1))
    weights = rounded(np.full((2, 1, 1, 1), 0.26), Quant.of(0.25))
    y = rounded(m.conv(rounded(x, Quant.of(0.5)), weights), Quant.of(1, -128))
    graph = canonicalize(m.graph(y))
    assert ops(graph) == ["CONV_2D"]
    assert (graph.nodes[0].weights.array == 0.25).all()
    assert graph.source.ranges == {x.name: (-64, 63.5), y.name: (0, 255)}


def test_zeros_and_codebooks_survive_folding():
    m = Maker()
    x = m.mul(m.input((1, 6, 6, 4)), [1, 2, 3, 4])
    m.layer = "clustered"
    x = m.conv(x, m.rng.choice([-1, 0, 0.3], (8, 3, 3, 4)))
    m.layer = "after"
    graph = m.graph(m.batch_norm(x), source=Source(keep={"clustered": "clusters"}))
    layer = runnable(graph).nodes[-1]
    assert layer.layer == "clustered"
    assert all(len(np.unique(each)) == 3 and 0 in each for each in layer.weights.array)
    spread = runnable(replace(graph, source=Source())).nodes[-1]
    assert len(np.unique(spread.weights.array[0])) > 3


def test_the_log_names_passes_and_layers_and_warns_of_growth():
    m = Maker()
    x = m.input((1, 4, 4, 128))
    for name, build in {
        "grouped": lambda x: m.conv(x, m.filters(128, 3, 3, 2)),
        "norm": m.batch_norm,
        "drop": lambda x: m.op(Op.DROPOUT, x),
        "leaky": lambda x: m.op(Op.LEAKY_RELU, x, alpha=0.1),
    }.items():
        m.layer = name
        x = build(x)
    result = lower_with_log(m.graph(x), EDGETPU)
    assert result.changes == {
        "drop-dropout": ("drop",),
        "fold-batch-norm": ("norm",),
        "split-grouped-conv": ("grouped",),
        "leaky-relu-to-prelu": ("leaky",),
    }
    (warning,) = result.notes
    assert "'grouped' became 66 ops" in warning.message
    assert lower_with_log(result.graph, EDGETPU).changes == {}
