import dataclasses
import gzip
import json
import subprocess

import numpy as np
import pytest

import edgeopt
from edgeopt.api.loading import Loading
from edgeopt.api.rewriting import RewriteKeywords
from edgeopt.demo import shapes
from edgeopt.ir.ops.names import Op
from edgeopt.options import Options
from edgeopt.runtime.litert import Runner
from tests.graphs import assert_close, ops
from tests.small_models import classifier, images, missing_the_budget, quick

pytestmark = pytest.mark.usefixtures("no_compiler")

FOR_THE_BOARD = ["tiny_check.npz", "tiny_int8.tflite", "tiny_run.py"]


def names(paths):
    return sorted(path.name for path in paths)


def test_the_typed_keywords_are_the_options():
    typed = RewriteKeywords.__optional_keys__ - Loading.__optional_keys__
    assert typed | {"data"} == {field.name for field in dataclasses.fields(Options)}


def test_the_report_is_the_saved_json(tmp_path):
    result = edgeopt.rewrite(classifier(), **quick())
    assert names(result.save(tmp_path)) == ["report.html", "report.json", *FOR_THE_BOARD]
    assert json.loads((tmp_path / "report.json").read_text()) == result.report
    assert (tmp_path / "tiny_int8.tflite").read_bytes() == result.tflite
    assert result.report["tflite_bytes"] == len(result.tflite)
    assert result.report["compilation"]["command"].endswith("tiny_int8.tflite")


def test_the_same_seed_gives_the_same_bytes():
    first, again, other = (
        edgeopt.rewrite(classifier(), **quick(seed=n, samples=9)) for n in (1, 1, 2)
    )
    assert first.tflite == again.tflite != other.tflite


@pytest.mark.parametrize(
    ("keywords", "name"),
    [({}, "tiny_float.tflite"), (missing_the_budget(), "tiny_int8.rejected.tflite")],
)
def test_only_a_usable_model_is_named_int8_or_compiled(keywords, name, tmp_path, stand_in_compiler):
    result = edgeopt.rewrite(classifier(), **keywords)
    result.save(tmp_path / "out", compiler=stand_in_compiler)
    assert names((tmp_path / "out").iterdir()) == ["report.html", "report.json", name]
    assert result.report["compilation"] is None


@pytest.mark.parametrize("flavour", ["keras", "tf_keras"])
def test_a_live_model_is_left_alone_and_comes_back_in_its_flavour(flavour):
    model = edgeopt.load(shapes.MODEL).to_keras(flavour)
    config, weights = model.to_json(), model.get_weights()
    back = edgeopt.rewrite(model, passes="expand-hard-swish").to_keras()
    assert type(back).__module__.split(".")[0] == flavour and back.trainable_weights
    assert model.to_json() == config
    assert all(map(np.array_equal, weights, model.get_weights()))


def test_ones_own_exact_pass_reaches_the_file_the_report_and_keras():
    @edgeopt.exact("relu-to-square")
    @edgeopt.rule(Op.RELU)
    def relu_to_square(b, node):
        return b.mul(node.input, node.input)

    result = edgeopt.rewrite(classifier(activation=Op.RELU), passes=[relu_to_square])
    listed = {"name": "relu-to-square", "lossy": False, "layers": ["swish"], "error": None}
    assert listed in result.report["passes"]
    assert "MUL" in ops(result.graph) and "MUL" in ops(edgeopt.load(result.to_keras()).graph)


def test_the_architecture_alone_is_saved_for_keras_and_not_as_tflite(tmp_path):
    result = edgeopt.rewrite(shapes.MODEL, passes="remove-se", architecture_only=True)
    assert names(result.save(tmp_path))[-1] == "shapes_architecture.keras"
    assert not list(tmp_path.glob("*.tflite"))
    assert ops(edgeopt.load(tmp_path / "shapes_architecture.keras").graph).count("MEAN") == 1


def test_a_keras_model_that_cannot_be_written_does_not_cost_the_rest(tmp_path):
    result = edgeopt.rewrite(classifier(), **quick())
    assert "tiny_rewritten.keras" in names(result.save(tmp_path / "float", keras=True))
    repaired = edgeopt.rewrite(result)
    assert names(repaired.save(tmp_path / "int8", keras=True))[2:] == FOR_THE_BOARD
    assert "No Keras model was written" in repaired.report["notes"][-1]


def test_the_gzip_size_is_given_for_pruned_weights():
    graph = classifier()
    assert edgeopt.rewrite(graph).report["gzip_bytes"] is None
    source = dataclasses.replace(graph.source, keep={"stem": "zeros"})
    result = edgeopt.rewrite(dataclasses.replace(graph, source=source), **quick())
    assert result.report["gzip_bytes"] == len(gzip.compress(result.tflite, 6))
    assert "neither cache nor time" in result.to_html()


def test_the_compilers_figures_override_the_prediction(tmp_path, stand_in_compiler):
    result = edgeopt.rewrite(classifier(), **quick())
    predicted = result.report["after"]["memory"]
    paths = result.save(tmp_path / "out", compiler=stand_in_compiler, compiler_flags=["-s"])
    assert {"tiny_int8_edgetpu.tflite", "tiny_int8_edgetpu.log"} < set(names(paths))
    compilation, memory = result.report["compilation"], result.report["after"]["memory"]
    assert (memory["source"], memory["on_chip_bytes"]) == ("compiler", 1.5 * 2**20)
    assert compilation["predicted"][0]["on_chip_bytes"] == predicted["on_chip_bytes"]
    assert " -s " in compilation["command"]

    result.save(tmp_path / "elsewhere", compiler=False)
    assert result.report["after"]["memory"] == predicted


def test_the_dpu_gets_what_vitis_needs(tmp_path):
    graph = classifier("it's $(tiny)")
    result = edgeopt.rewrite(graph, **quick(target="dpu", max_drop=50))
    result.save(tmp_path)
    stem = tmp_path / graph.source.name
    (samples,) = np.load(f"{stem}_calibration.npz").values()
    assert len(samples) == result.report["calibration"]["samples"]
    assert any(np.allclose(samples[0], image / 255) for image in images())
    for_vitis = Runner(edgeopt.convert(f"{stem}_float.h5").tflite)
    assert_close(for_vitis(samples[0]), Runner(graph)(samples[0]))

    script = (tmp_path / f"{graph.source.name}_vitis.sh").read_text()
    assert "NOT been run against Vitis" in script and "not been run" in result.to_html()
    naming = next(line for line in script.splitlines() if line.startswith("NAME="))
    echoed = subprocess.check_output(["sh", "-c", f'{naming}; printf %s "$NAME"'], text=True)
    assert echoed == graph.source.name
    subprocess.run(["sh", "-n"], input=script, text=True, check=True)


def test_saliency_needs_data():
    with pytest.raises(edgeopt.EdgeoptError, match="--saliency needs --data"):
        edgeopt.rewrite(classifier(), saliency=2)


def test_a_rewrite_that_fails_to_compile_is_not_told_to_rewrite(
    tmp_path, stand_in_compiler, monkeypatch
):
    monkeypatch.setenv("STAND_IN_OUTCOME", "version")
    result = edgeopt.rewrite(classifier(), **quick())
    result.save(tmp_path, compiler=stand_in_compiler)
    assert result.report["next_step"]["text"].startswith("replace the layer")
