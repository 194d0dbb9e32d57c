import ast
import re
from pathlib import Path

import pytest

from edgeopt import targets
from edgeopt.errors import EdgeoptError
from edgeopt.passes.catalog import PASSES
from edgeopt.targets.catalog import TARGETS, get_target
from scripts.target_tables import with_current_tables

ROOT = Path(__file__).parents[2]
PAGE = ROOT / "docs" / "targets.md"


def test_an_unknown_target_lists_the_known_ones():
    with pytest.raises(EdgeoptError, match="edgetpu, cpu, dpu"):
        get_target("gpu")


@pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)
def test_lowering_names_exact_passes(target):
    assert not any(PASSES[name].lossy for name in target.lowering)


def test_every_fix_names_a_pass():
    folder = Path(targets.__file__).parent
    files = ("dpu.py", "edgetpu/limits.py", "edgetpu/rejections.py", "edgetpu/sizes.py")
    source = "".join((folder / name).read_text() for name in files)
    named = set(re.findall(r'"([a-z]+(?:-[a-z0-9]+)+)"', source))
    assert named and named <= PASSES.keys()


def test_the_docs_tables_are_current():
    page = PAGE.read_text()
    assert "| `supported-op` (general) |" in page
    assert page == with_current_tables(page), "run scripts/target_tables.py on docs/targets.md"


def strings_in(path):
    """Docstrings aside, which may well explain a pass by the device that needs it."""
    nodes = list(ast.walk(ast.parse(path.read_text())))
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    constants = (node for node in nodes if isinstance(node, ast.Constant))
    return [n.value for n in constants if isinstance(n.value, str) and n not in docstrings]


def sources_outside_targets(suffix):
    """The zoo's networks bear their papers' names, some of which name a device."""
    paths = (*ROOT.glob(f"edgeopt/**/*{suffix}"), *ROOT.glob(f"cli/*{suffix}"))
    return [path for path in paths if not {"targets", "zoo"} & {*path.relative_to(ROOT).parts}]


def test_nothing_outside_targets_names_a_device_or_a_link():
    names = {"coral", "vitis"}
    for target in TARGETS.values():
        if not target.is_host:
            names |= {target.name, target.label, *target.links, *target.link_labels.values()}
    named = re.compile(rf"(?<![a-z])({'|'.join(names)})(?![a-z])", re.I)
    found = [text for path in sources_outside_targets(".py") for text in strings_in(path)]
    found += [path.read_text() for path in sources_outside_targets(".html")]
    assert len(found) > 1000
    assert list(filter(named.search, found)) == []


def test_nothing_outside_targets_asks_for_the_host_by_name():
    """The word also names a part of the latency and a colour on the page, so only uses count."""
    asks = re.compile(r'(==|!=|get_target\(|TARGETS\[) *"cpu"')
    paths = [*sources_outside_targets(".py"), *sources_outside_targets(".html")]
    assert paths and [path.name for path in paths if asks.search(path.read_text())] == []
