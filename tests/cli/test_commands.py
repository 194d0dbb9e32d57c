import json

import numpy as np
import pytest
from click.testing import CliRunner

from edgeopt.api.rewriting import RewriteKeywords
from edgeopt.cli.main import edgeopt
from edgeopt.demo import shapes
from edgeopt.ir.ops.names import Op
from edgeopt.targets.catalog import TARGETS
from tests.small_models import classifier, images, saved, too_large

QUICK = "--data images.npy --preprocess 0..1 --quantize minmax"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, no_compiler):
    monkeypatch.chdir(tmp_path)
    saved(classifier(), tmp_path)
    np.save("images.npy", images())
    return tmp_path


def run(line, status=0):
    result = CliRunner().invoke(edgeopt, line, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def as_json(line, status=0):
    return json.loads(run(f"{line} --json", status).stdout)


def test_the_flags_cover_the_api():
    offered = {flag.name for flag in edgeopt.commands["rewrite"].params}
    assert RewriteKeywords.__optional_keys__ - offered == {"metric", "loss"}
    assert f"[{'|'.join(TARGETS)}]" in run("rewrite --help").stdout


def test_rewrite_prints_the_report_that_it_writes_and_progress_apart(folder):
    result = run(f"rewrite tiny.tflite {QUICK} -o out --json")
    assert json.loads(result.stdout) == json.loads((folder / "out/report.json").read_text())
    assert "Preprocessing" in result.stderr
    assert run(f"rewrite tiny.tflite {QUICK} -o out --quiet").stderr == ""


def test_rewrite_without_data_says_how_to_get_int8(folder):
    assert "--data" in run("rewrite tiny.tflite").stdout.splitlines()[-1]
    assert (folder / "tiny_float.tflite").is_file()


def test_a_missed_budget_exits_1_with_the_report(folder):
    graph = classifier("features")
    saved(graph.between(graph.inputs, graph.nodes[1].outputs), folder)
    shown = run(f"rewrite features.tflite {QUICK} --min-snr 90 -o out", 1).stdout
    assert "do not ship" in shown and shown.endswith("--min-snr.\n")
    written = {path.name for path in (folder / "out").iterdir()}
    assert written == {"features_int8.rejected.tflite", "report.json", "report.html"}

    compare = "eval out/features_int8.rejected.tflite --data images.npy --preprocess 0..1"
    run(f"{compare} --against features.tflite --min-snr 90", 1)


def test_eval_fails_only_on_a_budget_that_was_given(folder):
    saved(classifier("other", seed=1), folder)
    np.save("many.npy", images(500))
    compare = "eval other.tflite --data many.npy --preprocess 0..1 --against tiny.tflite"
    assert as_json(compare)["accuracy"]["verdict"] == "missed"
    run(f"{compare} --max-drop 1", 1)


def test_eval_gives_each_class_and_the_confusion(pictures):
    np.savez("test.npz", x=pictures[0][:100], y=pictures[1][:100])
    shown = run(f"eval {shapes.MODEL} --data test.npz").stdout
    assert all(word in shown for word in ("Specificity", "MCC", "True \\ predicted"))


def test_a_model_that_overflows_names_the_optimizer(folder):
    saved(too_large(), folder)
    for command in ("analyze", "rewrite"):
        assert "--optimize latency" in " ".join(run(f"{command} large.tflite").stdout.split())
    run("analyze large.tflite --check", 1)


def test_check_passes_only_once_the_model_maps():
    blocker = as_json("analyze tiny.tflite --check", 1)["blocker"]
    assert (blocker["op"], blocker["fix"]) == ("HARD_SWISH", "expand-hard-swish")
    assert as_json(f"rewrite tiny.tflite {QUICK}")["before"]["blocker"] == blocker
    run("analyze tiny_int8.tflite --check")
    run("analyze tiny_int8.tflite tiny.tflite --check", 1)


def test_check_imagines_a_float_model_quantized_and_strict_does_not(folder):
    saved(classifier("plain", activation=Op.RELU), folder)
    assert "as if quantized" in run("analyze plain.tflite --check").stdout.splitlines()[-1]
    assert "cannot take a float" in run("analyze plain.tflite --check --strict", 1).stdout
    assert not as_json("analyze plain.tflite --strict", 1)["ready_to_compile"]
    run(f"rewrite tiny.tflite {QUICK}")
    assert run("analyze tiny_int8.tflite --check --strict").stdout.endswith("\nCheck passed.\n")
    run("analyze tiny_int8.tflite plain.tflite --check")
    run("analyze tiny_int8.tflite plain.tflite --check --strict", 1)
    run("analyze tiny_int8.tflite --strict --target dpu", 2)


def test_strict_refuses_a_file_that_is_already_compiled(shared):
    file = shared / "compiler-truth" / "compiled" / "lstm_mnist_edgetpu.tflite"
    run(f"analyze {file} --check")
    assert "already compiled" in run(f"analyze {file} --check --strict", 1).stdout


def test_a_run_without_data_says_that_its_figures_are_for_once_it_is_quantized(folder):
    for flags_given, says_so in (("", True), ("--target cpu", False), (QUICK, False)):
        shown = run(f"rewrite tiny.tflite {flags_given}").stdout
        assert ("After, once quantized" in shown) == says_so
        assert ("After, once quantized" in (folder / "report.html").read_text()) == says_so


def test_analyze_looks_past_the_exact_fixes_and_names_the_lossy_ones(folder):
    assert as_json("analyze tiny.tflite")["once_rewritten"]["maps"]
    assert "--passes" not in run("analyze tiny.tflite").stdout
    saved(classifier("curved", activation=Op.ELU), folder)
    assert as_json("analyze curved.tflite")["once_rewritten"]["maps"]
    assert run("analyze curved.tflite --target dpu").stdout.endswith(
        "--passes substitute-activations\n"
    )
    assert (
        "substitute-activations"
        in run("rewrite curved.tflite --target dpu").stdout.partition("Next:")[2]
    )


def test_several_models_share_the_cache_unless_told_otherwise(folder):
    saved(too_large(), folder)
    line = "analyze large.tflite tiny.tflite --html both.html"
    shared, apart = (as_json(line + flag)["models"][1]["memory"] for flag in ("", " --separately"))
    assert shared["capacity_bytes"][1] < apart["capacity_bytes"][0]
    assert (folder / "both.html").read_text().count("<h1>") == 2


@pytest.mark.parametrize("shape", ["24,20", "24x20x3", "input=1,24,20,3"])
def test_input_shapes_are_read_in_each_spelling(shape):
    report = as_json(f"convert tiny.tflite -o wide.tflite --input-shape {shape}")
    assert report["inputs"][0]["shape"] == [1, 24, 20, 3]


def test_compile_without_a_compiler_prints_the_command():
    run(f"rewrite tiny.tflite {QUICK}")
    for line in (
        "tiny_int8.tflite -sa -n 2",
        "-sa -n 2 tiny_int8.tflite",
        "tiny_int8.tflite -- -sa -n 2",
    ):
        lines = run(f"compile {line}").stdout.splitlines()
        assert "  edgetpu_compiler -sa -n 2 -o . tiny_int8.tflite" in lines


def test_compile_sets_predicted_beside_actual(folder, stand_in_compiler, monkeypatch):
    run(f"rewrite tiny.tflite {QUICK}")
    line = f"compile tiny_int8.tflite --compiler {stand_in_compiler} -o out"
    shown = run(line).stdout
    assert "Predicted" in shown and "1.50 MiB" in shown
    assert "Segment 1" in run(f"{line} -n 2").stdout

    monkeypatch.setenv("STAND_IN_OUTCOME", "large")
    assert "leaving 2 more ops on the CPU" in " ".join(run(line).stdout.split())
    assert "Not compiled" in run(f"{line} --no-search", 1).stdout
    assert not list((folder / "out").glob("*.tflite"))


def test_rewrite_runs_the_compiler_and_fails_with_it(folder, stand_in_compiler, monkeypatch):
    line = f"rewrite tiny.tflite {QUICK} --compiler {stand_in_compiler} --compiler-flags '-s -a'"
    assert "tiny_int8_edgetpu.tflite" in run(line).stdout
    monkeypatch.setenv("STAND_IN_OUTCOME", "unmapped")
    assert "put no op on the TPU" in run(line, 1).stdout
    assert "Not compiled" in (folder / "report.html").read_text()
    assert as_json(f"{line} --no-compile")["compilation"]["actual"] is None


def test_passes_lists_and_describes():
    listed = {each["name"]: each for each in as_json("passes")["passes"]}
    assert listed["remove-se"]["lossy"] and "edgetpu" in listed["expand-hard-swish"]["targets"]
    assert "cluster[:clusters=16]" in run("passes").stdout
    assert listed["stage-mean"]["doc"].splitlines()[-1] in run("passes stage-mean").stdout


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("analyze nothing.h5", "no such file"),
        ("analyze images.npy", "Cannot read images.npy"),
        ("analyze tiny.tflite --html tiny.tflite", "replace an input"),
        ("analyze tiny.tflite --input-shape big", "not a shape"),
        ("analyze tiny.tflite --input-shape a=1,2 --input-shape 1,2", "name every input"),
        ("rewrite tiny.tflite --data nowhere", "no data at"),
        ("rewrite tiny.tflite --passes remove-es", "Did you mean remove-se"),
        ("rewrite tiny.tflite --passes remove-se", "Give --data"),
        ("rewrite tiny.tflite --max-drop nan", "--max-drop"),
        ("rewrite tiny.tflite --compiler nothing", "not a program"),
        ("rewrite tiny.tflite -o images.npy/out", "Cannot write"),
        ("rewrite tiny.tflite --compiler-flags '\"'", "quotation"),
        (f"rewrite tiny.tflite {QUICK} --samples 0", "--samples"),
        ("eval tiny.tflite --data images.npy --max-drop 1", "need --against"),
        ("convert tiny.tflite -o tiny.h5", "must end in"),
        (f"compile {shapes.MODEL}", "not a TFLite file"),
        ("compile -a", "at least one"),
        ("passes nothing", "no pass named"),
    ],
)
def test_a_mistake_exits_2_names_its_cause_and_writes_nothing(line, cause, folder):
    before = set(folder.iterdir())
    result = run(f"{line} --json", 2)
    assert cause in result.stderr and cause in json.loads(result.stdout)["error"]
    assert set(folder.iterdir()) == before
