"""Every field that 0.1.0 wrote is still written, where it was."""

import hashlib
import json
import shlex
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import edgeopt
from edgeopt.cli.main import edgeopt as command
from edgeopt.demo import shapes
from edgeopt.ir.ops.names import Op
from tests.small_models import classifier, images, quick, saved

HEADING = "schema edgeopt kind"
PREDICTION = """schema model target quantization float_tensors compiled rejected maps mapped_ops
    subgraphs blocker rejections culprits risks ops cost memory latency_ms latency_basis
    with_multiple_subgraphs compiler_flags max_fps notes"""
TENSOR = "name shape dtype scale zero_point"
FAILURE = "kind cause next_step search_may_cure"

# By the report's kind, and the way to them from there.
FIELDS = {
    "rewrite": f"""{HEADING} model stem source target seed form verdict reason before after passes
        recovery optimization preprocessing calibration quantization accuracy held_out sensitivity
        inputs outputs tflite_bytes gzip_bytes files set_aside compilation notes""",
    "rewrite.source": "path bytes",
    "rewrite.before": PREDICTION,
    "rewrite.after": PREDICTION,
    "rewrite.passes": "name lossy layers",
    "rewrite.recovery": """passes rounds steps seconds held_out_samples held_out_drop parameters
        sparsity notes""",
    "rewrite.recovery.passes": "name options changed layers",
    "rewrite.recovery.rounds": "steps seconds drop agreement output_error kept",
    "rewrite.optimization": "attempts sites latency_ms fits seconds passes notes",
    "rewrite.optimization.attempts": "change kept reason gain drop steps seconds",
    "rewrite.preprocessing": "option reason folded host_steps",
    "rewrite.calibration": "samples synthetic mix",
    "rewrite.calibration.mix": "basis balance classes before after",
    "rewrite.quantization": "method rungs steps",
    "rewrite.quantization.rungs": "name seconds output_error drop",
    "rewrite.quantization.steps": "step output_error kept",
    "rewrite.accuracy": """task metric samples labelled max_drop verdict reason original candidate
        drop interval estimated agreement worst_class outputs output_error warnings""",
    "rewrite.accuracy.worst_class": "name original candidate drop",
    "rewrite.accuracy.outputs": "name snr_db floor_db max_error",
    "rewrite.sensitivity": "layer noise share",
    "rewrite.inputs": TENSOR,
    "rewrite.outputs": TENSOR,
    "rewrite.files": "role name bytes sha256",
    "rewrite.compilation": "command predicted actual",
    "analysis": f"{HEADING} {PREDICTION} source maps_and_fits once_rewritten",
    "analysis.once_rewritten": PREDICTION,
    "analysis.blocker": "index op layer tensor rule reason fix advice evidence certain stranded",
    "analysis.ops": """index op layer shape inputs placement certain reason fix parameters
        multiply_adds peak_activation_bytes payload_bytes on_chip_bytes padding_bytes cached
        latency_ms""",
    "analysis.cost": "parameters multiply_adds peak_activation_bytes",
    "analysis.memory": """payload_bytes on_chip_bytes streamed_bytes needed_bytes padding_bytes
        capacity_bytes fit segments source""",
    "analysis.latency_ms": "usb2 usb3 pcie",
    "analysis.latency_ms.usb3": "low estimate high compute streaming input output cpu",
    "analysis.with_multiple_subgraphs": "subgraphs mapped_ops latency_ms",
    "analyses": f"{HEADING} together maps_and_fits models",
    "analyses.models": f"{HEADING} {PREDICTION} source maps_and_fits once_rewritten",
    "evaluation": f"{HEADING} model against samples preprocessing scores accuracy notes",
    "evaluation.preprocessing": "option reason",
    "evaluation.scores": """task metric samples warnings score interval accuracy mcc precision
        recall specificity f1 iou mean_absolute_error confusion worst_class classes""",
    "evaluation.scores.classes": "name support precision recall specificity f1 iou mcc area_error",
    "compilation": f"{HEADING} command predicted actual notes",
    "compilation.predicted": """model tpu_ops cpu_ops subgraphs on_chip_bytes streamed_bytes cause
        risks""",
    "compilation.actual": """ok command version output models failure retried_after dropped_ops
        cut_tensors""",
    "compilation.actual.failure": FAILURE,
    "compilation.actual.retried_after": FAILURE,
    "compilation.actual.models": """input output tpu_ops cpu_ops subgraphs on_chip_bytes
        streamed_bytes remaining_bytes statuses""",
    "compilation.actual.models.statuses": "op count status",
    "model": f"{HEADING} model source inputs outputs files notes",
    "passes": f"{HEADING} passes",
    "passes.passes": "name lossy usage options targets doc",
}


@pytest.fixture
def reports(tmp_path, stand_in_compiler, short_recovery, monkeypatch):
    """Between them, they fill every part of the schema."""
    monkeypatch.chdir(tmp_path)
    labelled = shapes.draw(64, seed=5)
    rewritten = edgeopt.rewrite(shapes.MODEL, labelled, max_drop=100, quantize="tuned")
    rewritten.save("out", compiler=False)
    lossy = edgeopt.rewrite(
        classifier(), **quick(passes="hard-swish-to-relu6", optimize="latency", time_budget=5)
    )
    curved = classifier(activation=Op.ELU)
    found = [
        rewritten.report,
        lossy.report,
        edgeopt.analyze(classifier()).report,
        edgeopt.analyze([curved, curved]).report,
        edgeopt.evaluate(rewritten, labelled, against=shapes.MODEL).report,
        edgeopt.convert(curved, "curved.tflite").report,
    ]
    compiling = f"compile out/shapes_int8.tflite --compiler {stand_in_compiler}"
    for line, outcome in ((compiling, "large"), (compiling, "hopeless"), ("passes", "")):
        monkeypatch.setenv("STAND_IN_OUTCOME", outcome)
        found.append(json.loads(CliRunner().invoke(command, f"{line} --json").stdout))
    return found


def test_the_report_says_enough_to_repeat_the_run(tmp_path, monkeypatch, no_compiler):
    monkeypatch.chdir(tmp_path)
    model = saved(classifier("it's"), tmp_path)
    np.save("my data.npy", images())
    keywords = quick(data="my data.npy", preprocess="-1..1", skip_passes=["align-flatten"], seed=3)
    first = edgeopt.rewrite(model, **keywords)
    assert first.report["source"]["sha256"] == hashlib.sha256(model.read_bytes()).hexdigest()
    assert first.report["data"] == {"path": "my data.npy", "eval_path": None}
    typed = [*shlex.split(first.report["command"]), "-o", "out", "--json"]
    again = json.loads(CliRunner().invoke(command, typed[1:]).stdout)
    assert shlex.split(again["command"]) == typed
    assert Path("out", again["files"][0]["name"]).read_bytes() == first.tflite
    assert edgeopt.rewrite(model, **quick()).report["command"] is None


def records_at(values, names):
    for value in values:
        if isinstance(value, list):
            yield from records_at(value, names)
        elif value and names:
            yield from records_at([value[names[0]]], names[1:])
        elif value:
            yield value


def test_every_field_of_schema_1_is_written(reports):
    for way, fields in FIELDS.items():
        kind, *names = way.split(".")
        records = list(records_at([each for each in reports if each["kind"] == kind], names))
        assert records, way
        for record in records:
            assert set(fields.split()) <= record.keys(), way
            assert all(isinstance(note, str) for note in record.get("notes", ())), way
