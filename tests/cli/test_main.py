"""What only a whole process shows."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from edgeopt.cli.main import edgeopt
from edgeopt.demo import shapes
from tests.small_models import classifier, images, saved

EDGEOPT = [sys.executable, "-m", "edgeopt.cli"]
HEAVY = {"tensorflow", "keras", "tf_keras", "scipy", "nibabel"}


def imported(*arguments):
    command = [sys.executable, "-X", "importtime", *EDGEOPT[1:], *arguments]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    return {line.rpartition("|")[2].strip().partition(".")[0] for line in log.splitlines()}


@pytest.fixture
def quick_rewrite(tmp_path):
    np.save(tmp_path / "images.npy", images())
    data = ["--data", tmp_path / "images.npy", "--preprocess", "0..1", "--quantize", "minmax"]
    return ["rewrite", saved(classifier(), tmp_path), *data, "-o", tmp_path / "out"]


def test_help_imports_nothing_heavy():
    assert not imported("rewrite", "--help") & {*HEAVY, "numpy", "rich", "jinja2"}


def test_analyze_imports_only_what_it_needs():
    modules = imported("analyze", shapes.MODEL)
    assert "h5py" in modules and not modules & {*HEAVY, "rich", "jinja2", "PIL"}


def test_a_minmax_rewrite_never_imports_tensorflow(quick_rewrite):
    assert not imported(*quick_rewrite, "--no-compile") & HEAVY


@pytest.fixture
def closed_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    yield writer
    os.close(writer)


@pytest.mark.parametrize(
    ("arguments", "status"),
    [(["passes"], 0), (["--help"], 0), (["analyze", "--check", shapes.MODEL], 1)],
)
def test_output_that_nobody_reads_leaves_the_exit_status_alone(arguments, status, closed_pipe):
    for lost in ({"stdout": closed_pipe}, {"preexec_fn": lambda: os.close(1)}):
        done = subprocess.run([*EDGEOPT, *arguments], stderr=subprocess.PIPE, **lost)
        assert (done.returncode, done.stderr) == (status, b"")


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_a_full_disk_under_the_output_is_one_message():
    with Path("/dev/full").open("wb") as full:
        done = subprocess.run([*EDGEOPT, "passes", "--json"], stdout=full, stderr=subprocess.PIPE)
    assert done.returncode == 2 and done.stderr.endswith(b"No space left on device\n")


def test_a_run_outlives_the_reader_of_its_progress(quick_rewrite, closed_pipe, tmp_path):
    command, report = [*EDGEOPT, *quick_rewrite, "--no-compile"], tmp_path / "out" / "report.json"
    status = subprocess.run(command, capture_output=True).returncode
    piped = {"stdout": closed_pipe, "stderr": closed_pipe}
    for lost in (piped, {"preexec_fn": lambda: os.closerange(0, 3)}):
        report.unlink()
        assert subprocess.run(command, **lost).returncode == status
        assert report.is_file()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("analyze missing.h5 --json", "no such file"),
        ("rewrite m.h5 --samples many --json", "--samples"),
        ("eval --json", "MODEL"),
        ("rewrit m.h5 --json", "No such command"),
        ("--json analyze m.h5", "No such option"),
    ],
)
def test_an_error_is_one_json_object_too(arguments, cause):
    done = CliRunner().invoke(edgeopt, arguments)
    printed = json.loads(done.stdout)
    assert (done.exit_code, printed["kind"]) == (2, "error")
    assert cause in printed["error"] and cause in done.stderr


def test_names_survive_a_terminal_without_unicode(tmp_path):
    path = saved(classifier(layer="層"), tmp_path)
    environment = os.environ | {"PYTHONIOENCODING": "latin-1"}
    assert b"\\u5c64" in subprocess.check_output([*EDGEOPT, "analyze", path], env=environment)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_stopping_it_while_it_compiles_keeps_the_model_and_is_no_traceback(
    number, quick_rewrite, stand_in_compiler, tmp_path
):
    process = subprocess.Popen(
        [*EDGEOPT, *quick_rewrite, "--compiler", stand_in_compiler],
        env=os.environ | {"STAND_IN_OUTCOME": "hang"},
        stderr=subprocess.PIPE,
        # A shell starts its background jobs deaf to Ctrl-C.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    while process.poll() is None and not (tmp_path / "out/child.txt").exists():
        time.sleep(0.02)
    process.send_signal(number)
    assert b"Traceback" not in process.communicate(timeout=30)[1]
    assert process.returncode == 128 + number
    left = {path.name for path in (tmp_path / "out").iterdir()} - {"calls.txt", "child.txt"}
    assert left == {
        "tiny_int8.tflite",
        "tiny_run.py",
        "tiny_check.npz",
        "report.json",
        "report.html",
    }


@pytest.mark.parametrize(
    ("words", "offered"),
    [
        ("edgeopt re", "rewrite"),
        ("edgeopt rewrite --quantize q", "qat"),
        ("edgeopt passes stag", "stage-mean"),
    ],
)
def test_the_shell_completes(words, offered):
    asking = {"_EDGEOPT_COMPLETE": "bash_complete", "COMP_WORDS": words}
    environment = os.environ | asking | {"COMP_CWORD": str(words.count(" "))}
    assert subprocess.check_output(EDGEOPT, env=environment, text=True) == f"plain,{offered}\n"
