import json
import tarfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from edgeopt.analysis.disagreement import counted_in, failed_on, knowing, left_behind
from edgeopt.analysis.prediction import predict
from edgeopt.analysis.recutting import longer_tail, with_float_tail
from edgeopt.formats.tflite.reader import read_tflite
from edgeopt.formats.tflite.writer import write_tflite
from edgeopt.ir.check import check
from edgeopt.ir.ops.names import Op
from edgeopt.passes.lower import canonicalize, lower
from edgeopt.runtime.litert import Runner
from edgeopt.targets.compiler import Compilation, CompiledModel, OpStatus
from edgeopt.targets.edgetpu.diagnosis import diagnose
from tests.graphs import random_inputs
from tests.predicting import EDGETPU, Net, int8, placements
from tests.random_graphs import random_graph

RAN = Compilation(
    True, "", None, (CompiledModel("", "", 0, 0, 0, 1, 0, 0, ()),), None, None, 0, (), ""
)


def upsampler():
    net = Net(8, 8, 4)
    x = net.op(Op.TANH, net.c(net.x, 64))
    x = net.resize(Op.RESIZE_NEAREST_NEIGHBOR, net.c(x, 4), (16, 16))
    return int8(net.graph(net.op(Op.LOGISTIC, net.c(x, 2, 1))))


def kinds(nodes):
    return [str(node.op) for node in nodes]


def test_a_real_compiled_file_names_what_was_left(shared):
    folder = shared / "compiler-truth" / "compiled"
    source, compiled = (
        read_tflite((folder / f"deeplabv3_dm05{end}.tflite").read_bytes())
        for end in ("", "_edgetpu")
    )
    assert not left_behind(source, EDGETPU, RAN, compiled)
    credulous = replace(EDGETPU, rules=())
    refusals = left_behind(source, credulous, RAN, compiled)
    assert kinds(refusals) == ["RESIZE_BILINEAR"]
    taught = predict(source, knowing(credulous, refusals))
    assert [op.op for op in taught.ops if op.placement == "cpu"] == kinds(compiled.nodes[1:])


def test_real_logs_tell_which_ops_they_count(shared):
    folder = shared / "compiler-truth"
    truths = map(json.loads, (folder / "truth.jsonl").read_text().splitlines())
    partial = {each["name"]: each for each in truths if each["log_rows"] and each["cpu_op_indices"]}
    exact = []
    with tarfile.open(folder / "graphs.tar.xz") as archive:
        for member in archive:
            if member.isfile() and (truth := partial.get(Path(member.name).stem)):
                graph = read_tflite(archive.extractfile(member).read())
                left = counted_in(
                    [OpStatus(**row) for row in truth["log_rows"]], graph, graph.nodes
                )
                exact.append(left == {graph.nodes[index] for index in truth["cpu_op_indices"]})
    assert exact == [True] * 19


def test_the_searchs_cut_names_what_it_dropped():
    graph = upsampler()
    run = replace(RAN, dropped_ops=4, cut_tensors=(graph.nodes[3].output.name,))
    refusals = left_behind(graph, EDGETPU, run, None)
    assert list(refusals) == [graph.nodes[4]]
    assert placements(predict(graph, knowing(EDGETPU, refusals))) == "TTTTCCCC"


@pytest.mark.parametrize(
    ("output", "suspects"),
    [
        ("Didn't find op for builtin opcode 'CONV_2D' version '9'", [1, 3, 5]),
        ("ERROR: Node number 3 (CONV_2D) failed to prepare.", [3]),
        ("no_integer_overflow_from_quantization\nERROR: Node number 5 (CONV_2D) failed", [5]),
        ("ERROR: Node number 2 (CONV_2D) failed to prepare.", []),
        ("Compilation failed due to large activation tensors in model.", [4]),
        ("Model not quantized", []),
    ],
)
def test_a_failure_points_to_its_suspects(output, suspects):
    graph = upsampler()
    assert list(map(graph.nodes.index, failed_on(graph, EDGETPU, diagnose(output)))) == suspects


@pytest.mark.parametrize("as_bytes", [False, True])
@pytest.mark.parametrize("seed", range(20))
def test_a_moved_cut_keeps_the_body_the_names_and_the_function(seed, as_bytes):
    original = lower(canonicalize(random_graph(seed, 4)), EDGETPU)
    graph, inputs = int8(original), random_inputs(original)
    refused = graph.nodes[np.random.default_rng(seed).integers(1, len(graph.nodes))]
    tail = longer_tail(graph, EDGETPU, None, [refused])
    moved, became = with_float_tail(graph, tail, graph.outputs if as_bytes else ())
    check(moved)
    assert refused in tail and set(graph.nodes) - tail <= set(moved.nodes)
    assert not any(node.output.quant for old, node in became.items() if old in tail)
    assert [value.name for value in moved.outputs] == [value.name for value in graph.outputs]
    assert not as_bytes or moved.outputs == graph.outputs

    def error(model):
        pairs = zip(Runner(write_tflite(model))(*inputs), Runner(original)(*inputs))
        return max(np.std(got - wanted) / (wanted.std() or 1) for got, wanted in pairs)

    assert error(moved) <= 1.25 * error(graph) + 0.01


def test_a_guess_takes_all_the_tiles_of_a_layer():
    net = Net(128, 128, 4)
    x = net.c(net.x, 4)
    net.layer = "up"
    graph = int8(lower(net.graph(net.resize(Op.RESIZE_NEAREST_NEIGHBOR, x, (256, 256))), EDGETPU))
    tail = longer_tail(graph, EDGETPU, None, failed_on(graph, EDGETPU, diagnose("Internal error")))
    assert kinds(node for node in graph.nodes if node not in tail) == ["QUANTIZE", "CONV_2D"]
    assert kinds(tail).count("RESIZE_NEAREST_NEIGHBOR") > 1


def test_a_predicted_risk_is_the_first_guess():
    net = Net(32, 32, 64)
    graph = int8(net.graph(net.c(net.transpose(net.c(net.x, 64, 1), (0, 2, 1, 3)), 256, 1)))
    refusals = failed_on(graph, EDGETPU, diagnose("Compilation timeout."))
    assert kinds(refusals) == ["TRANSPOSE"] and "ops like this" in str(refusals)
