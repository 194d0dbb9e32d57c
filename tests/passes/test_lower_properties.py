"""What holds for any model, checked on seeded random ones."""

from functools import partial

import numpy as np
import pytest

from edgeopt.analysis.precision import as_if_quantized
from edgeopt.ir.ops.names import Op
from edgeopt.ir.ops.table import version_of
from edgeopt.passes.base import Context
from edgeopt.passes.catalog import LOSSY
from edgeopt.passes.exact.catalog import EXACT
from edgeopt.passes.lower import canonicalize, lower, runnable
from edgeopt.runtime.litert import Runner
from edgeopt.targets.catalog import TARGETS
from edgeopt.targets.edgetpu.ops import DOCUMENTED
from edgeopt.targets.edgetpu.rejections import (
    integer_exp,
    op_too_new,
    version_likely_too_new,
    version_too_new,
)
from tests import networks
from tests.graphs import assert_close, assert_same_function, random_inputs
from tests.ir.examples import EXAMPLES, example
from tests.passes.exact.test_stack_frames import on_frames
from tests.predicting import int8
from tests.random_graphs import quantized, random_graph, spelled_out, steps_apart
from tests.random_moves import random_moves
from tests.rare_graphs import rare_graph
from tests.unusual_graphs import FIVE_AXES, float_lstm, int8_lstm, on_five_axes

EDGETPU = TARGETS["edgetpu"]


def random_lstm(seed):
    features, units = np.random.default_rng(seed).integers((901, 8), (1300, 56)).tolist()
    return int8_lstm(features, units, coupled=bool(seed % 2))


IN_FLOAT = {
    **{f"random {seed}": partial(random_graph, seed) for seed in range(100)},
    **{f"rare {seed}": partial(rare_graph, seed) for seed in range(40)},
    **{f"moves {seed}": partial(random_moves, seed) for seed in range(30)},
    **{f"frames {seed}": partial(on_frames, seed) for seed in range(4)},
}
LSTM_SEEDS = range(4)


def test_every_exact_pass_fires_on_the_graphs_that_it_is_tested_on():
    graphs = [*(make() for make in IN_FLOAT.values()), *map(random_lstm, LSTM_SEEDS)]
    graphs.append(float_lstm(8))
    idle = [each.name for each in EXACT if all(each(g, Context(EDGETPU)) is g for g in graphs)]
    assert idle == []


@pytest.mark.parametrize("seed", LSTM_SEEDS)
def test_each_pass_alone_keeps_an_int8_lstm_within_rounding(seed):
    graph = random_lstm(seed)
    inputs = random_inputs(graph)
    for each in EXACT:
        if (result := each(graph, Context(EDGETPU))) is not graph:
            assert steps_apart(graph, result, inputs).max() <= 2


@pytest.mark.parametrize("name", IN_FLOAT)
def test_each_pass_alone_keeps_the_function(name):
    graph = IN_FLOAT[name]()
    inputs = random_inputs(graph)
    expected = Runner(spelled_out(graph))(*inputs)
    for each in EXACT:
        if (result := each(graph, Context(EDGETPU))) is not graph:
            assert_close(Runner(spelled_out(result))(*inputs), expected)


@pytest.mark.parametrize("seed", range(100, 250))
def test_lowering_keeps_the_function_and_the_interface_and_is_final(seed):
    graph = random_graph(seed)
    inputs = random_inputs(graph)
    expected = Runner(spelled_out(graph))(*inputs)
    canonical = canonicalize(graph)
    assert canonicalize(canonical) is canonical
    assert all(node.activation == "NONE" for node in canonical.nodes)
    assert_close(Runner(runnable(canonical))(*inputs), expected)
    for target in TARGETS.values():
        lowered = lower(canonical, target, {"round-leaky-slope"} & {*target.lowering})
        assert (lowered.inputs, lowered.outputs) == (graph.inputs, graph.outputs)
        assert_close(Runner(lowered)(*inputs), expected)


@pytest.mark.parametrize("seed", range(250, 330))
def test_only_documented_ops_and_versions_are_left_for_the_edge_tpu(seed):
    lowered = lower(canonicalize(random_graph(seed)), EDGETPU)
    for node in quantized(lowered, random_inputs(lowered)).nodes:
        assert version_of(node) <= DOCUMENTED.get(node.op, 0), node
        assert node.output.rank <= 4


def too_new(graph):
    """The layers with an op that is predicted to get the file refused, in float or in int8."""
    forms = [graph] if graph.is_quantized else [graph, as_if_quantized(graph, EDGETPU)[0]]
    return {
        node.layer
        for form in forms
        for node in form.nodes
        for rule in (version_too_new, version_likely_too_new, integer_exp, op_too_new)
        if rule.applies_to(node.op) and rule.check(node)
    }


VARIED = {
    **{f"random {seed}": partial(random_graph, seed) for seed in range(330, 350)},
    **{f"five axes: {name}": partial(on_five_axes, name) for name in FIVE_AXES},
    **{str(op): partial(example, op) for op in EXAMPLES if op != "GELU"},
}


@pytest.mark.parametrize("name", VARIED)
def test_no_exact_pass_leaves_a_version_that_would_be_refused(name):
    graph = VARIED[name]()
    for form in (graph, int8(runnable(canonicalize(graph)))):
        for each in EXACT:
            assert too_new(each(form, Context(EDGETPU))) <= too_new(form), each.name
        assert not too_new(lower(canonicalize(form), EDGETPU))


@pytest.mark.parametrize("name", FIVE_AXES)
def test_work_on_five_axes_gives_the_same_numbers(name):
    graph = on_five_axes(name)
    assert_same_function(graph, lower(canonicalize(graph), EDGETPU))
    inputs = random_inputs(graph)
    before = quantized(graph, inputs)
    assert steps_apart(before, lower(canonicalize(before), EDGETPU), inputs).max() <= 1


def something_for_every_lossy_pass():
    b = networks.Net()
    skip = b.full("second", b.full("first", b.x, 8, 3), 8, 3)
    x = b.full("expand", b.pool(Op.MAX_POOL_2D, skip, 2), 128, act=Op.HARD_SWISH)
    x = b.full("pointwise", b.spatial("depthwise", b.excite("gate", x), act=None), 16, act=Op.GELU)
    x = b.op(Op.RELU, b.transpose_conv(x, b.weights(8, 2, 2, 16), None, (8, 8), stride=2))
    return canonicalize(b.head(b.full("joined", b.concat([x, skip]), 8, 3)))


@pytest.mark.parametrize("each", LOSSY, ids=lambda each: each.name)
def test_no_lossy_pass_leaves_a_version_that_would_be_refused(each):
    graph = something_for_every_lossy_pass()
    options = {"ratio": 0.3, "of": "parameters"} if "ratio" in each.defaults else {}
    result = each.with_options(**options)(graph, networks.with_data(graph, count=16))
    assert result is not graph
    assert too_new(result) | too_new(lower(result, EDGETPU)) <= too_new(graph) == {"pointwise_act"}
