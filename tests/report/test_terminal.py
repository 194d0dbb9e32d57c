import re
from pathlib import Path

import click
import numpy as np
import pytest

import edgeopt
from edgeopt import progress
from edgeopt.demo import shapes
from edgeopt.ir.builder import Builder
from edgeopt.ir.ops.names import Op
from edgeopt.passes.optimize.records import Attempt, LatencyRecord
from edgeopt.report.document import plain
from edgeopt.report.terminal import show_analysis, show_evaluation, show_rewrite
from tests.report.test_page import Page
from tests.small_models import classifier, quick


@pytest.fixture(autouse=True)
def narrow(monkeypatch, no_compiler):
    monkeypatch.setenv("COLUMNS", "80")


def shown(result, folder):
    result.save(folder)
    return click.unstyle(show_rewrite(result.record, Path("out")))


def test_the_end_of_a_run_is_short_and_says_what_matters(pictures, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = shown(edgeopt.rewrite(shapes.MODEL, pictures, quantize="tuned", max_drop=3), "out")
    lines = text.splitlines()
    notes = re.findall(r"^- .*(?:\n  .*)*", text, re.M)
    assert len(lines) - sum(len(note.splitlines()) for note in notes) <= 16
    assert max(map(len, lines)) <= 80
    assert all(line.startswith("  Predicted") for line in lines if " ms " in line)
    assert "possibly seen in training" in " ".join(text.split())
    assert lines[-1].endswith(" -o out out/shapes_int8.tflite")


def test_held_out_samples_are_not_marked_and_host_steps_are_told(tmp_path):
    keywords = quick(eval_data=quick()["data"], preprocess="0..1,crop")
    text = shown(edgeopt.rewrite(classifier(), **keywords), tmp_path)
    assert "training" not in text and "crop the centre" in text


def test_what_the_optimizer_kept_and_undid_is_shown():
    result = edgeopt.rewrite(classifier())
    attempts = [Attempt("remove-se", True, "Cheap."), Attempt("prune-channels", False, "Too dear.")]
    result.record.optimization = LatencyRecord(attempts, [], {"usb2": (9, 3)}, True, 1, [])
    assert "kept remove-se, and undid 1 change" in show_rewrite(result.record, Path())
    assert "<td>prune-channels</td><td>no</td><td>Too dear.</td>" in result.to_html()


def test_tables_fit_80_columns_whatever_the_names(pictures):
    analysis = edgeopt.analyze(classifier(layer="very/" * 30 + "end")).record
    table = click.unstyle(show_analysis(analysis, with_layers=True)).partition("\n\n")[0]
    labels = [name * 12 for name in shapes.CLASSES]
    scores = edgeopt.evaluate(shapes.MODEL, pictures, shapes.MODEL, labels=labels).record
    assert "/end " in table
    assert max(map(len, (table + "\n" + click.unstyle(show_evaluation(scores))).splitlines())) <= 80


def test_names_stay_text(capfd):
    name = "[bold]x[/]:smile:\x1b]0;title\x07\r\u202e"
    text = show_analysis(edgeopt.analyze(classifier(name, layer=name)).record, with_layers=True)
    with progress.shown():
        progress.say(name)
    for each in (click.unstyle(text), capfd.readouterr().err):
        assert "[bold]x[/]:smile:\\x1b]0;title\\x07\\r\\u202e" in each
        assert each.replace("\n", "").isprintable()


def test_json_has_no_nan_and_no_numpy():
    values = {1: (np.float32("nan"), float("inf"), np.int64(3), np.bool_(True), np.ones(1))}
    assert repr(plain(values)) == "{'1': [None, None, 3, True, [1.0]]}"


def test_detail_is_left_to_the_page_and_warnings_are_not(tmp_path):
    result = edgeopt.rewrite(classifier(activation=Op.EXP), **quick(preprocess="0..1,crop"))
    text = " ".join(shown(result, tmp_path).split())
    page = Page(result.to_html()).text
    found = {each.code: each for each in result.record.diagnostics}
    assert (found["float-tensors"].severity, found["host-steps"].severity) == ("note", "warning")
    assert all(each.message in page for each in found.values())
    assert found["host-steps"].message in text and found["float-tensors"].message not in text


def test_a_compiled_run_ends_as_briefly(tmp_path, stand_in_compiler, monkeypatch):
    monkeypatch.setenv("COLUMNS", "100")
    result = edgeopt.rewrite(classifier(), **quick())
    result.save(tmp_path, compiler=stand_in_compiler)
    text = click.unstyle(show_rewrite(result.record, Path()))
    assert "From the compiler's own figures" in text
    assert len(re.sub(r"^- .*\n(?:  .*\n)*", "", text, flags=re.M).splitlines()) <= 15


def test_a_long_name_is_shortened_for_people_and_whole_in_the_json():
    name = f"start/{'middle/' * 40}end"
    graph = classifier(layer=name, activation=Op.EXP)
    result = edgeopt.rewrite(graph)
    assert result.report["after"]["blocker"]["layer"] == name
    assert name in result.report["notes"][0]
    for text in (
        show_rewrite(result.record, Path()),
        show_analysis(edgeopt.analyze(graph).record),
    ):
        assert name not in text and re.search(r"'start/\S{1,50}/end'", text)
    assert f">{name}<" not in result.to_html()


def test_of_several_unsupported_ops_the_terminal_names_the_first_and_the_page_all():
    b = Builder()
    result = edgeopt.rewrite(b.graph(b.op(Op.LOG, b.op(Op.EXP, b.input((1, 8, 8, 8))))))
    text = show_rewrite(result.record, Path())
    assert "First blocker: EXP" in text and "LOG" not in text
    assert "Also on the CPU: LOG" in result.to_html()
