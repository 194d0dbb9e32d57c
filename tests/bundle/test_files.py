import errno
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import pytest

from edgeopt.bundle.files import write_files
from edgeopt.errors import EdgeoptError

OLD, NEW = {"a.tflite": b"old a", "b": b"old b"}, {"a.tflite": b"new a", "b": b"new b"}


@pytest.fixture
def folder(tmp_path):
    write_files(tmp_path, OLD)
    return tmp_path


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize(
    ("fault", "raised"),
    [
        (OSError(errno.ENOSPC, "No space left"), EdgeoptError),
        (KeyboardInterrupt(), KeyboardInterrupt),
    ],
)
def test_a_fault_at_the_last_file_changes_nothing(fault, raised, folder, monkeypatch):
    outcomes = iter([None, fault])

    def fsync(descriptor):
        if outcome := next(outcomes):
            raise outcome

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(raised):
        write_files(folder, NEW, moves={"b": None})
    assert contents(folder) == OLD


def test_ctrl_c_waits_for_the_renames(folder, monkeypatch, request):
    # A job in the background starts with Ctrl-C ignored.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))
    replace = Path.replace

    def interrupted(path, target):
        signal.raise_signal(signal.SIGINT)
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", interrupted)
    with pytest.raises(KeyboardInterrupt):
        write_files(folder, NEW)
    assert contents(folder) == NEW


def test_a_kill_leaves_the_earlier_files_and_nothing_like_a_model(folder):
    code = (
        "import os, pathlib, sys; from edgeopt.bundle.files import write_files;"
        "os.fsync = lambda _: os.kill(os.getpid(), 9);"
        f"write_files(pathlib.Path(sys.argv[1]), {NEW})"
    )
    assert subprocess.run([sys.executable, "-c", code, folder]).returncode == -9
    assert {name: (folder / name).read_bytes() for name in OLD} == OLD
    assert list(folder.rglob("*.tflite")) == [folder / "a.tflite"]
    assert list(folder.glob(".edgeopt-*"))
    write_files(folder, NEW)
    assert contents(folder) == NEW


def test_a_live_runs_scratch_folder_is_left_alone(folder):
    code = (
        "import os, pathlib, sys; from edgeopt.bundle.files import write_files;"
        "os.fsync = lambda _: input('writing\\n');"
        "write_files(pathlib.Path(sys.argv[1]), {'c': b'slow'})"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with (
        ThreadPoolExecutor() as pool,
        subprocess.Popen([sys.executable, "-c", code, folder], **pipes) as slow,
    ):
        slow.stdout.readline()
        ours = pool.submit(write_files, folder, NEW)
        assert not wait([ours], timeout=0.3).done
        slow.communicate(b"\n")
    assert contents(folder) == NEW | {"c": b"slow"}


@pytest.mark.parametrize("link", [Path.symlink_to, Path.hardlink_to])
def test_an_input_is_known_under_any_name(link, folder):
    link(folder / "alias", folder / "b")
    with pytest.raises(EdgeoptError, match="replace an input"):
        write_files(folder, NEW, inputs=[folder / "alias"])
    assert contents(folder) == OLD | {"alias": OLD["b"]}


def test_things_in_the_way_are_named(folder):
    (folder / "c").mkdir()
    with pytest.raises(EdgeoptError, match="not a file"):
        write_files(folder, {"c": b""})
    with pytest.raises(EdgeoptError, match="not a folder"):
        write_files(folder / "b", NEW)


def test_files_get_the_usual_permissions(folder):
    (folder / "plain").write_bytes(b"")
    assert (folder / "b").stat().st_mode == (folder / "plain").stat().st_mode


def test_processes_take_turns_in_a_folder(tmp_path):
    code = """
import pathlib, sys
from edgeopt.bundle.files import alone_in, write_file
path = pathlib.Path(sys.argv[1])
for _ in range(40):
    with alone_in(path.parent):
        write_file(path, path.read_bytes() + b"x")
"""
    (tally := tmp_path / "tally").touch()
    runs = [subprocess.Popen([sys.executable, "-c", code, tally]) for _ in range(3)]
    assert [run.wait() for run in runs] == [0, 0, 0]
    assert contents(tmp_path) == {"tally": b"x" * 120}
