"""A task that edgeopt does not have, written in this one file, goes the whole way."""

import numpy as np
import pytest
from click.testing import CliRunner

import edgeopt
from edgeopt.cli.main import edgeopt as command
from edgeopt.evaluation.tally import MetricTally
from edgeopt.evaluation.tasks import TASKS
from edgeopt.evaluation.tasks.base import Task
from edgeopt.formats.tflite.writer import write_tflite
from edgeopt.ir.builder import Builder
from tests.pipeline.colours import draw, outputs
from tests.report.test_page import Page


def concordance(targets, outputs):
    """The share of pairs that are put in the right order, which no ratio of counts gives."""
    said, true = (np.sign(each[:, None] - each) for each in (outputs[0].ravel(), targets))
    return 100 * np.mean(said[true != 0] == true[true != 0])


class Ranking(Task):
    name, metric = "ranking", "concordance"

    @classmethod
    def find(cls, probe):
        return cls(labelled=True) if probe.data.task == cls.name else None

    def tally(self, data):
        return MetricTally(self.name, self.metric, concordance, data)


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.setitem(TASKS, Ranking.name, Ranking)
    b = Builder()
    graph = b.graph(b.dense(b.mean(b.input((1, 8, 8, 3)), (1, 2)), [[1, 1, 1]]))
    (tmp_path / "model.tflite").write_bytes(write_tflite(graph))
    pixels = draw(120)[0]
    np.savez(tmp_path / "data.npz", x=pixels, y=pixels.mean(axis=(1, 2, 3)))
    return tmp_path / "model.tflite", tmp_path / "data.npz"


def test_its_score_and_its_budget_decide(files):
    options = {"task": "ranking", "preprocess": "0..1", "quantize": "tuned"}
    result, strict = (edgeopt.rewrite(*files, max_drop=each, **options) for each in (20, 0.1))
    found, data = result.report["accuracy"], np.load(files[1])
    score = concordance(data["y"], [outputs(result.tflite, data["x"])])
    assert (found["task"], found["metric"]) == ("ranking", "concordance")
    assert found["candidate"]["score"] == pytest.approx(score)
    assert found["interval"][0] < found["drop"] < found["interval"][1]
    assert (result.verdict, strict.verdict) == ("inconclusive", "missed")


def test_the_terminal_and_the_page_show_it(files, tmp_path):
    words = ["rewrite", files[0], "--data", files[1], "--task", "ranking", "-o", tmp_path / "out"]
    words += ["--preprocess", "0..1", "--max-drop", "20", "--no-compile"]
    done = CliRunner().invoke(command, list(map(str, words)), catch_exceptions=False)
    assert done.exit_code == 0 and "Concordance" in done.stdout
    assert "Concordance" in Page((tmp_path / "out" / "report.html").read_text()).text
