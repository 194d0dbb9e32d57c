import re
from pathlib import Path

import pytest

from edgeopt import targets
from edgeopt.errors import EdgeoptError
from edgeopt.passes.catalog import PASSES
from edgeopt.targets.catalog import TARGETS, get_target
from scripts.target_tables import with_current_tables

PAGE = Path(__file__).parents[2] / "docs" / "targets.md"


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
