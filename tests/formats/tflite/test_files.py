import io
import json
import struct
import tarfile
import zipfile
from dataclasses import replace

import numpy as np
import pytest
import tflite
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from flatbuffers import flexbuffers

import edgeopt
from edgeopt.data.load import open_data
from edgeopt.data.preprocess import Preprocess
from edgeopt.errors import ModelError
from edgeopt.formats.load import load_model
from edgeopt.formats.tflite.metadata import stated_normalization, with_updated_metadata
from edgeopt.formats.tflite.reader import read_tflite
from edgeopt.formats.tflite.writer import write_tflite
from edgeopt.ir.node import FLOAT, Node, Quant, Value
from edgeopt.ir.ops.names import Op
from edgeopt.ir.ops.table import version_of
from edgeopt.passes.lower import canonicalize, lower, runnable
from edgeopt.preprocessing.choice import choose_preprocess
from edgeopt.runtime.litert import Runner
from edgeopt.targets.catalog import get_target
from tests.formats.tflite import files
from tests.graphs import assert_close, assert_same_function, ops, random_inputs
from tests.random_graphs import Maker, quantized, random_graph, spelled_out

EDGETPU = get_target("edgetpu")


def small(weights=None):
    m = Maker()
    x = m.input((1, 6, 6, 3))
    return m.graph(m.conv(x, m.filters(4, 3, 3, 3).clip(min=0) if weights is None else weights))


def contents(graph):
    def tensor(v):
        return (
            v.shape,
            v.dtype,
            v.quant,
            v.signature,
            v.array.tobytes() if v.is_constant else v.name,
        )

    nodes = [(n.op, version_of(n), [*map(tensor, (*n.inputs, *n.outputs))]) for n in graph.nodes]
    return nodes, [*map(tensor, (*graph.inputs, *graph.outputs))]


@pytest.mark.parametrize("seed", range(60))
def test_random_graphs_survive_writing_and_reading(seed):
    graph = spelled_out(random_graph(seed))
    graph = quantized(graph, random_inputs(graph)) if seed % 2 else graph
    content = write_tflite(graph)
    again = read_tflite(content)
    assert contents(again) == contents(graph)
    for old, new in zip(graph.nodes, again.nodes):
        assert all(new.attrs[name] == pytest.approx(value) for name, value in old.attrs.items())

    model = tflite.Model.GetRootAs(content)  # an independent reader
    main = model.Subgraphs(0)
    for index, node in enumerate(graph.nodes):
        operator = main.Operators(index)
        code = model.OperatorCodes(operator.OpcodeIndex())
        assert tflite.opcode2name(code.BuiltinCode()) == node.op
        assert code.DeprecatedBuiltinCode() == min(code.BuiltinCode(), 127)
        assert code.Version() == version_of(node)
        for value, number in zip(node.inputs, operator.InputsAsNumpy(), strict=True):
            if value.is_constant:
                data = model.Buffers(main.Tensors(number).Buffer()).DataAsNumpy()
                assert data.tobytes() == value.array.tobytes()
                assert (data.ctypes.data - np.frombuffer(content, np.uint8).ctypes.data) % 16 == 0


@pytest.mark.parametrize("store", [files.with_sparse_weights, files.with_buffers_outside])
def test_other_ways_to_store_weights(store):
    graph = small()
    content, inputs = store(write_tflite(graph)), random_inputs(graph)
    assert_close(Runner(content)(*inputs), Runner(graph)(*inputs))  # LiteRT reads it so too
    assert contents(read_tflite(content)) == contents(graph)


def test_block_sparse_weights():
    dense = np.float32([[0] * 4 + [1, 2, 3, 4], [0] * 8, [5, 6, 7, 8] + [0] * 4])
    m = Maker()
    model = files.unpack(write_tflite(m.graph(m.dense(m.input((1, 8)), dense))))
    tensor = model.subgraphs[0].tensors[1]
    kind, level = schema.SparseIndexVector.Int32Vector, schema.DimensionMetadataT
    blocks = level(1, 0, kind, schema.Int32VectorT([0, 1, 1, 2]), kind, schema.Int32VectorT([1, 0]))
    levels = [level(denseSize=3), blocks, level(denseSize=4)]
    tensor.sparsity = schema.SparsityParametersT([0, 1, 2], [1], levels)
    model.buffers[tensor.buffer].data = dense[dense != 0].view(np.uint8)
    content, x = files.pack(model), np.arange(8, dtype=np.float32)
    assert_close(Runner(content)(x), [[dense @ x]])
    assert np.array_equal(read_tflite(content).nodes[0].weights.array, dense)


def test_four_bit_weights():
    steps = np.int8([[-7, 7, 0, -1], [3, -4, 1, 2]])
    m = Maker()
    weights = Value.constant("weights", steps, Quant.of([0.5, 0.25]))
    model = files.unpack(write_tflite(m.graph(m.dense(m.input((1, 4)), weights))))
    tensor, nibbles = model.subgraphs[0].tensors[1], steps.ravel().view(np.uint8) & 15
    tensor.type = schema.TensorType.INT4
    model.buffers[tensor.buffer].data = nibbles[::2] | nibbles[1::2] << 4
    content, x = files.pack(model), np.float32([1, -1, 1, 1])
    assert_close(Runner(canonicalize(read_tflite(content)))(x), Runner(content)(x), 1e-2)


@pytest.mark.parametrize("kind", ["float16", "int8 behind a DEQUANTIZE", "int8 in the layer"])
def test_narrow_weights_become_float32(kind):
    m = Maker()
    real, quant = m.filters(4, 3, 3, 3), Quant.of([0.005, 0.006, 0.007, 0.008])
    stored = Value.constant("weights", quant.quantize(real, np.int8), quant)
    stored = Value.constant("weights", np.float16(real)) if kind == "float16" else stored
    weights = stored if "layer" in kind else m.op(Op.DEQUANTIZE, stored, dtype=np.float32)
    graph = read_tflite(write_tflite(m.graph(m.conv(m.input((1, 6, 6, 3)), weights))))
    canonical = canonicalize(graph)
    (conv,) = canonical.nodes
    assert conv.weights.dtype == np.float32
    assert np.array_equal(conv.weights.array, stored.real)
    assert_same_function(graph, canonical, 2e-2)  # LiteRT rounds a hybrid layer's input


def test_an_unknown_custom_op_is_carried_through():
    m = Maker()
    x = m.op(Op.HARD_SWISH, m.input((1, 4, 4, 2)))
    y = m.opaque("CUSTOM", [x], (), custom_code="Mystery", custom_options=b"\x01\x02")
    lowered = lower(canonicalize(read_tflite(write_tflite(m.graph(y)))), EDGETPU)
    last = read_tflite(write_tflite(lowered)).nodes[-1]
    assert (last.attrs["custom_code"], last.attrs["custom_options"]) == ("Mystery", b"\x01\x02")
    assert last.input.name == x.name


@pytest.mark.parametrize("kernel", [2, 3, 4])
def test_mediapipe_transposed_convolution_becomes_the_standard_one(kernel):
    m = Maker()
    inputs = m.input((1, 5, 4, 3)), *map(m.constant, (m.normal(2, kernel, kernel, 3), m.normal(2)))
    options = {"custom_code": "Convolution2DTransposeBias"}
    y = m.opaque(
        "CUSTOM", inputs, (1, 10, 8, 2), custom_options=struct.pack("<3i", 1, 2, 2), **options
    )
    graph = m.graph(y)
    assert ops(canonicalize(graph)) == ["TRANSPOSE_CONV"]
    assert_same_function(graph, canonicalize(graph))  # LiteRT's delegate knows the custom op


def int8_for_pixels(graph, quant):
    graph = quantized(graph, random_inputs(graph))
    return graph.substitute({graph.inputs[0]: replace(graph.inputs[0], quant=quant)})


def test_signature_metadata_and_labels_reach_the_int8_file():
    original = read_tflite(write_tflite(files.described(small())))
    int8 = int8_for_pixels(lower(canonicalize(original), EDGETPU), Quant.of(1 / 127.5, 127))
    content = write_tflite(with_updated_metadata(int8))

    assert zipfile.ZipFile(io.BytesIO(content)).read("labels.txt") == files.LABELS["labels.txt"]
    run = Interpreter(model_content=content).get_signature_runner("serving_default")
    assert run(image=np.zeros((1, 6, 6, 3), np.uint8)).keys() == {"result_0"}
    graph = read_tflite(content)
    assert graph.source.metadata.keys() == {"TFLITE_METADATA", "author"}
    assert stated_normalization(graph) == ((127.5,), (127.5,))
    floats = np.frombuffer(graph.source.metadata["TFLITE_METADATA"], np.float32)
    assert (floats == 255).sum() == 2  # the largest input and the largest output
    assert write_tflite(with_updated_metadata(int8)) == content


def test_a_normalization_that_moved_into_the_graph_is_no_longer_asked_of_the_app():
    original = files.described(small(), mean=(123, 116, 103), std=(58, 57, 57))
    int8 = int8_for_pixels(original, Quant.of(1, 0))
    assert stated_normalization(with_updated_metadata(int8)) == ((0, 0, 0), (1, 1, 1))
    assert stated_normalization(with_updated_metadata(int8, takes_pixels=False))[0][0] == 123


@pytest.mark.parametrize("mean", [(127.5,), (100.0, 110.0, 120.0)])
def test_the_stated_normalization_decides_the_preprocessing(mean, rng):
    graph = files.described(small(), mean=mean, std=(127.5,) * 3)
    images = rng.integers(256, size=(4, 6, 6, 3), dtype=np.uint8)
    data = open_data(images, [graph.inputs[0].shape], [graph.outputs[0].shape])
    choice = choose_preprocess(None, graph, graph, data)
    assert choice.images[0].preprocess == Preprocess(mean, (127.5,))
    assert "metadata" in choice.reason


def test_a_description_of_other_outputs_is_not_kept():
    graph = files.described(small())
    updated = with_updated_metadata(replace(graph, outputs=(*graph.outputs, *graph.inputs)))
    assert "TFLITE_METADATA" not in updated.source.metadata
    assert len(updated.source.signature.outputs) == 2


def test_a_compiled_file_is_refused_with_what_to_do():
    m = Maker()
    y = m.opaque("CUSTOM", [m.input((1, 4))], (1, 4), custom_code="edgetpu-custom-op")
    with pytest.raises(ModelError, match=r"already compiled.*compiled from"):
        canonicalize(load_model(write_tflite(m.graph(y))))


def test_wild_files_convert_and_lower_to_the_same_function(shared):
    folder = shared / "models" / "wild"
    rows = map(json.loads, (folder / "index.jsonl").read_text().splitlines())
    rows = [row for row in rows if row["file"].endswith(".tflite")]
    assert len(rows) == 8
    for row in rows:
        canonical = canonicalize(load_model(folder / row["file"], input_shapes=row["input_shapes"]))
        x = np.random.default_rng(0).uniform(0, 1, row["input_shapes"][0]).astype(np.float32)
        for graph in (runnable(canonical), lower(canonical, EDGETPU)):
            outputs = Runner(write_tflite(with_updated_metadata(graph)))(x)
            samples = [v.ravel()[:: max(1, v.size // 32)][:32] for v in outputs]
            assert_close(samples, [each["sample"] for each in row["outputs"]])


def test_real_quantized_files_survive_a_round_trip(shared):
    with tarfile.open(shared / "compiler-truth" / "graphs.tar.xz") as archive:
        count = 0
        for member in archive:
            if member.name.endswith(".tflite"):
                graph = read_tflite(archive.extractfile(member).read())
                again = read_tflite(write_tflite(graph))
                assert contents(again) == contents(graph), member.name
                assert [n.attrs for n in again.nodes] == [n.attrs for n in graph.nodes]
                assert again.source == graph.source
                count += 1
    assert count == 89


def detector():
    m = Maker()
    x = m.input((1, 4, 4, 3))
    boxes = m.reshape(m.conv(x, m.filters(4, 1, 1, 3)), (1, 16, 4))
    scores = m.op(Op.LOGISTIC, m.reshape(m.conv(x, m.filters(3, 1, 1, 3)), (1, 16, 3)))
    anchors = m.constant([[i / 16, i / 16, 0.05, 0.05] for i in range(16)])
    options = {"max_detections": 5, "max_classes_per_detection": 1, "num_classes": 2}
    options |= {"nms_score_threshold": 0.0, "nms_iou_threshold": 0.5}
    options |= dict.fromkeys(("x_scale", "y_scale", "h_scale", "w_scale"), 10.0)
    attrs = {"custom_code": "TFLite_Detection_PostProcess"}
    attrs["custom_options"] = bytes(flexbuffers.Dumps(options))
    outputs = tuple(Value(name, (), FLOAT) for name in ("boxes", "classes", "scores", "count"))
    m.nodes.append(Node("CUSTOM", (boxes, scores, anchors), outputs, attrs, "nms"))
    return m.graph(*outputs)


def top_two():
    m = Maker()
    x = m.conv(m.input((1, 4, 4, 3)), m.filters(4, 1, 1, 3))
    outputs = Value("best", (), FLOAT), Value("which", (), np.dtype(np.int32))
    m.nodes.append(Node("TOPK_V2", (x, m.ints(2)), outputs, {}, "top"))
    return m.graph(outputs[0])


def test_detections_get_the_shapes_that_litert_gives_them():
    graph = read_tflite(content := write_tflite(detector()))
    given = Runner(content)(*random_inputs(graph))
    assert [value.shape for value in graph.outputs] == [array.shape for array in given]


@pytest.mark.parametrize("model", [detector, top_two])
def test_outputs_without_a_stored_shape_are_quantized_and_measured(model, rng):
    content = write_tflite(model())
    images = rng.integers(0, 256, (80, 4, 4, 3), np.uint8)
    result = edgeopt.rewrite(content, images, preprocess="0..1", quantize="tuned")
    assert result.report["form"] == "int8" and result.report["accuracy"]
    before, after = (Runner(each)(images[:1] / 255) for each in (content, result.tflite))
    assert [array.shape for array in after] == [array.shape for array in before]
