"""Boards run interpreters of the compiler's age. Written files must give the same numbers there."""

import subprocess
from pathlib import Path

import numpy as np
import pytest

import edgeopt
from edgeopt.demo import shapes
from edgeopt.formats.tflite.reader import read_tflite
from edgeopt.formats.tflite.writer import serialize, write_tflite
from edgeopt.ir.ops.names import Op
from edgeopt.passes.lower import canonicalize, lower
from edgeopt.runtime.litert import Runner
from edgeopt.targets.edgetpu.ops import DOCUMENTED
from tests import heads
from tests import unusual_graphs as unusual
from tests.boards import OLD_PYTHON
from tests.formats.onnx.test_end_to_end import picking_head
from tests.graphs import assert_close, random_inputs
from tests.ir.examples import EXAMPLES, example
from tests.predicting import EDGETPU, Net, int8
from tests.random_graphs import random_graph
from tests.safe_ops import written_ops

pytestmark = pytest.mark.skipif(
    not OLD_PYTHON.exists(), reason="needs the old tflite-runtime of .ci/install-old-runtime"
)


def in_both_runtimes(files, folder):
    """By name: the outputs of the old runtime, and of LiteRT as the accuracy check runs it."""
    paths, today = [folder / f"{name}.tflite" for name in files], []
    for path, content in zip(paths, files.values()):
        graph = read_tflite(content)
        inputs = [
            value.quant.quantize(array, value.dtype) if value.quant else array
            for value, array in zip(graph.inputs, random_inputs(graph))
        ]
        path.write_bytes(content)
        np.savez(path.with_suffix(".in.npz"), *inputs)
        today.append(Runner(content, raw=True)(*inputs))
    script = Path(__file__).with_name("old_runtime.py")
    done = subprocess.run([OLD_PYTHON, "-I", script, *paths], capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{done.stdout.splitlines()[-1:]}: {done.stderr[-500:]}")
    old = [list(np.load(path.with_suffix(".out.npz")).values()) for path in paths]
    return dict(zip(files, zip(old, today)))


def written(graphs):
    files = {}
    for name, graph in graphs.items():
        lowered = lower(canonicalize(graph), EDGETPU)
        files[name] = write_tflite(lowered)
        if not lowered.is_quantized:
            files[f"{name} in int8"] = write_tflite(int8(lowered))
    return files


def apart(results):
    """By name, for each number: steps in an integer output, or 256ths of a float one's range."""
    found = {}
    for name, (old, today) in results.items():
        assert [(x.shape, x.dtype) for x in old] == [(x.shape, x.dtype) for x in today], name
        steps = [(np.ptp(x) or 1) / 256 if x.dtype.kind == "f" else 1 for x in today]
        errors = (np.abs(a.astype(float) - b) / step for a, b, step in zip(old, today, steps))
        found[name] = np.concatenate([error.ravel() for error in errors])
    return found


def test_every_op_that_is_written_gives_the_same_numbers(tmp_path):
    graphs = {op: unusual.with_int64_indices(example(op)) for op in EXAMPLES}
    graphs |= {f"five axes, {name}": unusual.on_five_axes(name) for name in unusual.FIVE_AXES}
    graphs["pyramid"] = unusual.with_int64_indices(unusual.pyramid_pooling())
    graphs["joined"], graphs["lstm"] = unusual.image_and_numbers(), unusual.int8_lstm(1280)
    files = written(graphs)
    ops = {node.op for content in files.values() for node in read_tflite(content).nodes}
    assert DOCUMENTED.keys() - ops == {"EXPAND_DIMS", "SQUEEZE", "STRIDED_SLICE", "SUM"}

    errors = apart(in_both_runtimes(files, tmp_path))
    assert {name: error.max() for name, error in errors.items() if error.max() > 2} == {}


def test_whole_networks_give_the_same_numbers(tmp_path):
    files = written({f"random {seed}": random_graph(seed) for seed in range(60)})
    results = in_both_runtimes(files, tmp_path)
    for name, error in apart(results).items():
        if "int8" in name:
            assert error.mean() <= 2, name  # the kernels round differently, and that adds up
        else:
            assert_close(*results[name])


def test_the_files_that_rewrite_and_convert_hand_over_run_there(tmp_path, pictures):
    rewritten = edgeopt.rewrite(shapes.MODEL, pictures, quantize="minmax")
    files = {"int8": rewritten.tflite, "float": edgeopt.convert(shapes.MODEL).tflite}
    errors = apart(in_both_runtimes(files, tmp_path))
    assert errors["float"].max() < 0.1 and errors["int8"].max() <= 8


def test_a_head_that_picks_its_best_boxes_runs_there(tmp_path):
    files = {"head": edgeopt.convert(picking_head().SerializeToString()).tflite}
    assert_close(*in_both_runtimes(files, tmp_path)["head"])


def test_a_tail_runs_there_in_the_first_versions_of_its_ops(tmp_path):
    graphs = {"grid": heads.with_a_grid(), "bins": heads.with_bins(48)}
    graphs["custom"] = heads.with_postprocess()
    options = {"preprocess": "0..1", "quantize": "minmax", "task": "other"}
    files = {
        name: edgeopt.rewrite(graph, heads.pixels(8, graph.inputs[0].shape[1]), **options).tflite
        for name, graph in graphs.items()
    }
    for content in files.values():
        ops = written_ops(content)
        floats = [op for op, node in zip(ops, read_tflite(content).nodes) if node.output.is_float]
        assert floats and all(version == 1 + (op == "DEQUANTIZE") for op, version in floats)
    errors = apart(in_both_runtimes(files, tmp_path))
    assert errors["grid"].mean() < 1 and errors["bins"].mean() < 2 and errors["custom"].size == 31


def test_roots_and_quotients_take_a_zero_and_any_wild_input(tmp_path, rng):
    """RSQRT stops a runtime at a negative number. The inputs here go far past the calibration's."""
    net = Net(6, 6, 3)
    x = net.c(net.x, 4)
    graph = net.graph(net.op(Op.SQRT, net.op(Op.RELU, x)), net.op(Op.DIV, x, net.add(x, 1.5)))
    tame = rng.uniform(-0.1, 0.1, (40, 6, 6, 3)).astype(np.float32)
    content = edgeopt.rewrite(graph, tame, quantize="minmax", min_snr=1).tflite
    assert [node.op for node in read_tflite(content).nodes].count("RSQRT") == 2
    assert apart(in_both_runtimes({"roots": content}, tmp_path))["roots"].max() <= 4


def test_it_does_notice_what_only_an_old_runtime_fails_on(tmp_path):
    ask = [OLD_PYTHON, "-c", "import tflite_runtime; print(tflite_runtime.__version__)"]
    if int(subprocess.check_output(ask).split(b".")[1]) >= 14:
        pytest.skip("needs a runtime before 2.14, which misreads int64 pad amounts")
    files = {"pyramid": serialize(unusual.with_int64_indices(unusual.pyramid_pooling()))}
    with pytest.raises(RuntimeError, match="CONCATENATION"):
        in_both_runtimes(files, tmp_path)
