"""A saved bundle, used as on a board: by the old runtime's Python, where that is installed."""

import importlib.util
import subprocess
import sys
from pathlib import Path

import edgeopt

OLD_PYTHON = Path(__file__).parents[1] / ".venv" / "old-runtime" / "bin" / "python"


class Board:
    def __init__(self, folder, model, data=None, name=None, **keywords):
        self.result = edgeopt.rewrite(model, data, **{"quantize": "minmax", **keywords})
        self.result.save(folder, name=name, compiler=False)
        self.folder, self.report = folder, self.result.report
        assert not self.result.withheld, self.report["reason"]
        (self.script,) = folder.glob("*_run.py")

    def run(self, *arguments, **more):
        python = OLD_PYTHON if OLD_PYTHON.exists() else sys.executable
        command = [python, "-I", self.script, *arguments]
        return subprocess.run(command, capture_output=True, encoding="utf-8", **more)

    def lines(self, *arguments):
        done = self.run("--cpu", *arguments)
        assert done.returncode == 0, (done.stdout, done.stderr)
        return [line.split("\t") for line in done.stdout.splitlines()]

    def passes(self):
        return self.lines("--check")[-1] == ["Check passed on the CPU."]

    def imported(self):
        spec = importlib.util.spec_from_file_location("script", self.script)
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        return module

    @property
    def scores(self):
        return self.report["accuracy"]["candidate"]

    @property
    def codes(self):
        return [each["code"] for each in self.report["diagnostics"]]
