import os
import sys
from pathlib import Path

import numpy as np
import pytest

from edgeopt.targets.edgetpu.compiler import COMPILER

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
# Keras, the oracle, has a dilated transposed convolution only there, and it is off on some CPUs.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")


@pytest.fixture(scope="session")
def shared():
    """The reference models, data and compiler results, which are not part of the repository."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("needs the reference material in ../shared")
    return folder


@pytest.fixture(scope="session", autouse=True)
def users_compiler(tmp_path_factory):
    """Its path, if there is one. Hereafter no test can download one, or replace the user's."""
    users_own = COMPILER.find()
    with pytest.MonkeyPatch.context() as patch:
        folder = tmp_path_factory.mktemp("data")
        patch.setenv("XDG_DATA_HOME", str(folder))
        patch.setitem(vars(COMPILER.package), "url", str(folder / "tests-download-nothing"))
        yield users_own


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def stand_in_compiler(tmp_path):
    """The path of a program that acts out edgetpu_compiler. A real model always "compiles"."""
    program = tmp_path / "bin" / "edgetpu_compiler"
    program.parent.mkdir()
    script = Path(__file__).parent / "targets" / "edgetpu" / "stand_in.py"
    program.write_text(f"#!{sys.executable}\n{script.read_text()}")
    program.chmod(0o755)
    return program


@pytest.fixture
def short_recovery(monkeypatch):
    """Recovery trains for one short round."""
    monkeypatch.setattr("edgeopt.passes.recovery.recover._ROUNDS", ((30, 0.005),))


@pytest.fixture(scope="session")
def pictures():
    """Images and labels for the demo's model, enough for an accuracy check that can pass."""
    from edgeopt.demo import shapes

    return shapes.draw(700, seed=5)


@pytest.fixture
def no_compiler(monkeypatch):
    without = (each for each in os.get_exec_path() if not Path(each, "edgetpu_compiler").exists())
    monkeypatch.setenv("PATH", os.pathsep.join(without))
