"""Against a server on loopback, and an archive of the real one's layout that holds the stand-in."""

import hashlib
import io
import json
import os
import platform
import re
import runpy
import shlex
import subprocess
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from click.testing import CliRunner

from edgeopt.cli.main import edgeopt
from edgeopt.formats.tflite.writer import write_tflite
from edgeopt.targets.edgetpu import package
from edgeopt.targets.edgetpu.compiler import COMPILER
from tests.predicting import int8
from tests.small_models import classifier

pytestmark = pytest.mark.skipif(not package.PACKAGE.runs_here, reason="needs x86-64 Linux")

BIN = "usr/bin/edgetpu_compiler_bin"
LOADER = b'#!/bin/sh\n[ "$1" = --library-path ] && [ -f "$2/libc.so.6" ] && shift 2 && exec "$@"\n'


def entry(name, content=b"", **fields):
    info = tarfile.TarInfo(name)
    info.size, info.mode = len(content), 0o755
    for field, value in fields.items():
        setattr(info, field, value)
    return info, content


def link(name, to, kind=tarfile.SYMTYPE):
    return entry(name, type=kind, linkname=str(to))


def packed(*entries):
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz") as tar:
        for info, content in entries:
            tar.addfile(info, io.BytesIO(content))
    return archive.getvalue()


@pytest.fixture
def usual(stand_in_compiler):
    return [
        entry("usr/bin/edgetpu_compiler", b"the script that breaks on spaces"),
        entry(BIN, type=tarfile.DIRTYPE),
        entry(f"{BIN}/edgetpu_compiler", stand_in_compiler.read_bytes()),
        entry(f"{BIN}/ld-linux-x86-64.so.2", LOADER),
        entry(f"{BIN}/libc.so.6", b"a library"),
    ]


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests += 1
        content = self.server.content
        self.send_response(302 if self.path == "/moved" else self.server.status)
        self.send_header("Location", "/archive")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content[: self.server.sent])

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def server(tmp_path, monkeypatch, no_compiler, usual):
    """It stands where the download's address does. `offer` pins and serves another archive."""
    server = HTTPServer(("127.0.0.1", 0), Handler)
    server.requests, server.status, server.sent = 0, 200, None

    def offer(content):
        server.content = content
        monkeypatch.setitem(vars(package.PACKAGE), "sha256", hashlib.sha256(content).hexdigest())

    server.offer = offer
    offer(packed(*usual))
    url = f"http://127.0.0.1:{server.server_port}/moved"
    monkeypatch.setitem(vars(package.PACKAGE), "url", url)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "Zoë's $(data) folder"))
    monkeypatch.chdir(tmp_path)
    Path("m_int8.tflite").write_bytes(write_tflite(int8(classifier(activation="RELU"))))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def run(line, status=0):
    result = CliRunner().invoke(edgeopt, line, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def installed():
    files = (path for path in COMPILER.installed.parent.rglob("*") if not path.is_dir())
    return {path: path.read_bytes() for path in files}


def test_the_printed_remedy_installs_a_compiler_that_compile_finds(server):
    missing = run("compile m_int8.tflite -s -o 'my out'").stdout.splitlines()
    assert "  edgetpu_compiler -s -o 'my out' m_int8.tflite" in missing and not server.requests
    installing, compiling = (shlex.split(each)[1:] for each in missing[-1].split("&&"))
    result = run(installing)
    assert "Ultralytics' copy of Google's" in result.stderr and "16.0.stand-in" in result.stdout
    run(compiling)
    assert Path("my out/m_int8_edgetpu.tflite").is_file()

    run("rewrite m_int8.tflite -o .")
    assert list(Path().glob("*_edgetpu.tflite"))
    unasked = run("rewrite m_int8.tflite -o . --no-compile").stdout
    assert unasked.splitlines()[-1].startswith("  edgeopt compile -o . ")


def test_it_downloads_again_only_to_mend_a_broken_install(server):
    run("install-compiler")
    requests = server.requests
    assert run("install-compiler").stdout.startswith("Already installed")
    assert server.requests == requests
    next(path for path in installed() if path.name == "libc.so.6").unlink()
    assert run("install-compiler").stdout.startswith("Installed")
    assert len(installed()) == 4  # the broken copy is gone


def test_a_file_needs_no_network_but_the_same_checksum(server, usual):
    Path("same.tar.gz").write_bytes(server.content)
    Path("other.tar.gz").write_bytes(other := packed(*usual, entry("README")))
    assert "not the expected archive" in run("install-compiler --from other.tar.gz", 2).stderr
    assert "Cannot read absent" in run("install-compiler --from absent", 2).stderr
    assert not COMPILER.find()
    report = json.loads(run("install-compiler --from same.tar.gz --json").stdout)
    assert report["program"] == str(COMPILER.find()) and report["version"] == "16.0.stand-in"

    own = hashlib.sha256(other).hexdigest().upper()
    assert "Ultralytics" not in run(f"install-compiler --from other.tar.gz --sha256 {own}").stderr
    run(f"install-compiler --sha256 {own}", 2)
    run("install-compiler --from other.tar.gz --sha256 ''", 2)
    assert not server.requests


def test_links_become_copies_and_no_mode_is_kept(server, usual):
    *others, _ = usual
    library = (
        entry("./usr/lib/libc-2.so", b"a library"),
        link(f"{BIN}/libc.so.6", "../../lib/libc-2.so"),
    )
    server.offer(packed(*others, *library, entry(f"{BIN}/NOTICE", b"read me", mode=0o6777)))
    run("install-compiler")
    assert {path.lstat().st_mode for path in installed()} == {0o100755}
    assert b"a library" in installed().values()


FAULTS = {
    "is not the expected archive": lambda s, usual: setattr(s, "content", b"<html>Log in</html>"),
    "broke off": lambda s, usual: setattr(s, "sent", 100),
    "HTTP Error 403": lambda s, usual: setattr(s, "status", 403),
    "not a whole .tar.gz": lambda s, usual: s.offer(packed(*usual)[:900]),
    "no files in a folder": lambda s, usual: s.offer(packed(usual[0])),
    "does not work": lambda s, usual: s.offer(packed(*usual[:-1])),
    "far more than": lambda s, usual: s.offer(packed(*usual, entry(f"{BIN}/x", bytes(2**21)))),
    "far too large": lambda s, usual: s.offer(bytes(2**21)),
}


@pytest.mark.parametrize("message", FAULTS)
def test_no_fault_costs_the_installed_compiler(message, server, usual, monkeypatch):
    monkeypatch.setattr("edgeopt.bundle.archive._MOST_BYTES", 2**20)
    run("install-compiler")
    before = installed()
    FAULTS[message](server, usual)
    assert message in run(["install-compiler", "--from", package.PACKAGE.url], 2).stderr
    assert installed() == before


@pytest.mark.parametrize(
    "hostile",
    [
        lambda victim: [entry(str(victim), b"changed")],
        lambda victim: [entry(f"{BIN}/{'../' * 20}{victim}", b"changed")],
        lambda victim: [link(f"{BIN}/x", victim), entry(f"{BIN}/x", b"changed")],
        lambda victim: [link(f"{BIN}/x", victim, tarfile.LNKTYPE)],
        lambda victim: [link(f"{BIN}/x", "y"), link(f"{BIN}/y", "x")],
        lambda victim: [entry(f"{BIN}/x", type=tarfile.FIFOTYPE)],
    ],
)
def test_an_archive_reaches_nothing_outside(hostile, server, usual, tmp_path):
    (victim := tmp_path / "victim").write_text("mine")
    server.offer(packed(*usual, *hostile(victim)))
    assert "The archive's entry" in run("install-compiler", 2).stderr
    assert victim.read_text() == "mine" and not installed()


def test_an_interruption_leaves_the_installed_compiler(server, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    run("install-compiler")
    before = installed()
    monkeypatch.setattr("edgeopt.bundle.installing.version_of", interrupt)
    run(["install-compiler", "--from", package.PACKAGE.url], 130)
    assert installed() == before


def test_it_tells_of_another_on_path(stand_in_compiler, monkeypatch):
    monkeypatch.setenv("PATH", str(stand_in_compiler.parent), prepend=os.pathsep)
    assert "comes first" in " ".join(run("install-compiler").stdout.split())


@pytest.mark.parametrize(
    "machine", ["Darwin arm64", "Darwin x86_64", "Windows AMD64", "Linux aarch64"]
)
def test_other_machines_are_shown_another_way(machine, server, monkeypatch):
    monkeypatch.setattr(platform, "system", lambda: machine.split()[0])
    monkeypatch.setattr(platform, "machine", lambda: machine.split()[1])
    answer = run("install-compiler", 2).stderr
    assert "only on x86-64 Linux" in answer and "docker build" in answer and not server.requests
    for name in re.findall(r"--recipe (\w+)", answer):
        assert package.PACKAGE.sha256 in run(f"install-compiler --recipe {name}").stdout
    told = run("compile m_int8.tflite").stdout
    assert "container" in told and told.endswith("\n  edgetpu_compiler -o . m_int8.tflite\n")
    assert "container" in run("compile m_int8.tflite --compiler absent", 2).stderr


@pytest.mark.parametrize("is_genuine", [True, False])
def test_the_notebooks_cell_compiles_only_with_the_pinned_archive(is_genuine, server, usual):
    magic, cell = run("install-compiler --recipe notebook").stdout.split("\n", 1)
    if not is_genuine:
        server.content = packed(*usual, entry("README"))
    status = subprocess.run([magic.strip("%"), "-c", cell], capture_output=True).returncode
    assert (
        (status == 0) == Path("m_int8_edgetpu.tflite").exists() == Path(BIN).exists() == is_genuine
    )


def test_the_containers_steps_give_a_compiler(server, tmp_path):
    """Acted out in a folder, since no Docker engine is at hand."""
    recipe = run("install-compiler --recipe container").stdout.replace("/opt", str(tmp_path))
    steps = dict(line.split(" ", 1) for line in recipe.splitlines())
    url, name = steps["ADD"].split()
    assert url == package.PACKAGE.url
    Path(name).write_bytes(server.content)
    subprocess.run(steps["RUN"], shell=True, check=True)
    assert b"16.0.stand-in" in subprocess.check_output(
        [*json.loads(steps["ENTRYPOINT"]), "--version"]
    )


def test_the_address_and_the_checksum_are_the_published_ones(shared):
    unpatched = runpy.run_path(package.__file__)["PACKAGE"]
    facts = (shared / "edgetpu.md").read_text()
    assert f"`{unpatched.url}`" in facts and f"`{unpatched.sha256}`" in facts
