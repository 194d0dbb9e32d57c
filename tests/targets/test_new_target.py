"""A device that edgeopt has never heard of, defined in this file alone."""

import numpy as np
import pytest

import edgeopt
from edgeopt.ir.ops.names import Op
from edgeopt.report.terminal import show_analysis, show_rewrite
from edgeopt.targets.catalog import TARGETS
from edgeopt.targets.link import Link
from edgeopt.targets.rule import Effect, Evidence, rule
from edgeopt.targets.target import TIDY, HandOver, Target, Timing
from tests.small_models import classifier, quick


@rule(Op.HARD_SWISH, Effect.CPU, Evidence.DOCUMENTED, fix="expand-hard-swish")
def no_hard_swish(node):
    """The Gizmo has no hard-swish."""
    return str(node.op)


GIZMO = Target(
    "gizmo",
    label="NPU",
    full_name="Gizmo NPU",
    lowering=(*TIDY, "expand-hard-swish", "fuse-activations"),
    rules=(no_hard_swish,),
    input_type=np.int8,
    output_type=np.int8,
    timing=Timing(
        work=lambda node: {"write": node.output.size},
        ms_per_work={"write": 1e-4},
        streams=lambda node: 1,
        instructions=lambda node: 0,
        links={"spi": Link("SPI bus", 0.1, 200.0, 200.0, 200.0, 0.0)},
        default_link="spi",
    ),
    hand_over=HandOver(
        files=lambda stem, float_model, calibration: {"recipe": (f"{stem}.gizmo", b"flash it")},
        next_step=lambda names: f"flash {names['recipe']} to the board.",
    ),
)


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setitem(TARGETS, GIZMO.name, GIZMO)


def test_analyze_goes_by_its_rules_and_links():
    analysis = edgeopt.analyze(classifier(), "gizmo")
    report = analysis.report
    assert [op["placement"] for op in report["ops"][:3]] == ["npu", "cpu", "npu"]
    assert (report["blocker"]["rule"], list(report["latency_ms"])) == ("no-hard-swish", ["spi"])
    assert report["once_rewritten"]["maps"]
    for view in (show_analysis(analysis.record), analysis.to_html()):
        assert "on the NPU" in view and "SPI bus" in view and "TPU" not in view


def test_rewrite_lowers_quantizes_and_hands_over_as_it_asks(tmp_path):
    result = edgeopt.rewrite(classifier(), **quick(target="gizmo", link="spi"))
    result.save(tmp_path)
    report, page = result.report, (tmp_path / "report.html").read_text()
    assert report["after"]["maps"] and not result.withheld
    assert [spec["dtype"] for spec in (*report["inputs"], *report["outputs"])] == ["int8", "int8"]
    assert (tmp_path / "tiny.gizmo").read_bytes() == b"flash it"
    for view in (show_rewrite(result.record, tmp_path), page):
        assert "SPI bus" in view and "flash tiny.gizmo" in view and "TPU" not in view


def test_its_int8_input_is_fed_pixels_where_the_preprocessing_is_folded():
    report = edgeopt.rewrite(classifier(), **quick(target="gizmo", preprocess="torch")).report
    assert report["preprocessing"]["folded"] and report["accuracy"]["agreement"] > 90
