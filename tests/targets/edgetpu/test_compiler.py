import shlex
import time
from pathlib import Path

import pytest

from edgeopt.bundle.compiling import find_compiler
from edgeopt.errors import EdgeoptError
from edgeopt.targets.compiler import Invocation
from edgeopt.targets.edgetpu.compiler import compile_command, compile_models


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def act(tmp_path, out, stand_in_compiler):
    def act(outcome, *flags, names=("net",), **options):
        models = [tmp_path / f"{name}.tflite" for name in names]
        for model in models:
            model.write_text(outcome)
        return compile_models(models, out, Invocation(stand_in_compiler, flags, **options))

    return act


@pytest.fixture
def calls(tmp_path):
    return lambda: (tmp_path / "calls.txt").read_text().splitlines()


def test_success_leaves_the_model_and_its_log(act, out, calls):
    result = act("ok", "-sa", "--timeout_sec=30")
    (model,) = result.models
    assert result.ok and result.version == "16.0.stand-in"
    assert sorted(file.name for file in out.iterdir()) == ["net_edgetpu.log", "net_edgetpu.tflite"]
    assert model.output == str(out / "net_edgetpu.tflite")
    assert (model.on_chip_bytes, model.streamed_bytes) == (1.5 * 2**20, 2048)
    assert [(row.op, row.count) for row in model.statuses] == [("CONV_2D", 9)]
    assert calls()[0].startswith("-sa --timeout_sec=30 -o ")


def test_zero_mapped_ops_is_a_failure(act, out):
    result = act("unmapped")
    assert not result.ok and result.failure.kind == "nothing-mapped"
    assert not list(out.iterdir())


def test_an_earlier_file_does_not_pass_for_this_runs(act, out):
    assert act("ok").ok
    assert act("no-file").failure.kind == "no-output"


@pytest.mark.parametrize(
    ("outcome", "kind"),
    [
        ("version", "op-version"),
        ("float", "not-quantized"),
        ("overflow", "scale-overflow"),
        ("old", "internal-error"),
    ],
)
def test_no_search_where_it_cannot_help(act, calls, outcome, kind):
    assert act(outcome).failure.kind == kind
    assert len(calls()) == 1


def test_search_cures_a_large_head_and_says_what_moved(act):
    result = act("large")
    assert result.ok and result.retried_after.kind == "large-activation"
    assert result.dropped_ops == 2
    assert result.cut_tensors == ("head/conv;head/bias", "boxes:0")
    assert result.models[0].statuses[-1].op == "RESHAPE"
    assert " -d " in result.command


@pytest.mark.parametrize(
    ("flags", "search", "tries"), [((), True, 2), (("-sad",), True, 1), ((), False, 1)]
)
def test_the_search_runs_at_most_once(act, calls, flags, search, tries):
    assert act("hopeless", *flags, search=search).failure.kind == "large-activation"
    assert len(calls()) == tries


@pytest.mark.parametrize("outcome", ["hang", "slow-search"])
def test_the_time_limit_stops_the_compiler_and_its_child(act, tmp_path, outcome):
    start = time.monotonic()
    assert act(outcome, time_limit=3).failure.kind == "time-limit"
    assert time.monotonic() - start < 20
    status = Path("/proc", (tmp_path / "child.txt").read_text(), "stat")
    time.sleep(0.3)
    assert not status.exists() or status.read_text().split()[2] == "Z"


def test_a_crash_is_named(act):
    assert act("crash").failure.kind == "crash"


def test_every_model_and_segment_is_reported(act):
    assert len(act("ok", names=("a", "b")).models) == 2
    segments = act("ok", "-n", "2").models
    assert [Path(model.output).is_file() for model in segments] == [True, True]


def test_a_failed_later_segment_leaves_nothing(act, out):
    assert act("second-segment", "--num_segments=2").failure.kind == "large-activation"
    assert not list(out.iterdir())


def test_names_stay_names(act, out):
    assert act("ok", names=("-d $(x); y",)).ok
    assert (out / "-d $(x); y_edgetpu.tflite").is_file()
    command = shlex.split(compile_command([Path("-a $(x).tflite")], Path("my out"), Invocation()))
    assert command == ["edgetpu_compiler", "-o", "my out", "./-a $(x).tflite"]


def test_bad_requests_are_refused(act, tmp_path, stand_in_compiler):
    with pytest.raises(EdgeoptError, match="output folder"):
        act("ok", "--out_dir=x")
    with pytest.raises(EdgeoptError, match="Bad compiler flag"):
        act("ok", "-n", "two")
    with pytest.raises(EdgeoptError, match="same name"):
        act("ok", names=("a", "a"))
    with pytest.raises(EdgeoptError, match="no file"):
        compile_models([tmp_path / "absent.tflite"], tmp_path, Invocation(stand_in_compiler))
    both = [tmp_path / "a.tflite", tmp_path / "a_edgetpu.tflite"]
    both[1].touch()
    with pytest.raises(EdgeoptError, match="replace the input"):
        compile_models(both, tmp_path, Invocation(stand_in_compiler))


def test_finding_the_compiler(stand_in_compiler, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert find_compiler(None) is None
    assert find_compiler(stand_in_compiler) == stand_in_compiler
    with pytest.raises(EdgeoptError, match="not a program"):
        find_compiler(tmp_path / "absent")
    monkeypatch.setenv("PATH", str(stand_in_compiler.parent))
    assert find_compiler(None) == stand_in_compiler
