import hashlib
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

import edgeopt
from tests.small_models import classifier, missing_the_budget, quick, saved

pytestmark = pytest.mark.usefixtures("no_compiler")

REPORTS = {"report.json", "report.html"}


def bundle(stem):
    return f"{stem}_int8.tflite", f"{stem}_run.py", f"{stem}_check.npz"


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.name != "calls.txt"}


def run(folder, model=None, keywords=None, **saving):
    result = edgeopt.rewrite(model or classifier(), **(quick() if keywords is None else keywords))
    result.save(folder, **saving)
    return result


def test_running_again_replaces_the_earlier_run_whole(tmp_path, stand_in_compiler):
    out = tmp_path / "out"
    run(out, keywords=missing_the_budget())
    run(out, compiler=stand_in_compiler)
    last = run(out, keywords=quick(seed=1))
    assert contents(out).keys() == {*bundle("tiny"), *REPORTS}
    assert contents(out)["tiny_int8.tflite"] == last.tflite


def test_an_earlier_model_with_no_successor_is_kept_aside(tmp_path):
    earlier = run(tmp_path, keywords={})
    assert run(tmp_path).report["set_aside"] == {"tiny_float.tflite": "tiny_float.tflite.1.bak"}
    assert contents(tmp_path)["tiny_float.tflite.1.bak"] == earlier.tflite


@pytest.mark.parametrize("keywords", [missing_the_budget(), {}], ids=["rejected", "float"])
def test_a_run_without_a_usable_model_leaves_none_but_loses_none(
    keywords, tmp_path, stand_in_compiler
):
    out = tmp_path / "out"
    run(out, compiler=stand_in_compiler)
    earlier = contents(out)
    result = run(out, keywords=keywords)
    now = contents(out)
    assert [name for name in now if name.endswith(".tflite")] == [result.report["files"][0]["name"]]
    assert {name: now[f"{name}.1.bak"] for name in earlier} == earlier
    assert result.report["set_aside"].keys() == earlier.keys()


def test_a_failed_compilation_leaves_no_compiled_model(tmp_path, stand_in_compiler, monkeypatch):
    out = tmp_path / "out"
    run(out, compiler=stand_in_compiler)
    monkeypatch.setenv("STAND_IN_OUTCOME", "unmapped")
    result = run(out, compiler=stand_in_compiler)
    assert result.report["compilation"]["actual"]["failure"]["kind"] == "nothing-mapped"
    assert contents(out).keys() == {*bundle("tiny"), *REPORTS}


@pytest.mark.parametrize("report", [b"mine", b"[]", b'{"files": [1]}', b'{"files": []}', b"\xff"])
def test_the_users_own_files_are_kept(report, tmp_path):
    in_the_way = ["tiny_int8.tflite", "tiny_int8_segment_0_of_2_edgetpu.tflite", "report.html"]
    apart = [
        "tiny_float.tflite",
        "tiny_int8.tflite.1.bak",
        "tiny_2_int8.tflite",
        "tiny_report.json",
    ]
    for name in (*in_the_way, *apart):
        (tmp_path / name).write_text(name)
    (tmp_path / "report.json").write_bytes(report)
    before = contents(tmp_path)
    moved = run(tmp_path).report["set_aside"]
    assert moved.keys() == {*in_the_way, "report.json"}
    assert {name: contents(tmp_path)[moved.get(name, name)] for name in before} == before


def test_an_edited_output_is_kept(tmp_path):
    run(tmp_path)
    (tmp_path / "tiny_int8.tflite").write_text("with my metadata")
    run(tmp_path)
    assert contents(tmp_path)["tiny_int8.tflite.1.bak"] == b"with my metadata"


def test_an_adapted_script_is_kept_but_not_beside_another_model(tmp_path):
    for number, keywords in enumerate([quick(), missing_the_budget()], 1):
        run(tmp_path)
        (tmp_path / "tiny_run.py").write_text("mine")
        run(tmp_path, keywords=keywords)
        assert contents(tmp_path)[f"tiny_run.py.{number}.bak"] == b"mine"
    assert not contents(tmp_path).keys() & bundle("tiny")


def test_labels_go_with_their_run_unless_they_are_its_input(tmp_path):
    labels = tmp_path / "tiny_labels.txt"
    run(tmp_path, keywords=quick(labels=list("abc")))
    run(tmp_path, keywords=quick(labels=labels))
    assert labels.read_text() == "a\nb\nc\n"
    run(tmp_path, keywords=quick(labels=list("xyz")))
    run(tmp_path)
    assert not labels.exists()


def test_two_models_share_a_folder_however_often(tmp_path):
    for seed, name in enumerate("abab"):
        run(tmp_path, classifier(name), quick(seed=seed))
    now = contents(tmp_path)
    assert now.keys() == {
        *bundle("a"),
        *bundle("b"),
        "a_report.json",
        "a_report.html",
        *REPORTS,
    }
    assert [json.loads(now[name])["seed"] for name in ("a_report.json", "report.json")] == [2, 3]


def test_another_file_of_the_same_name_is_another_model(tmp_path):
    results = []
    for seed in (0, 1):
        (home := tmp_path / str(seed)).mkdir()
        results.append(run(tmp_path / "out", saved(classifier(seed=seed), home)))
    assert contents(tmp_path / "out")["tiny_int8.tflite.1.bak"] == results[0].tflite


def test_an_earlier_output_that_is_now_an_input_stays(tmp_path):
    result = edgeopt.rewrite(classifier())
    result.save(tmp_path)
    again = edgeopt.rewrite(tmp_path / "tiny_float.tflite")
    with pytest.raises(edgeopt.EdgeoptError, match="replace an input"):
        again.save(tmp_path, name="tiny")
    edgeopt.rewrite(tmp_path / "tiny_float.tflite", **quick()).save(tmp_path, name="tiny")
    assert contents(tmp_path)["tiny_float.tflite"] == result.tflite


@pytest.mark.parametrize(
    "name", ["../../up", "/etc/x", "a\\b", "..", "", "a\0\n", "é" * 300, "\udc80"]
)
def test_any_name_gives_files_inside_the_folder(name, tmp_path):
    out = tmp_path / "deep" / "out"
    run(out, classifier(name), {})
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert len(files) == 3 and all(p.parent == out and not p.name.startswith(".") for p in files)


def unverified(folder, target="edgetpu", **saving):
    result = edgeopt.rewrite(classifier(), **quick(target=target))
    result.record.verdict = "unverified"
    result.save(folder, **saving)
    return result


@pytest.mark.parametrize("target", ["edgetpu", "dpu"])
def test_an_unverified_model_is_marked_and_goes_no_further(target, tmp_path, stand_in_compiler):
    out = tmp_path / "out"
    report = unverified(out, target, keras=True, compiler=stand_in_compiler).report
    assert {file["role"]: file["name"] for file in report["files"]} == {
        "unverified": "tiny_int8.unverified.tflite",
        "keras": "tiny_rewritten.unverified.keras",
        "page": "report.html",
    }
    assert len(contents(out)) == 4 and report["compilation"] is None


def test_an_unverified_run_sets_a_usable_one_aside_and_gives_way_to_the_next(tmp_path):
    earlier = run(tmp_path)
    unverified(tmp_path)
    assert [path.name for path in tmp_path.glob("*.tflite")] == ["tiny_int8.unverified.tflite"]
    assert contents(tmp_path)["tiny_int8.tflite.1.bak"] == earlier.tflite
    assert not run(tmp_path).report["set_aside"]
    assert [path.name for path in tmp_path.glob("*.tflite")] == ["tiny_int8.tflite"]


def test_runs_into_one_folder_at_once_lose_nothing(tmp_path, stand_in_compiler):
    out = tmp_path / "out"
    results = [edgeopt.rewrite(classifier(name), **quick()) for name in "abc"]
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda result: result.save(out, compiler=stand_in_compiler), results))
    now = contents(out)
    reports = [json.loads(now[name]) for name in now if name.endswith("report.json")]
    assert sorted(reports, key=lambda report: report["stem"]) == [each.report for each in results]
    assert sum(name.endswith("report.html") for name in now) == 3


def test_a_folder_of_the_first_release_is_understood(tmp_path):
    """Its report has no diagnostics, and the model that it lists is known as edgeopt's own."""
    model = b"an earlier model"
    listed = {"name": "tiny_int8.tflite", "sha256": hashlib.sha256(model).hexdigest()}
    report = {"stem": "tiny", "source": {"path": None}, "target": "edgetpu", "files": [listed]}
    report |= {"form": "int8", "verdict": "passed", "after": {"rejected": False}}
    (tmp_path / "tiny_int8.tflite").write_bytes(model)
    (tmp_path / "report.json").write_text(json.dumps(report))
    assert not run(tmp_path).report["set_aside"]
    assert contents(tmp_path).keys() == {*bundle("tiny"), *REPORTS}
