"""A mock compiler disagrees with the prediction. Files are judged by its reader and by LiteRT."""

import hashlib
import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

import edgeopt
from edgeopt.formats.tflite.writer import write_tflite
from edgeopt.ir.ops.names import Op
from edgeopt.ir.states import next_name, state_name
from edgeopt.pipeline import delivery
from edgeopt.runtime.litert import Runner
from tests.predicting import Net, changed
from tests.small_models import classifier, images, quick
from tests.targets.edgetpu import choosy


@pytest.fixture
def save(tmp_path, monkeypatch):
    program, calls = tmp_path / "choosy", tmp_path / "calls"
    program.write_text(f"#!{sys.executable}\n{Path(choosy.__file__).read_text()}")
    program.chmod(0o755)
    monkeypatch.setenv("CHOOSY_CALLS", str(calls))
    monkeypatch.chdir(tmp_path)

    def save(result, *objections, **keywords):
        """The calls of the compiler, once the folder is found to be as the report says."""
        monkeypatch.setenv("CHOOSY", json.dumps([[*each, None][:3] for each in objections]))
        calls.write_text("")
        paths = result.save("my out", compiler=program, **keywords)
        assert set(Path("my out").iterdir()) == set(paths)
        assert json.loads(Path("my out/report.json").read_text()) == result.report
        for file in result.report["files"]:
            content = Path("my out", file["name"]).read_bytes()
            assert hashlib.sha256(content).hexdigest() == file["sha256"]
            assert file["role"] not in ("int8", "compiled") or content == result.tflite
        assert result.report["tflite_bytes"] == len(result.tflite)
        return calls.read_text().splitlines()

    return save


@pytest.fixture
def tiny():
    return edgeopt.rewrite(classifier(), **quick())


def in_float(result):
    ops = choosy.ops_of(result.tflite)
    return [op for op, *_, is_int8 in ops if not is_int8 and op != "DEQUANTIZE"]


def retries(result, *fields):
    found = result.report["compilation"]["retries"]
    return [tuple(each[field] for field in fields) for each in found]


def codes(result):
    return {each["code"] for each in result.report["diagnostics"]}


def with_two_heads():
    net = Net(16, 16, 3)
    trunk = net.op(Op.RELU, net.c(net.x, 8))
    maps = [net.op(Op.TANH, net.c(trunk, filters, 1)) for filters in (4, 8)]
    return edgeopt.rewrite(net.graph(*maps), **quick(task="other", min_snr=1))


def test_a_compiler_that_agrees_runs_once(save, tiny):
    first = tiny.tflite
    assert len(save(tiny)) == 1 and tiny.tflite == first and not retries(tiny)


def test_an_op_that_was_left_behind_goes_into_the_tail(save, tiny):
    first, verdict = tiny.tflite, tiny.verdict
    assert len(save(tiny, ["leave", "SOFTMAX"], name="named")) == 2
    report = tiny.report
    assert in_float(tiny) == ["SOFTMAX"] and tiny.verdict == verdict
    assert retries(tiny, "op", "verdict", "kept") == [("SOFTMAX", verdict, True)]
    assert report["after"]["maps"] and "compiler" in report["after"]["tail"]["causes"][0]["reason"]
    assert [each["dtype"] for each in report["outputs"]] == ["float32"]
    assert report["compilation"]["command"].endswith(" -o 'my out' 'my out/named_int8.tflite'")
    assert ".compiling-" not in json.dumps(report) and "the cut was moved" in tiny.to_html()

    interpreter, image = Interpreter(model_content=tiny.tflite), images(1, seed=9)
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], image)
    interpreter.invoke()
    (output,) = interpreter.get_output_details()
    (wanted,) = Runner(first)(image)
    assert np.allclose(interpreter.get_tensor(output["index"]), wanted, atol=1 / 256)
    assert output["name"] == Interpreter(model_content=first).get_output_details()[0]["name"]

    tiny.save("elsewhere", compiler=False)
    assert tiny.tflite == first


def test_only_the_refused_head_moves(save):
    result = with_two_heads()
    save(result, ["leave", "TANH", 1])
    assert retries(result, "op", "result") == [("TANH", "It compiled as predicted.")]
    assert [each["dtype"] for each in result.report["outputs"]] == ["uint8", "float32"]


@pytest.mark.parametrize("act", ["version", "prepare"])
def test_an_op_that_it_fails_on_goes_into_the_tail_with_the_layers_behind_it(act, save, tiny):
    assert len(save(tiny, [act, "MEAN"])) == 2
    assert in_float(tiny) == ["MEAN", "FULLY_CONNECTED", "SOFTMAX"]
    assert tiny.report["compilation"]["actual"]["ok"] and "compiler-failed" not in codes(tiny)
    assert tiny.report["after"]["blocker"]["rule"] == "refused-by-the-compiler"


def test_a_failure_that_names_no_op_is_guessed_at_once_the_search_has_failed(save, tiny):
    assert save(tiny, ["large", "MEAN"]) == ["", "-d", ""]
    assert retries(tiny, "op", "kept") == [("MEAN", True)]
    assert "guess" in retries(tiny, "reason")[0][0]


def test_a_slow_search_leaves_time_for_a_retry(save, tiny, monkeypatch):
    monkeypatch.setattr("edgeopt.pipeline.retrying._SEARCH_SHARE", 0.02)
    save(tiny, ["slow-search", "MEAN"], compiler_time_limit=50)
    assert retries(tiny, "kept") == [(True,)]


def test_the_retries_come_to_an_end(save):
    net = Net(16, 16, 3)
    x = net.x
    for _ in range(6):
        x = net.op(Op.RELU, net.conv(x, np.abs(net.random(3, 1, 1, 3))))
    deep = edgeopt.rewrite(net.graph(x), **quick(task="other", min_snr=1))
    first = deep.tflite
    assert len(save(deep, ["large", "CONV_2D", 0])) == 2 + 3
    assert deep.tflite == first and not deep.report["compilation"]["actual"]["ok"]
    assert retries(deep, "kept") == [(False,)] * 3 and "cut-not-moved" in codes(deep)


def test_heavy_layers_stay_in_int8_and_the_prediction_learns_where(save):
    net = Net(16, 16, 3)
    x = net.c(net.op(Op.TANH, net.c(net.x, 64)), 64)
    result = edgeopt.rewrite(net.graph(x), **quick(task="other", min_snr=1))
    first, predicted = result.tflite, result.report["after"]
    assert len(save(result, ["leave", "TANH"])) == 1 and result.tflite == first
    after = result.report["after"]
    assert [op["placement"] for op in after["ops"]] == ["tpu", "tpu", "cpu", "cpu", "cpu"]
    assert after["latency_ms"]["usb3"]["cpu"] > predicted["latency_ms"]["usb3"]["cpu"]
    assert "in float" in retries(result, "result")[0][0]


def test_a_retry_that_fails_to_compile_costs_nothing(save, tiny, monkeypatch):
    first = tiny.tflite

    def now_failing(*arguments, compile_apart=delivery.compile_apart):
        monkeypatch.setenv("CHOOSY", json.dumps([["version", "CONV_2D", None]]))
        return compile_apart(*arguments)

    monkeypatch.setattr(delivery, "compile_apart", now_failing)
    save(tiny, ["leave", "SOFTMAX"])
    assert tiny.tflite == first and tiny.report["compilation"]["actual"]["ok"]
    assert {each for (each,) in retries(tiny, "kept")} == {False}


@pytest.mark.parametrize("act", ["leave", "version"])
def test_a_moved_file_that_misses_the_budget_is_not_even_compiled(act, save, tiny, monkeypatch):
    def with_another_softmax(graph):
        return write_tflite(changed(graph, Op.SOFTMAX, attrs={"beta": -1.0}))

    monkeypatch.setattr("edgeopt.bundle.usage.write_tflite", with_another_softmax)
    first, verdict = tiny.tflite, tiny.verdict
    assert len(save(tiny, [act, "SOFTMAX"])) == 1
    assert (tiny.tflite, tiny.verdict) == (first, verdict)
    assert "check came out as" in retries(tiny, "result")[0][0]


def test_nothing_moves_without_data_or_against_the_users_own_cut(save, tiny):
    unchecked = edgeopt.rewrite(tiny.tflite)
    assert len(save(unchecked, ["version", "SOFTMAX"], name="tiny")) == 1
    assert len(save(tiny, ["leave", "SOFTMAX"], compiler_flags=["-i", "x"])) == 1


def test_a_file_that_came_quantized_keeps_its_types(save, tiny):
    again = edgeopt.rewrite(tiny.tflite, images(), max_drop=9)
    save(again, ["version", "SOFTMAX"])
    assert in_float(again) == ["SOFTMAX", "QUANTIZE"]
    assert again.report["outputs"] == tiny.report["outputs"]


def test_the_boards_check_is_of_the_moved_file(save, tiny):
    save(tiny, ["leave", "SOFTMAX"])
    ran = subprocess.run([sys.executable, "my out/tiny_run.py", "--cpu", "--check"], check=False)
    assert in_float(tiny) and ran.returncode == 0


def test_a_state_in_the_tail_is_still_passed_on_as_bytes(save):
    net = Net(8)
    state = net.input((1, 8), state_name("cell", "h"))
    following = net.op(Op.TANH, net.add(net.fc(net.x, 8), net.mul(state, 0.5)))
    graph = net.graph(net.fc(following, 4), following)
    graph = graph.substitute({following: replace(following, name=next_name(state.name))})
    data = np.random.default_rng(0).normal(size=(64, 8)).astype(np.float32)
    result = edgeopt.rewrite(graph, data, quantize="minmax", task="other", min_snr=10)
    before = result.report["outputs"]
    save(result, ["version", "TANH"])
    answer, kept = result.report["outputs"]
    assert "TANH" in in_float(result) and (answer["dtype"], kept) == ("float32", before[1])
