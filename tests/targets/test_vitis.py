"""The hand-over to Vitis AI, which is not at hand. Its Keras is, after .ci/install-old-keras."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

import edgeopt
from edgeopt.ir.ops.names import Op
from edgeopt.runtime.litert import Runner
from tests import heads
from tests.graphs import assert_close, random_inputs
from tests.predicting import Net
from tests.small_models import classifier, quick
from tests.targets.edgetpu.constructs import MODELS
from tests.targets.old_keras import PYTHON
from tests.targets.vitis_parser import faults_of

needs_old_keras = pytest.mark.skipif(not PYTHON.exists(), reason="needs .ci/install-old-keras")


def with_limits():
    net = Net(8, 8, 4)
    x = net.clip(net.c(net.op(Op.SUB, 0.5, net.op(Op.RELU, net.x)), 4), -0.5, 0.7)
    return net.graph(net.c(net.concat([net.mean(x, (1,), True), x], 1), 4))


WHOLE = {
    **{
        name: MODELS[name]
        for name in [
            *("conv with RELU_N1_TO_1", "add with RELU6", "RELU6 behind a pool", "HARD_SWISH"),
            *("SUB", "SUM of a map", "RESIZE_NEAREST_NEIGHBOR", "RESIZE_BILINEAR", "grouped conv"),
            *("transposed conv with bias and relu", "pixel shuffle", "dense on a map", "flatten"),
            *("swish", "leaky relu", "squeeze-excite", "crop"),
            *("every other pixel", "zero padding", "last softmax on a map"),
        ]
    },
    "limits": with_limits,
    "classifier": classifier,
}
CUT = {name: MODELS[name] for name in ("last arg-max", "last float tail")}
CUT["detector"] = heads.with_a_grid
FOREIGN = {name: MODELS[name] for name in ("ELU", "TANH", "reflection", "layer norm")}
EVERY = WHOLE | CUT | FOREIGN


@pytest.fixture(scope="module")
def handed(tmp_path_factory):
    """By name: the original, the report, and the files' common start."""
    found = {}
    for name, make in EVERY.items():
        graph, folder = make(), tmp_path_factory.mktemp("vitis")
        result = edgeopt.rewrite(graph, target="dpu")
        result.save(folder, name="m")
        found[name] = graph, result.report, folder / "m"
    return found


@pytest.mark.parametrize("name", EVERY)
def test_vitis_knows_every_layer_or_the_report_says_so(name, handed):
    _, report, stem = handed[name]
    codes = {each["code"] for each in report["diagnostics"]}
    assert any(faults_of(f"{stem}_float.h5")) == ("unknown-layers" in codes) == (name in FOREIGN)
    assert Path(f"{stem}_tail.tflite").exists() == (name in CUT)
    on_cpu = {op["op"] for op in report["after"]["ops"] if op["placement"] == "cpu"}
    assert bool(on_cpu - {"LOGISTIC", "SOFTMAX"}) == (name not in WHOLE)


@needs_old_keras
def test_its_keras_loads_them_and_computes_the_same_function(handed):
    for graph, _, stem in handed.values():
        np.savez(f"{stem}.in.npz", *random_inputs(graph))
    stems = [stem for *_, stem in handed.values()]
    subprocess.run([PYTHON, Path(__file__).with_name("old_keras.py"), *stems], check=True)
    for name, (graph, _, stem) in handed.items():
        outputs = list(np.load(f"{stem}.out.npz").values())
        if name in CUT:
            outputs = Runner(Path(f"{stem}_tail.tflite").read_bytes())(*outputs)
        tolerance = 0.01 if name == "leaky relu" else 1e-4
        assert_close(outputs, Runner(graph)(*random_inputs(graph)), tolerance)


def test_the_check_includes_the_slope_that_vitis_would_round(handed):
    _, report, stem = handed["leaky relu"]
    assert "round-leaky-slope" in [each["name"] for each in report["passes"]]
    assert b'"alpha": 0.1015625' in Path(f"{stem}_float.h5").read_bytes()


def test_the_prediction_is_of_the_model_that_is_handed_over(tmp_path):
    """The int8 file has one more layer, for its preprocessing."""
    result = edgeopt.rewrite(classifier(), **quick(target="dpu", preprocess="torch", max_drop=50))
    result.save(tmp_path)
    handed_over = edgeopt.analyze(tmp_path / "tiny_float.h5", "dpu").report
    layers = [
        [(op["op"], op["placement"]) for op in each["ops"] if op["multiply_adds"]]
        for each in (result.report["after"], handed_over)
    ]
    assert layers[0] == layers[1] and result.report["after"]["max_fps"] == handed_over["max_fps"]


MOCK = """
import json

class VitisQuantizer:
    def __init__(self, model, quantize_strategy):
        self.model = model

    def quantize_model(self, calib_dataset, **options):
        self.model(calib_dataset)
        json.dump(options, open("options.json", "w"))
        return self.model
"""


@needs_old_keras
def test_the_script_runs_in_its_keras_and_keeps_true_sigmoids(tmp_path):
    """Vitis's own two programs are mocks, which show only what they are asked."""
    package = tmp_path / "mocks/tensorflow_model_optimization/quantization/keras"
    package.mkdir(parents=True)
    (package / "vitis_quantize.py").write_text(MOCK)
    (compiler := tmp_path / "mocks/vai_c_tensorflow2").write_text('#!/bin/sh\ncp "$2" compiled')
    compiler.chmod(0o755)
    graph = classifier("it's $(tiny)", activation=Op.LOGISTIC)
    edgeopt.rewrite(graph, **quick(target="dpu", max_drop=90)).save(out := tmp_path / "out")
    path = os.pathsep.join([str(compiler.parent), str(PYTHON.parent), os.defpath])
    environment = {"PATH": path, "PYTHONPATH": str(compiler.parent)}
    subprocess.run(["sh", out / f"{graph.source.name}_vitis.sh"], env=environment, check=True)
    options = json.loads((out / "options.json").read_text())
    assert options["convert_sigmoid_to_hard_sigmoid"] is False and (out / "compiled").exists()
