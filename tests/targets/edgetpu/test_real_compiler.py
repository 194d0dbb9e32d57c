"""Holds our rules against the real edgetpu_compiler, and skips where that is not installed.

pytest tests/targets/edgetpu/test_real_compiler.py
"""

import re
import subprocess
from collections import Counter

import pytest

import edgeopt
from edgeopt.formats.tflite.reader import read_tflite
from edgeopt.targets.compiler import Invocation
from edgeopt.targets.edgetpu.ops import DOCUMENTED
from edgeopt.targets.target import TIDY
from tests.predicting import EDGETPU
from tests.safe_ops import written_ops
from tests.targets.edgetpu.constructs import MODELS, rewritten

each_construct = pytest.mark.parametrize("name", list(map(str, MODELS)))


def is_real(program):
    """Google's builds are numbered like 16.0.384591198, and no mock of ours is."""
    answer = subprocess.run([program, "--version"], capture_output=True, text=True).stdout
    return bool(re.search(r"version 16\.0\.\d{9}\b", answer))


@pytest.fixture(scope="module")
def real_compiler(users_compiler):
    if not (users_compiler and is_real(users_compiler)):
        pytest.skip("needs the real edgetpu_compiler 16.0, which `edgeopt install-compiler` gets")
    return users_compiler


def confirm(program, source, predicted, folder):
    """Without a search or a retry, either of which would hide a wrong rule."""
    (path := folder / "model.tflite").write_bytes(source)
    run = EDGETPU.compiler.run([path], folder, Invocation(program, search=False))
    assert run.ok, run.output
    assert_as_predicted((folder / "model_edgetpu.tflite").read_bytes(), predicted, run.models[0])


def assert_as_predicted(compiled, predicted, said=None):
    programs = EDGETPU.programs_in(read_tflite(compiled))
    assert len(programs) == 1, "the output holds no Edge TPU program"
    left = Counter(op for op, _ in written_ops(compiled)) - Counter(["CUSTOM"])
    assert left == Counter(op["op"] for op in predicted["ops"] if op["placement"] == "cpu"), said
    stored = EDGETPU.compiler.read_parameters(programs[0])
    payload = pytest.approx(predicted["memory"]["payload_bytes"], rel=0.25, abs=64 * 1024)
    assert stored.cached_bytes + stored.streamed_bytes == payload


@each_construct
def test_the_real_compiler_does_as_predicted(name, real_compiler, tmp_path):
    confirm(real_compiler, rewritten(name).tflite, rewritten(name).report["after"], tmp_path)


# The rest runs everywhere, so that the test above cannot rot unseen.


@each_construct
def test_each_construct_is_predicted_to_map(name):
    predicted = rewritten(name).report["after"]
    assert predicted["maps"] and not predicted["may_fail"]
    assert predicted["tail"] is None or name.startswith("last")


def test_every_op_and_every_pass_of_the_target_has_a_construct():
    results = list(map(rewritten, MODELS))
    fired = {each["name"] for result in results for each in result.report["passes"]}
    assert set(EDGETPU.lowering) - set(TIDY) - fired == set()
    written = {op for result in results for op, _ in written_ops(result.tflite)}
    assert DOCUMENTED.keys() - written == {
        "EXPAND_DIMS",
        "SQUEEZE",
        "SUM",
    }  # lowering respells them


def test_a_mock_does_not_pass_for_the_real_one(stand_in_compiler, tmp_path):
    result = rewritten("dense")
    assert not is_real(stand_in_compiler)
    with pytest.raises(edgeopt.ModelError):
        confirm(stand_in_compiler, result.tflite, result.report["after"], tmp_path)
    with pytest.raises(AssertionError, match="no Edge TPU program"):
        assert_as_predicted(result.tflite, result.report["after"])


@pytest.mark.parametrize("name", ["mobilenet_v1_025", "deeplabv3_dm05"])
def test_the_comparison_holds_on_files_that_the_real_one_wrote(name, shared):
    folder = shared / "compiler-truth" / "compiled"
    predicted = edgeopt.analyze(folder / f"{name}.tflite").report
    compiled = (folder / f"{name}_edgetpu.tflite").read_bytes()
    assert_as_predicted(compiled, predicted)
    predicted["ops"][0]["placement"] = "cpu"
    with pytest.raises(AssertionError):
        assert_as_predicted(compiled, predicted)
