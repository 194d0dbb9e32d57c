"""--check passes what rounding explains, and nothing else."""

import hashlib
import shutil
import sys
from functools import partial

import numpy as np
import pytest
from ai_edge_litert import interpreter as litert

from edgeopt.demo import shapes
from edgeopt.formats.tflite.reader import read_tflite
from edgeopt.formats.tflite.writer import write_tflite
from edgeopt.ir.builder import Builder
from edgeopt.ir.node import Value
from edgeopt.ir.ops.names import Op
from edgeopt.ir.ops.table import WEIGHTED
from tests import heads, squares
from tests.boards import Board
from tests.pipeline import colours
from tests.predicting import int8


def segmenter():
    b, rng = Builder(), np.random.default_rng(0)
    hidden = b.op(Op.RELU, b.conv(b.input((1, 16, 16, 3)), rng.normal(0, 0.3, (8, 3, 3, 3))))
    weights = rng.normal(0, 2, (3, 1, 1, 8))
    return b.graph(b.op(Op.SOFTMAX, b.conv(hidden, weights - weights.mean(axis=0))))


def regressor():
    b, rng = Builder(), np.random.default_rng(0)
    hidden = b.op(Op.RELU, b.dense(b.input((1, 6)), rng.normal(size=(16, 6))))
    return b.graph(b.dense(hidden, rng.normal(size=(2, 16)) * [[0.1], [3]]))


LENIENT = {"preprocess": "0..1", "max_drop": 100, "min_snr": 0}
MODELS = {
    "classes": lambda: (shapes.MODEL, shapes.draw(100, seed=5), {"max_drop": 100}),
    "masks": lambda: (segmenter(), heads.pixels(), LENIENT | {"task": "other"}),
    "boxes": lambda: (write_tflite(squares.yolo()), squares.draw(80), LENIENT),
    "chosen boxes": lambda: (heads.with_postprocess(), heads.pixels(), LENIENT | {"task": "other"}),
    "numbers": lambda: (
        regressor(),
        np.random.default_rng(0).normal(size=(200, 6)),
        {"min_snr": 0},
    ),
}
DAMAGE = {
    "zeros": lambda weights: weights * (np.arange(weights.size) % 2).reshape(weights.shape),
    "sign": lambda weights: -weights,
    "scale": lambda weights: weights // 2,
    "order": lambda weights: np.roll(weights, 1),
}


@pytest.fixture(scope="module", params=MODELS)
def board(request, tmp_path_factory):
    model, data, keywords = MODELS[request.param]()
    return Board(tmp_path_factory.mktemp("board"), model, data, "net", **keywords)


def damaged(content, damage):
    graph = read_tflite(content)
    old = next(node.weights for node in graph.nodes if node.op in WEIGHTED)
    new = Value.constant(old.name, damage(old.array).astype(old.dtype), old.quant)
    return write_tflite(graph.substitute({old: new}))


@pytest.fixture
def with_a_device(monkeypatch, tmp_path):
    """The check in this process, where the "compiled" file runs on the reference kernels."""
    libraries, kernels = [], litert.OpResolverType.BUILTIN_REF
    plain = partial(litert.Interpreter, experimental_op_resolver_type=kernels)

    def check(board, compiled):
        script = board.imported()
        script.__file__ = (folder := shutil.copytree(board.folder, tmp_path / "copy")) / "run.py"
        (folder / "net_int8_edgetpu.tflite").write_bytes(compiled)
        monkeypatch.setattr(litert, "load_delegate", libraries.append)
        monkeypatch.setattr(litert, "Interpreter", lambda model_path, **_: plain(model_path))
        monkeypatch.setattr(sys, "argv", ["run.py", "--check"])
        status = script.main(script.this_bundle())
        assert "edgetpu" in libraries.pop()
        return status

    return check


def test_other_kernels_and_an_older_runtime_pass(board, with_a_device, capsys):
    assert board.passes() and "blind-check" not in board.codes
    assert with_a_device(board, board.result.tflite) == 0
    told = capsys.readouterr().out
    assert "ms on the Edge TPU. Predicted: " in told and "Check passed on the Edge TPU" in told


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_device_that_computes_otherwise_fails(board, damage, with_a_device, capsys):
    assert with_a_device(board, damaged(board.result.tflite, DAMAGE[damage])) == 1
    told = capsys.readouterr().out
    assert "DIFFERS" in told and "- Run --check --cpu" in told


@pytest.fixture
def small(tmp_path):
    return Board(tmp_path / "small", colours.classifier(), colours.draw(80), "net")


def test_any_change_to_the_file_fails(small):
    content, path = small.result.tflite, small.folder / "net_int8.tflite"
    for other in (content + b"\0", content[:200], b"", damaged(content, DAMAGE["sign"])):
        path.write_bytes(other)
        done = small.run("--check")
        assert done.returncode == 1 and "not the file that edgeopt wrote" in done.stdout
        assert "Traceback" not in done.stderr and "passed" not in done.stdout


def test_a_compiled_file_that_does_not_load_fails_with_what_to_try(small, with_a_device, capsys):
    assert with_a_device(small, b"cut short") == 1
    assert "- Install the libedgetpu" in capsys.readouterr().out


def test_without_the_device_it_says_that_it_checks_the_cpu(small):
    for why in ("there is no net_int8_edgetpu.tflite", "libedgetpu"):
        done = small.run("--check")
        assert done.returncode == 0 and why in done.stderr and "passed on the CPU" in done.stdout
        (small.folder / "net_int8_edgetpu.tflite").write_bytes(b"compiled")


def test_the_inputs_come_from_the_model_alone(small):
    alone = Board(small.folder / "alone", small.result.tflite, name="net")
    with_data, without = (np.load(each.folder / "net_check.npz") for each in (small, alone))
    np.testing.assert_array_equal(with_data["input0"], without["input0"])
    assert with_data["sha256"] == hashlib.sha256(small.result.tflite).hexdigest()


def test_the_inputs_reach_every_class(small):
    probabilities = np.load(small.folder / "net_check.npz")["output0"]
    assert ((probabilities > 0.1) & (probabilities < 0.9)).any(axis=0).all()


def test_a_check_that_could_show_nothing_is_pointed_out(tmp_path):
    b = Builder()
    x = b.dense(b.mean(b.input((1, 8, 8, 3)), (1, 2)), np.full((2, 3), 1e-4), [9, 0])
    result = Board(tmp_path, int8(b.graph(b.op(Op.SOFTMAX, x))))
    assert "blind-check" in result.codes
