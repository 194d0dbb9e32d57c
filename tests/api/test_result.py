import ast
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import edgeopt
from edgeopt.demo import shapes
from edgeopt.runtime.litert import Runner
from tests.graphs import assert_close, random_inputs
from tests.small_models import classifier, quick, saved


def test_every_public_name_is_typed_and_importable():
    tree = ast.parse(Path(edgeopt.__file__).read_text())
    typed = {n.asname for n in ast.walk(tree) if isinstance(n, ast.alias) and n.asname}
    assert typed == {*edgeopt.__all__, "__version__"}
    assert all(getattr(edgeopt, name).__name__ == name for name in edgeopt.__all__)
    assert not hasattr(edgeopt, "nothing")


def test_importing_the_package_imports_nothing_else():
    code = "import sys, edgeopt; print([m for m in sys.modules if 'numpy' in m or 'opt.' in m])"
    imported = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert imported == "['edgeopt.version']\n"


@pytest.mark.parametrize("call", ["load", "analyze", "convert", "rewrite", "evaluate"])
def test_every_result_has_the_same_four_members(call, pictures, tmp_path, capfd, no_compiler):
    data = (pictures[0][:40], pictures[1][:40])
    result = getattr(edgeopt, call)(shapes.MODEL, *[data] * (call == "evaluate"))
    paths = result.save(tmp_path)
    assert capfd.readouterr() == ("", "")

    x = data[0][:1] / np.float32(127.5) - 1
    assert_close([result.to_keras()(x)], Runner(result.tflite)(x))
    assert json.loads(json.dumps(result.report, allow_nan=False)) == result.report
    assert (result.report["schema"], result.report["edgeopt"]) == (1, edgeopt.__version__)
    assert sorted(paths) == sorted(tmp_path.iterdir())


def test_a_result_stands_for_its_model():
    rewritten = edgeopt.rewrite(edgeopt.load(classifier()), **quick())
    analysis = edgeopt.analyze(rewritten)
    assert analysis.report["quantization"] == "full-integer" and analysis.maps_and_fits
    assert edgeopt.load(rewritten.tflite).report["inputs"][0]["dtype"] == "uint8"


def test_a_misspelt_keyword_is_refused():
    with pytest.raises(TypeError, match="max_dorp"):
        edgeopt.rewrite(classifier(), max_dorp=2)


def test_convert_keeps_the_function_through_both_formats(tmp_path):
    graph = classifier()
    edgeopt.convert(saved(graph, tmp_path), tmp_path / "a.keras")
    edgeopt.convert(tmp_path / "a.keras", tmp_path / "b.tflite")
    inputs = random_inputs(graph)
    assert_close(Runner((tmp_path / "b.tflite").read_bytes())(*inputs), Runner(graph)(*inputs))


def test_convert_refuses_its_own_input_a_strange_name_and_a_quantized_model(tmp_path):
    path = saved(classifier(), tmp_path)
    with pytest.raises(edgeopt.EdgeoptError, match="replace an input"):
        edgeopt.convert(path, path)
    with pytest.raises(edgeopt.EdgeoptError, match="must end in"):
        edgeopt.convert(path, tmp_path / "model.onnx")
    with pytest.raises(edgeopt.ModelError, match="is quantized"):
        edgeopt.convert(edgeopt.rewrite(path, **quick()))
    assert list(tmp_path.iterdir()) == [path]


def test_printing_a_result_gives_the_commands_summary(pictures, tmp_path, no_compiler):
    few = (pictures[0][:8], pictures[1][:8])
    result = edgeopt.rewrite(shapes.MODEL, few, preprocess="-1..1")
    told = " ".join(str(result).split())
    assert result.withheld and result.report["reason"] in told
    assert "\x1b" not in told and "Files:" not in told
    result.save(tmp_path)
    assert "Files: shapes_int8.unverified.tflite" in str(result)
    assert "Ops on the TPU" in str(edgeopt.analyze(result))
    assert "on 8 samples" in str(edgeopt.evaluate(result, few))
    assert str(edgeopt.load(result)) == "<edgeopt.Result of 'shapes'>"
