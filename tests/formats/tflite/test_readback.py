import subprocess
import sys

import numpy as np
import pytest
import tflite
from ai_edge_litert import schema_py_generated as schema

import edgeopt
from edgeopt.formats.tflite import writer
from edgeopt.formats.tflite.readback import MiswrittenError, read_back
from edgeopt.formats.tflite.reader import read_tflite
from edgeopt.formats.tflite.writer import serialize, write_tflite
from edgeopt.runtime.litert import Runner
from tests import small_models
from tests.formats.tflite import files
from tests.graphs import assert_same_function
from tests.ir.examples import example
from tests.predicting import int8, on_tpu
from tests.random_graphs import Maker
from tests.unusual_graphs import pyramid_pooling, with_int64_indices

DAMAGE = {
    "reads back as ADD": lambda m: setattr(m.operatorCodes[1], "deprecatedBuiltinCode", 0),
    "has version 4, not 3": lambda m: setattr(m.operatorCodes[1], "version", 4),
    "has the types": lambda m: setattr(m.subgraphs[0].tensors[2], "type", schema.TensorType.UINT8),
    "it has 9 ops, not 10": lambda m: m.subgraphs[0].operators.pop(),
}


@pytest.mark.parametrize("fault", DAMAGE)
def test_a_file_that_differs_from_its_graph_is_noticed(fault):
    graph = int8(pyramid_pooling())
    model = files.unpack(write_tflite(graph))
    read_back(files.pack(model), graph)
    DAMAGE[fault](model)
    with pytest.raises(MiswrittenError, match=fault):
        read_back(files.pack(model), graph)


def test_indices_are_written_as_int32_whatever_the_graph_holds():
    graph = with_int64_indices(int8(pyramid_pooling()))
    with pytest.raises(MiswrittenError, match=r"PAD.*indices of int64"):
        read_back(serialize(graph), graph)
    written = read_tflite(edgeopt.load(serialize(graph)).tflite)
    assert not any(v.dtype == np.int64 for node in written.nodes for v in node.inputs)
    assert_same_function(graph, written, tolerance=0)


def test_an_end_beyond_int32_still_means_the_end():
    m = Maker()
    graph = with_int64_indices(m.graph(m.strided(m.input((1, 9)), [0, 2], [1, 9], [1, 1])))
    end = graph.nodes[0].inputs[2]
    graph = graph.substitute({end: end.with_data([1, 2**63 - 1])})
    (y,) = Runner(write_tflite(graph))(np.arange(9.0))
    assert y.tolist() == [list(range(2, 9))]


def test_no_result_is_handed_over_unread(monkeypatch):
    graph, honest = small_models.classifier(), writer._operator_code
    monkeypatch.setattr(writer, "_operator_code", lambda op, _, custom: honest(op, 1, custom))
    with pytest.raises(MiswrittenError, match="version 1"):
        edgeopt.rewrite(graph, **small_models.quick())
    with pytest.raises(MiswrittenError, match="version 1"):
        _ = edgeopt.load(int8(graph)).tflite


def test_running_a_model_does_not_pay_for_the_second_reader():
    code = """import sys
from edgeopt.runtime.litert import Runner
from tests.ir.examples import example
Runner(example("CONV_2D"))
sys.exit("tflite" in sys.modules)"""
    root = __file__.rpartition("tests")[0]
    assert subprocess.run([sys.executable, "-c", code], cwd=root).returncode == 0


def test_a_reshape_has_no_empty_options_table():
    def table(content):
        return tflite.Model.GetRootAs(content).Subgraphs(0).Operators(0).BuiltinOptions()

    content = write_tflite(example("RESHAPE"))
    assert table(content) is None and on_tpu(read_tflite(content)).ops[0].certain

    model = files.unpack(content)
    (reshape,) = model.subgraphs[0].operators
    reshape.builtinOptionsType = schema.BuiltinOptions.ReshapeOptions
    reshape.builtinOptions = schema.ReshapeOptionsT()
    empty = read_tflite(files.pack(model))
    assert not on_tpu(empty).ops[0].certain and table(write_tflite(empty)) is None

    reshape.builtinOptions.newShape, reshape.inputs = [1, 24, 8], reshape.inputs[:1]
    assert_same_function(
        example("RESHAPE"), read_tflite(write_tflite(read_tflite(files.pack(model))))
    )
