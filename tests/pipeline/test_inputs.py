"""The written file must be right on the camera's bytes, or not be handed over."""

import numpy as np
import pytest

import edgeopt
from edgeopt.ir.builder import Builder
from edgeopt.ir.ops.names import Op
from tests.pipeline.colours import accuracy, classifier, draw, logits, outputs

PIXELS, LABELS = draw(300)
SCALINGS = {
    "halves and quarters": lambda x: (x / 255 - 0.5) / 0.25,
    "its own statistics": lambda x: (x / 255 - [0.49, 0.48, 0.45]) / [0.25, 0.24, 0.26],
}


def notes(result):
    return " ".join(result.report["notes"])


def each_by_its_range(x):
    low, high = (f(x, axis=(1, 2, 3), keepdims=True) for f in (np.min, np.max))
    return (x - low) / (high - low)


@pytest.mark.parametrize("scaled", SCALINGS.values(), ids=SCALINGS)
def test_a_scaling_that_is_no_preset_is_recovered_from_whole_pixels(scaled):
    pixels = PIXELS.copy()
    pixels[:, 0, 0], pixels[:, 0, 1] = 0, 255
    result = edgeopt.rewrite(classifier(scaled), (scaled(pixels), LABELS))
    found = edgeopt.Preprocess.parse(result.report["preprocessing"]["option"])
    np.testing.assert_allclose(found.apply(PIXELS), scaled(PIXELS), atol=1e-3)
    assert (result.verdict, accuracy(result)) == ("passed", 100)
    assert ("assumed to be red first" in notes(result)) != found.per_channel


@pytest.mark.parametrize("scaled", [*SCALINGS.values(), each_by_its_range])
def test_arrays_that_prove_no_scaling_get_no_claim_but_the_formula(scaled):
    result = edgeopt.rewrite(classifier(scaled), (scaled(PIXELS), LABELS), quantize="tuned")
    told, (port,) = result.report["preprocessing"], result.report["inputs"]
    assert told["option"] is None
    assert f"divide by {port['scale']:.7g}, add {port['zero_point']}" in told["host_steps"][0]


def test_unproven_arrays_in_a_usual_range_still_take_the_cameras_bytes(rng):
    resampled = (PIXELS + rng.random(PIXELS.shape)) / 127.5 - 1
    result = edgeopt.rewrite(classifier("-1..1"), resampled)
    assert (result.report["preprocessing"]["option"], accuracy(result)) == (None, 100)


@pytest.mark.parametrize("resampled", [False, True])
@pytest.mark.parametrize("evidence", ["statistics", "labels"])
def test_unscaled_float_arrays_stop_the_run(rng, evidence, resampled):
    arrays = (PIXELS + resampled * rng.random(PIXELS.shape)).astype(np.float32)
    graph = classifier("-1..1", "-1..1" if evidence == "statistics" else None)
    with pytest.raises(edgeopt.DataError, match=r"under 0\.\.255.*trained on -1\.\.1"):
        edgeopt.rewrite(graph, (arrays, LABELS) if evidence == "labels" else arrays)


def tuned_on_blue_first():
    return classifier("0..1,bgr", "0..1", rescale=1 / 255, frozen=True)


def test_labels_overrule_a_rescaling_layer_and_a_batch_norm_on_the_order_of_channels():
    result = edgeopt.rewrite(tuned_on_blue_first(), (PIXELS, LABELS))
    assert (result.report["preprocessing"]["option"], accuracy(result)) == ("0..255,bgr", 100)
    assert "assumed" not in notes(result)


def test_an_order_that_nothing_shows_is_said_to_be_assumed():
    told = notes(edgeopt.rewrite(tuned_on_blue_first(), PIXELS, quantize="minmax"))
    assert "red first was assumed" in told and "--preprocess=0..255,bgr" in told
    assert "assumed" not in notes(edgeopt.rewrite(classifier("0..1", "0..1"), PIXELS))


def test_a_frozen_batch_norm_alone_proves_nothing():
    with pytest.raises(edgeopt.DataError, match="was frozen"):
        edgeopt.rewrite(classifier("0..1", "-1..1", frozen=True), PIXELS)


def test_a_keras_file_says_which_batch_norms_were_frozen():
    import keras

    def is_frozen(trainable):
        layer = keras.layers.BatchNormalization(trainable=trainable)
        graph = edgeopt.load(keras.Sequential([keras.Input((8, 8, 3)), layer])).graph
        return graph.nodes[0].attrs["frozen"]

    assert (is_frozen(True), is_frozen(False)) == (False, True)


def test_signs_that_conflict_stop_the_run_unless_labels_decide():
    graph = classifier("std=65025", "std=65025", rescale=1 / 255)
    with pytest.raises(edgeopt.DataError, match=r"built for 0\.\.255.*fits 0\.\.1"):
        edgeopt.rewrite(graph, PIXELS)
    assert accuracy(edgeopt.rewrite(graph, (PIXELS, LABELS))) == 100


@pytest.mark.parametrize("evidence", ["statistics", "labels"])
def test_an_option_that_the_evidence_contradicts_is_obeyed_but_not_verified(evidence):
    graph = classifier("torch", "torch" if evidence == "statistics" else None)
    data = (PIXELS, LABELS) if evidence == "labels" else PIXELS
    result = edgeopt.rewrite(graph, data, preprocess="-1..1")
    assert (result.verdict, result.report["preprocessing"]["option"]) == ("unverified", "-1..1")
    assert "seems to have been trained on torch" in result.report["reason"]
    assert edgeopt.rewrite(graph, data, preprocess="torch").verdict == "passed"


def two_inputs(first, second, with_norms):
    b = Builder()
    sides = [
        logits(b, b.input((1, 8, 8, 3), name), scaling, scaling if with_norms else None)
        for name, scaling in (("visible", first), ("infrared", second))
    ]
    return b.graph(b.op(Op.SOFTMAX, b.mul(b.add(*sides), 0.5)))


@pytest.mark.parametrize(
    ("first", "evidence"),
    [("-1..1", "statistics"), ("torch", "labels"), ("torch", "option"), ("-1..1", "report")],
)
def test_each_input_has_its_own_scaling(first, evidence):
    graph, told = (
        two_inputs(first, "0..1", evidence == "statistics"),
        f"visible={first} infrared=0..1",
    )
    data = {"visible": PIXELS, "infrared": PIXELS} | ({"y": LABELS} if evidence == "labels" else {})
    option = {"option": [first, "infrared=0..1"], "report": told}.get(evidence)
    result = edgeopt.rewrite(graph, data, preprocess=option)
    assert (result.verdict, result.report["preprocessing"]["option"]) == ("passed", told)
    pixels, labels = draw(100, seed=5)
    assert (outputs(result.tflite, pixels, pixels).argmax(axis=1) == labels).all()
    again = edgeopt.evaluate(result, data, graph, preprocess=told).report
    assert again["accuracy"]["agreement"] == 100


def test_an_option_for_an_input_that_is_not_there_names_those_that_are():
    with pytest.raises(edgeopt.DataError, match=r"'depth='.*visible, infrared"):
        edgeopt.rewrite(
            two_inputs("0..1", "0..1", False), (PIXELS, PIXELS), preprocess="depth=0..1"
        )


def test_the_check_feeds_bytes_and_so_catches_a_file_with_the_wrong_input_scale(monkeypatch):
    wrong = edgeopt.ir.node.Quant.of(1 / 127.5, 128)
    monkeypatch.setattr("edgeopt.preprocessing.folding.pixel_scale", lambda _: wrong)
    result = edgeopt.rewrite(classifier("0..1"), PIXELS, preprocess="0..1", quantize="minmax")
    assert accuracy(result) < 80 and result.verdict == "missed"
