import re
from dataclasses import replace

import numpy as np
import pytest

import edgeopt
from edgeopt.formats.building.activations import ACTIVATIONS
from edgeopt.formats.tflite.writer import write_tflite
from edgeopt.ir.builder import Builder
from edgeopt.ir.ops.names import Op
from edgeopt.passes.catalog import PASSES
from edgeopt.passes.close import activations
from edgeopt.passes.gates import find_gates
from edgeopt.passes.lower import canonicalize, lower, lower_with_log
from edgeopt.passes.quantize.apply import apply
from edgeopt.passes.quantize.plan import Scheme, make_plan
from edgeopt.passes.quantize.statistics import collect
from edgeopt.runtime.litert import Runner
from edgeopt.targets.catalog import get_target
from tests.graphs import assert_same_function, ops
from tests.passes.quantize.models import data_for, equalized
from tests.predicting import EDGETPU, Net, int8, on_tpu
from tests.safe_ops import assert_safe, written_ops

FUNCTIONS = {
    "gelu": ("approximate-gelu", ACTIVATIONS["gelu"]),
    "tanh gelu": ("approximate-gelu", lambda b, x: b.op(Op.GELU, x, approximate=True)),
    "mish": ("approximate-mish", ACTIVATIONS["mish"]),
    "elu": ("approximate-elu", ACTIVATIONS["elu"]),
    "selu": ("approximate-elu", ACTIVATIONS["selu"]),
    "softplus": ("approximate-softplus", ACTIVATIONS["softplus"]),
    "sqrt": ("approximate-sqrt", lambda b, x: b.op(Op.SQRT, b.op(Op.RELU, x))),
    "softsign": ("approximate-division", ACTIVATIONS["softsign"]),
}
LINE = np.linspace(-40, 40, 16001, dtype=np.float32)[None]


def alone(function, shape=LINE.shape):
    b = Builder()
    return b.graph(function(b, b.input(shape)))


def hidden(function, gain=2):
    net = Net(6, 6, 3)
    return net.graph(net.c(function(net, net.mul(net.c(net.x, 8), gain)), 4, 1))


@pytest.fixture
def arrays(rng):
    return rng.uniform(-1.7, 1.7, (64, 6, 6, 3)).astype(np.float32)


def decibels(original, content, arrays):
    wanted, got = (
        np.array([Runner(model)(each[None])[0] for each in arrays]) for model in (original, content)
    )
    return 10 * np.log10(wanted.var() / np.square(got - wanted).mean())


def rewritten(graph, arrays, **options):
    return edgeopt.rewrite(graph, arrays, **{"quantize": "minmax", "min_snr": 10, **options})


def codes(result):
    return {each.code: each for each in result.record.diagnostics}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_every_form_keeps_the_error_that_its_pass_states(name, monkeypatch):
    own, function = FUNCTIONS[name]
    stated = re.findall(r"0\.\d+", PASSES[own].error) or [1e-5]
    graph = alone(function)
    for pick in range(3):
        monkeypatch.setattr(
            activations, "_among", lambda *forms, n=pick: lambda *_: [forms[n % len(forms)]]
        )
        result = lower_with_log(graph, EDGETPU)
        assert list(result.approximations) == [own] and on_tpu(result.graph).maps
        error = np.abs(Runner(result.graph)(LINE)[0] - Runner(graph)(LINE)[0]).max()
        assert error <= float(stated[name == "selu"])


@pytest.mark.parametrize("name", FUNCTIONS)
def test_it_maps_by_default_and_is_judged_against_the_original(name, arrays):
    own, function = FUNCTIONS[name]
    graph = hidden(function)
    result = rewritten(graph, arrays)
    assert_safe(result.tflite)
    assert result.verdict in ("passed", "inconclusive")
    assert decibels(graph, result.tflite, arrays) > 25
    errors = {each["name"]: each["error"] for each in result.report["passes"] if each["error"]}
    assert errors == {own: PASSES[own].error}
    assert codes(result)["approximated"].severity == "note"


def in_the_tail(name, shift, gain):
    """A model that reads a function only where its values are tiny."""
    net = Net(6, 6, 3)
    far = net.add(net.mul(net.op(Op.TANH, net.c(net.x, 4)), 0.5), shift)
    return net.graph(net.mul(ACTIVATIONS[name](net, far), gain))


def test_a_close_form_that_ruins_the_result_is_withheld_where_the_op_cannot_stay(arrays):
    graph = in_the_tail("gelu", -4.5, 1e4)
    result = rewritten(graph, arrays)
    assert result.withheld and decibels(graph, result.tflite, arrays) < 10


def test_and_taken_back_where_it_can(arrays):
    net = Net(6, 6, 3)
    y = net.op(Op.ELU, net.add(net.op(Op.TANH, net.c(net.x, 4)), -4.5))
    graph = net.graph(y)
    result = rewritten(graph, arrays)
    assert not result.withheld and "ELU" in dict(written_ops(result.tflite))
    assert decibels(graph, result.tflite, arrays) > 20
    assert "approximated" not in codes(result)
    assert "not-close-enough" in codes(result)
    assert "approximate-elu" in {each.name for each in result.record.declined}


def test_the_form_is_chosen_by_its_error_in_int8(arrays):
    """The one with a TANH is five times nearer in float, which shows only among fine steps."""
    narrow, wide = (rewritten(hidden(ACTIVATIONS["gelu"], g), arrays).tflite for g in (0.2, 10))
    assert "TANH" in dict(written_ops(narrow)) and "TANH" not in dict(written_ops(wide))


def test_without_data_the_changed_function_is_a_warning_and_can_be_skipped():
    graph = hidden(ACTIVATIONS["gelu"])
    result = edgeopt.rewrite(graph)
    assert result.record.after.maps
    assert codes(result)["approximated"].severity == "warning"
    kept = edgeopt.rewrite(graph, skip_passes="approximate-gelu")
    assert "GELU" in ops(kept.graph) and "approximated" not in codes(kept)
    assert codes(kept)["op-too-new"].remedy.text == "take approximate-gelu out of --skip-passes"


@pytest.mark.parametrize("target", ["cpu", "dpu"])
def test_other_targets_keep_the_function(target):
    assert "GELU" in ops(lower(hidden(ACTIVATIONS["gelu"]), get_target(target)))


def test_analysis_names_the_pass_and_does_not_call_it_exact():
    told = {d.code: d for d in edgeopt.analyze(hidden(ACTIVATIONS["elu"])).record.diagnostics}
    assert told["supported-op"].remedy.text == "fix: approximate-elu"
    assert "approximate-elu" in told["once-rewritten"].message
    assert "lose nothing" not in told["once-rewritten"].message


def test_what_stays_on_the_cpu_anyway_is_not_approximated_unless_it_would_be_refused():
    graph = hidden(lambda b, x: b.op(Op.GELU, b.op(Op.ELU, b.op(Op.EXP, x))))
    result = lower_with_log(graph, EDGETPU)
    assert "ELU" in ops(result.graph) and "GELU" not in ops(result.graph)
    assert ("approximate-elu", "it follows an op that stays on the CPU") in [
        (each.name, each.reason) for each in result.declined
    ]


@pytest.mark.parametrize("name", ["gelu", "mish"])
def test_equalization_passes_the_gates_of_the_close_forms(name, arrays):
    graph = lower(hidden(ACTIVATIONS[name], gain=np.geomspace(0.1, 10, 8)), EDGETPU)
    (gate,) = find_gates(graph)
    at_the_floor = np.full(gate.x.shape, gate.floor, np.float32)
    (product,) = Runner(graph.between([gate.x], [gate.product]))(at_the_floor)
    assert np.abs(product).max() < 0.02
    changed = equalized(graph, data_for(graph, arrays=arrays))
    assert "DEPTHWISE_CONV_2D" in ops(changed)
    assert_same_function(graph, changed)


def test_one_close_form_does_not_strand_the_next():
    def chain(b, x):
        for name in ("mish", "softplus", "elu", "gelu", "softsign"):
            x = b.c(ACTIVATIONS[name](b, x), 8, 1)
        return x

    assert on_tpu(lower(hidden(chain), EDGETPU)).maps


def quotient(divisor, then=lambda net, y: y):
    net = Net(6, 6, 3)
    return net.graph(then(net, net.op(Op.DIV, net.c(net.x, 4), divisor(net, net.c(net.x, 1)))))


@pytest.mark.parametrize("offset", [8, -8])
def test_data_shows_the_sign_of_a_divisor(arrays, offset):
    graph = quotient(lambda b, x: b.add(x, offset))
    assert "DIV" in ops(lower(graph, EDGETPU))
    result = rewritten(graph, arrays)
    assert_safe(result.tflite)
    assert decibels(graph, result.tflite, arrays) > 28
    for wild in (1e3, -1e3):  # a negative number would stop RSQRT
        assert np.isfinite(Runner(result.tflite)(wild * arrays[:1])[0]).all()


@pytest.mark.parametrize(
    ("divisor", "reason"),
    [
        (lambda b, x: b.add(x, 1), "changes sign"),
        (lambda b, x: b.add(b.op(Op.RELU, b.add(x, 2)), 1e-3), "off by"),
    ],
)
def test_a_division_that_int8_would_ruin_stays(arrays, divisor, reason):
    result = rewritten(quotient(divisor), arrays)
    assert "DIV" in dict(written_ops(result.tflite))
    (declined,) = (d for d in result.record.declined if d.name == "approximate-division")
    assert reason in declined.reason


def as_a_converter_quantizes(graph, arrays, float_only=()):
    target = replace(get_target("cpu"), float_only=frozenset(float_only))
    graph = lower(canonicalize(graph), target)
    ranges = {
        name: each.range() for name, each in collect(graph, [[x[None]] for x in arrays]).items()
    }
    return apply(graph, make_plan(graph, Scheme(target), ranges))


@pytest.mark.parametrize("in_float", [(), (Op.GELU, Op.ELU, Op.EXP, Op.LOG)])
@pytest.mark.parametrize("name", ["gelu", "elu", "selu", "mish", "softplus", "sqrt"])
def test_an_int8_file_is_repaired(name, in_float, arrays, tmp_path):
    graph = hidden(FUNCTIONS[name][1])
    given = tmp_path / "given.tflite"
    given.write_bytes(write_tflite(as_a_converter_quantizes(graph, arrays, in_float)))
    result = edgeopt.rewrite(given)
    assert_safe(result.tflite)
    assert decibels(graph, result.tflite, arrays) > decibels(graph, given.read_bytes(), arrays) - 4
    assert codes(result)["approximated"].severity == "warning"


def test_an_int8_file_whose_exp_has_lost_the_function_is_not_given_another(arrays):
    graph = hidden(lambda b, x: b.op(Op.LOG, b.add(b.op(Op.EXP, x), 1)), gain=1.5)
    seen = collect(graph, [[x[None]] for x in arrays])
    plan = make_plan(graph, Scheme(get_target("cpu")), {n: e.range() for n, e in seen.items()})
    result = lower_with_log(canonicalize(apply(graph, plan)), EDGETPU)
    assert "EXP" in ops(result.graph)
    assert any("far from the function" in each.reason for each in result.declined)


def test_an_int8_spelling_that_maps_is_left_alone(arrays):
    def gelu(b, x):
        inner = b.mul(b.add(x, b.mul(b.mul(b.mul(x, x), x), 0.044715)), 1.5957691)
        return b.mul(x, b.op(Op.LOGISTIC, inner))

    result = lower_with_log(canonicalize(int8(hidden(gelu, gain=0.5))), EDGETPU)
    assert on_tpu(result.graph).maps and not result.approximations


def test_an_int8_file_is_not_repaired_where_some_input_would_come_out_wrong(arrays):
    graph = quotient(lambda b, x: b.add(b.op(Op.RELU, x), 0.05), lambda b, y: b.c(y, 2))
    result = lower_with_log(canonicalize(as_a_converter_quantizes(graph, arrays)), EDGETPU)
    assert "DIV" in ops(result.graph)
    assert any("steps off" in each.reason for each in result.declined)
