from dataclasses import replace

import numpy as np
import pytest

from edgeopt.errors import EdgeoptError
from edgeopt.ir.check import BrokenGraphError
from edgeopt.ir.ops.names import Op
from edgeopt.ir.rewrite import Decline, rule
from edgeopt.passes.base import Context, Declined, exact
from edgeopt.passes.catalog import PASSES
from edgeopt.passes.lower import lower, lower_with_log
from edgeopt.passes.manager import run_passes, run_to_fixed_point
from edgeopt.targets.catalog import TARGETS
from tests.graphs import random_inputs
from tests.random_graphs import Maker, quantized

EDGETPU = TARGETS["edgetpu"]
CONTEXT = Context(EDGETPU)


def one_layer(build, shape=(1, 8, 8, 4)):
    m = Maker()
    m.layer = "it"
    return m.graph(build(m, m.input(shape)))


def swapping(old, new):
    return exact(f"{old}-to-{new}")(rule(old)(lambda b, node: b.op(new, node.input)))


@exact("fussy")
@rule(Op.TANH)
def fussy(b, node):
    raise Decline("it is a tanh")


def test_each_run_is_logged_and_only_a_reason_makes_a_decline():
    silent = exact("silent")(rule(Op.TANH)(lambda b, node: None))
    graph = one_layer(lambda m, x: m.op(Op.RELU, m.op(Op.TANH, x)))
    result = run_passes(graph, [silent, fussy, swapping(Op.RELU, Op.RELU6)], CONTEXT)
    assert [run.changed for run in result.runs] == [False, False, True]
    assert result.changes == {"RELU-to-RELU6": ("it",)}
    assert result.declined == [Declined("fussy", "it", "it is a tanh")]


def test_a_decline_is_forgotten_once_another_pass_has_replaced_the_layer():
    graph = one_layer(lambda m, x: m.op(Op.TANH, x))
    result = run_to_fixed_point(graph, [fussy, swapping(Op.TANH, Op.RELU)], CONTEXT)
    assert ([node.op for node in result.graph.nodes], result.declined) == ([Op.RELU], [])


def test_passes_that_undo_each_other_are_stopped():
    undoing = [swapping(Op.TANH, Op.RELU), swapping(Op.RELU, Op.TANH)]
    with pytest.raises(BrokenGraphError, match="never stop"):
        run_to_fixed_point(one_layer(lambda m, x: m.op(Op.TANH, x)), undoing, CONTEXT)


def test_a_graph_in_the_wrong_form_is_refused():
    graph = one_layer(lambda m, x: m.plain_conv(x))
    with pytest.raises(EdgeoptError, match="remove-se needs the float model"):
        run_passes(quantized(graph, random_inputs(graph)), [PASSES["remove-se"]], CONTEXT)
    (x,) = graph.inputs
    unsized = graph.substitute({x: replace(x, signature=(1, -1, -1, 4))})
    with pytest.raises(EdgeoptError, match="--input-shape"):
        run_passes(unsized, [fussy], CONTEXT)


def test_a_skipped_pass_does_not_run():
    graph = one_layer(lambda m, x: m.op(Op.HARD_SWISH, x))
    assert lower(graph, EDGETPU) is not graph
    assert lower(graph, EDGETPU, skip=["expand-hard-swish"]) is graph


@pytest.mark.parametrize(
    ("name", "message"),
    [("fold-batch-norm", "cannot be skipped"), ("expand", "It can skip: .*expand-hard-swish")],
)
def test_only_a_pass_of_the_targets_own_can_be_skipped(name, message):
    with pytest.raises(EdgeoptError, match=message):
        lower(one_layer(lambda m, x: m.op(Op.RELU, x)), EDGETPU, skip=[name])


@pytest.mark.parametrize(
    ("name", "build", "reason"),
    [
        ("softmax-to-sigmoid", lambda m, x: m.op(Op.SOFTMAX, x), "it has 4 classes"),
        ("tile-upsampling", lambda m, x: m.resize(Op.RESIZE_BILINEAR, x, (88, 88)), "factor 11"),
        ("tile-upsampling", lambda m, x: m.resize(Op.RESIZE_BILINEAR, x, (12, 12)), "not whole"),
        ("shrink-by-pooling", lambda m, x: m.resize(Op.RESIZE_BILINEAR, x, (3, 3)), "8 to 3"),
        (
            "slice-and-join",
            lambda m, x: m.op(Op.GATHER, x, m.ints(np.zeros(70)), axis=1),
            "70 slices",
        ),
        (
            "pad-with-zeros",
            lambda m, x: m.op(Op.PADV2, x, m.ints(np.ones((4, 2)) * [[0], [1], [1], [0]]), 999),
            "fill of 999",
        ),
        (
            "cancel-transposes",
            lambda m, x: m.reshape(m.transpose(m.plain_conv(x), (0, 3, 1, 2)), (1, -1)),
            "the RESHAPE behind it",
        ),
        (
            "restore-dilation",
            lambda m, x: m.op(Op.SPACE_TO_BATCH_ND, x, m.ints([2, 2]), m.ints(np.zeros((2, 2)))),
            "single convolution",
        ),
        ("tile-to-resize", lambda m, x: m.op(Op.TILE, x, m.ints([1, 40, 40, 1])), "repeat each"),
    ],
)
def test_a_pass_that_cannot_fix_a_layer_says_why(name, build, reason):
    result = run_passes(one_layer(build), [PASSES[name]], CONTEXT)
    (declined,) = result.declined
    assert (declined.name, declined.layer) == (name, "it") and reason in declined.reason


def test_a_plain_model_is_declined_by_nothing():
    graph = one_layer(lambda m, x: m.dense(m.mean(m.plain_conv(x), (1, 2)), m.filters(3, 8)))
    assert lower_with_log(graph, EDGETPU).declined == []
