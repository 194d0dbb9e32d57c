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


def grey(b, pixels):
    x = b.conv(b.input((1, *pixels.shape[1:])), np.ones((1, 1, 1, 1)))
    mean, variance = np.array([[pixels.mean() / 255], [(pixels / 255).var()]])
    return b.op(Op.BATCH_NORM, x, np.sqrt(variance + 1e-3), mean, mean, variance)


def test_a_scaling_that_silences_a_segmenter_does_not_win_on_empty_masks(rng):
    masks = np.zeros((200, 16, 16), int)
    masks[::4, 4:8, 4:8] = 1
    pixels = rng.integers(40, 90, (200, 16, 16, 1)) + masks[..., None] * rng.integers(
        80, 160, (200, 1, 1, 1)
    )
    b = Builder()
    graph = b.graph(b.op(Op.LOGISTIC, b.conv(grey(b, pixels), [[[[25]]]], [-25 * 105 / 255])))
    result = edgeopt.rewrite(graph, (pixels.astype(np.uint8), masks))
    assert (result.report["preprocessing"]["option"], result.verdict) == ("0..1", "passed")


def test_a_scaling_that_silences_a_screening_model_does_not_win_on_accuracy(rng):
    labels = (np.arange(300) < 30).astype(int)
    levels = np.where(labels, 170, 95) + rng.normal(0, 24, 300)
    pixels = (levels[:, None, None, None] + rng.integers(-30, 31, (300, 8, 8, 1))).clip(0, 255)
    b = Builder()
    mean = b.mean(grey(b, pixels), (1, 2))
    graph = b.graph(b.op(Op.LOGISTIC, b.dense(mean, [[40]], [-40 * 110 / 255])))
    result = edgeopt.rewrite(graph, (pixels.astype(np.uint8), labels), quantize="tuned", max_drop=5)
    assert result.report["preprocessing"]["option"] == "0..1" and not result.withheld


@pytest.mark.parametrize("order", [[1, 0, 2, 3], [0, 2, 1, 3], [0, 1, 3, 2], [3, 1, 2, 0]])
def test_classes_in_another_order_do_not_make_a_wrong_scaling_win(order):
    result = edgeopt.rewrite(classifier("-1..1", "-1..1"), (PIXELS, np.array(order)[LABELS]))
    assert accuracy(result) == 100 and "another order" in result.report["accuracy"]["warnings"][0]


def test_the_nearest_usual_scaling_is_not_baked_in_for_one_that_is_none():
    scaled = SCALINGS["halves and quarters"]
    for graph in (classifier(scaled), classifier("mean=80,std=127.5", "mean=80,std=127.5")):
        try:
            result = edgeopt.rewrite(graph, (PIXELS, LABELS))
        except edgeopt.DataError as error:
            assert "--preprocess" in str(error)
        else:
            assert accuracy(result) == 100


def test_labels_are_heard_though_only_the_evaluation_data_has_them():
    assert accuracy(edgeopt.rewrite(tuned_on_blue_first(), PIXELS, eval_data=draw(200, 3))) == 100


def redness(rescale=None):
    b = Builder()
    x = b.input((1, 8, 8, 3))
    return b.graph(b.dense(b.mean(b.mul(x, rescale) if rescale else x, (1, 2)), [[255, 0, 0]]))


def test_a_regressors_targets_are_labels_too():
    blue = PIXELS[..., 2].mean(axis=(1, 2)) + 0.01
    result = edgeopt.rewrite(redness(rescale=1 / 255), (PIXELS, blue))
    assert np.abs(outputs(result.tflite, PIXELS)[:, 0] - blue).mean() < 1
    with pytest.raises(edgeopt.DataError, match=r"trained on 0\.\.1"):
        edgeopt.rewrite(redness(), (PIXELS.astype(np.float32), PIXELS[..., 0].mean(axis=(1, 2))))
    result = edgeopt.rewrite(redness(), (PIXELS, blue + 1000), preprocess="0..1")
    assert result.verdict == "unverified" and "no nearer" in result.report["reason"]


def test_scaled_arrays_for_a_model_that_rescales_itself_stop_the_run():
    with pytest.raises(edgeopt.DataError, match="rescales its input itself"):
        edgeopt.rewrite(redness(rescale=1 / 255), PIXELS / 255)
