"""ONNX's own test cases, for each op that is read: each matches, or is refused by name."""

import warnings
from collections import Counter
from contextlib import contextmanager, suppress

import numpy as np
import onnx
import pytest

from edgeopt.errors import ModelError
from edgeopt.formats.building.checks import Unsupported
from edgeopt.formats.onnx.catalog import RULES
from edgeopt.formats.onnx.definitions import DEFINED
from edgeopt.formats.onnx.files import widened
from edgeopt.formats.onnx.folding import FOLDED, fold
from edgeopt.formats.onnx.reader import OLDEST_OPSET, to_graph
from edgeopt.ir.check import check
from tests.formats.onnx.oracle import assert_close, by_edgeopt

pytestmark = pytest.mark.newest

READ = {op for op in (*RULES, *DEFINED) if onnx.defs.has(op)}
# Their other outputs serve training.
FIRST_OUTPUT_ONLY = {"Dropout", "LayerNormalization", "MaxPool"}
# Their cases give constants or sequences, or stop at integers. Other files here test them.
TESTED_ELSEWHERE = {"Constant", "ConstantOfShape", "QuantizeLinear", "Range", "Shape", "Size"}
TESTED_ELSEWHERE |= {op for op in READ if "Sequence" in op}
ROUNDED_IN_THE_CASE = {"test_averagepool_2d_ceil_last_window_starts_on_pad"}
MATCHING, FOLDING = 808, 500
# It counts the overhang of ceil mode, which onnxruntime and PyTorch do not.
UNLIKE_ANY_RUNTIME = "averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"


def as_array(x):
    return onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else np.asarray(x)


@pytest.fixture(scope="module")
def cases():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        every = collect_testcases(None)
    return [
        case
        for case in every
        if [node.op_type in READ - TESTED_ELSEWHERE for node in case.model.graph.node] == [True]
        and all(x.type.HasField("tensor_type") for x in case.model.graph.input)
        and "expanded" not in case.name
        and UNLIKE_ANY_RUNTIME not in case.name
    ]


@contextmanager
def naming(case):
    try:
        yield
    except Exception as error:
        error.add_note(case.name)
        raise


def matches(case, fed):
    """With so many inputs fed, and the rest as weights. False if it is refused."""
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    inputs, outputs = ([as_array(x) for x in each] for each in case.data_sets[0])
    graph = model.graph
    model.opset_import[0].version = max(model.opset_import[0].version, OLDEST_OPSET)
    if graph.node[0].op_type in FIRST_OUTPUT_ONLY:
        del graph.output[1:], outputs[1:]
    for info, x in list(zip(graph.input, inputs))[fed:]:
        graph.initializer.append(onnx.numpy_helper.from_array(x, info.name))
    try:
        read = to_graph(model, {i.name: (1, *x.shape) for i, x in zip(graph.input, inputs)}, None)
    except ModelError as error:
        reasons = ("no rule", "empty shape", "no tensor that depends")
        assert any(reason in str(error) for reason in reasons), f"{case.name}: {error}"
        return False
    check(read)
    is_coarse = any("16" in x.dtype.name for x in (*inputs, *outputs))
    tolerance = 1e-2 if is_coarse else 1e-3 if case.name in ROUNDED_IN_THE_CASE else 1e-4
    with naming(case):
        assert_close(by_edgeopt(read, *inputs[:fed]), outputs, tolerance)
    return True


def test_folding_gives_what_the_cases_say(cases):
    folded = 0
    for case in cases:
        (node,), (inputs, outputs) = case.model.graph.node, case.data_sets[0]
        if node.op_type in FOLDED:
            with suppress(Unsupported), naming(case):
                given = {
                    name: widened(as_array(x)) for name, x in zip(filter(None, node.input), inputs)
                }
                results = fold(node, case.model.opset_import[0].version, given)
                assert_close(results, [as_array(y) for y in outputs], 1e-2)
                folded += 1
    assert folded >= FOLDING


def test_each_case_matches_or_is_refused(cases):
    matching = Counter()
    for case in cases:
        ways = [matches(case, fed) for fed in {1, len(case.model.graph.input)}]
        matching[case.model.graph.node[0].op_type] += any(ways)
    print(f"{matching.total()} of {len(cases)} cases match")
    assert {op for op, count in matching.items() if not count} == set()
    assert READ - set(matching) == TESTED_ELSEWHERE
    assert matching.total() >= MATCHING
