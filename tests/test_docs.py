"""The manual's examples run, and what it lists is what there is."""

import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

import edgeopt
from edgeopt.api.demo import write_materials
from edgeopt.cli.main import edgeopt as command
from edgeopt.demo import shapes
from scripts import passes_page

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.glob("*.md"))]
RUNNABLE = ["commands.md", "python.md", "coral.md"]  # whose examples work on the demo's files


def blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.M | re.S)


def commands(text):
    lines = re.findall(r"^(?:\$ )?edgeopt (.+)", text.replace("\\\n", " "), re.M)
    return [shlex.split(re.split(r" [|>&]", line)[0], comments=True) for line in lines]


@pytest.fixture(scope="module")
def materials(tmp_path_factory):
    write_materials(folder := tmp_path_factory.mktemp("demo"))
    return folder


@pytest.mark.parametrize("name", RUNNABLE)
def test_the_examples_run(name, materials, tmp_path, monkeypatch, no_compiler):
    monkeypatch.chdir(shutil.copytree(materials, tmp_path / "demo"))
    monkeypatch.setattr(sys, "path", [*sys.path])
    namespace = {}
    assert blocks(DOCS / name)
    for language, text in blocks(DOCS / name):
        if language == "python":
            exec(compile(text, name, "exec"), namespace)
        for arguments in commands(text):
            if arguments[0] == "install-compiler" and "--recipe" not in arguments:
                continue  # it would download; tests/cli/test_install_compiler.py has a server
            result = CliRunner().invoke(command, arguments, catch_exceptions=False)
            assert result.exit_code == 0, (arguments, result.output)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_command_parses_and_every_link_leads_somewhere(page):
    for _, text in blocks(page):
        for name, *arguments in commands(text):
            if not name.startswith("-") and "--help" not in arguments:
                command.commands[name].make_context(name, arguments)
    for link in re.findall(r"\]\(([\w./-]+)[#)]", page.read_text()):
        assert (page.parent / link).exists(), link


def test_the_page_of_passes_is_current():
    assert (DOCS / "passes.md").read_text() == passes_page.page(), passes_page.__doc__


def test_every_flag_is_documented():
    flags = {flag.opts[-1] for each in command.commands.values() for flag in each.params}
    documented = set(re.findall(r"--[a-z0-9-]+", (DOCS / "commands.md").read_text()))
    assert {flag for flag in flags if flag.startswith("--")} <= documented


def test_every_field_of_the_report_is_documented(pictures, tmp_path, stand_in_compiler):
    def keys(value):
        if isinstance(value, dict):
            return set(value).union(*map(keys, value.values()))
        return set().union(*map(keys, value)) if isinstance(value, list) else set()

    result = edgeopt.rewrite(shapes.MODEL, pictures, quantize="minmax", max_drop=50)
    result.save(tmp_path, compiler=stand_in_compiler)
    evaluation = edgeopt.evaluate(result, pictures)
    reports = [result.report, evaluation.report, edgeopt.analyze([result, result]).report]
    documented = set(re.findall(r"`(\w+)`", (DOCS / "report.md").read_text()))
    assert keys(reports) - documented == set()
