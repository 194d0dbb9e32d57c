from dataclasses import replace

import numpy as np
import pytest

from edgeopt.data.load import open_data
from edgeopt.data.preprocess import PRESETS, Preprocess
from edgeopt.data.source import SampleSource
from edgeopt.errors import DataError
from edgeopt.evaluation.fidelity import assess
from edgeopt.evaluation.recording import Recording
from edgeopt.formats.load import load_model
from edgeopt.ir.builder import Builder
from edgeopt.ir.node import Quant
from edgeopt.ir.ops.names import Op
from edgeopt.passes.lower import canonicalize, runnable
from edgeopt.preprocessing.choice import choose_preprocess
from edgeopt.runtime.litert import Runner
from tests.samples import COLOUR, for_classifier

COLOURS = np.array([[40, 50, 30], [100, 80, 45], [170, 130, 70], [120, 150, 140]])
LABELS = np.arange(200) % 4
NOISE = np.random.default_rng(0).integers(-30, 31, (200, 8, 8, 3))
PIXELS = (COLOURS[LABELS][:, None, None] + NOISE).astype(np.uint8)
SCALINGS = [*PRESETS, "0..1,bgr"]


def trained(scaling, statistics=None, rescale=None):
    """A nearest-colour classifier, with a BatchNorm that has seen `statistics` if that is given."""
    preprocess = Preprocess.parse(scaling)
    b = Builder()
    x = b.input(COLOUR)
    if rescale:
        b.layer = "rescaling"
        x, b.layer = b.mul(x, rescale), ""
    if statistics:
        x = b.conv(b.op(Op.DROPOUT, x), np.eye(3).reshape(3, 1, 1, 3))
        seen = Preprocess.parse(statistics).apply(PIXELS).reshape(-1, 3)
        mean, variance = seen.mean(axis=0), seen.var(axis=0)
        x = b.op(Op.BATCH_NORM, x, np.sqrt(variance + 1e-3), mean, mean, variance)
    centres = preprocess.apply(COLOURS)
    sharpness = (preprocess.std[0] / 25) ** 2
    bias = -sharpness * np.square(centres).sum(axis=1) / 2
    return b.graph(b.op(Op.SOFTMAX, b.dense(b.mean(x, (1, 2)), sharpness * centres, bias)))


def chosen(graph, source, option=None):
    return choose_preprocess(option, graph, runnable(graph), for_classifier(source, 4))


@pytest.mark.parametrize("scaling", SCALINGS)
def test_from_batch_norm_without_labels(scaling):
    choice = chosen(trained(scaling, statistics=scaling), PIXELS)
    assert choice.option == scaling and "BatchNorm" in choice.reason


@pytest.mark.parametrize("scaling", SCALINGS)
def test_from_labels_without_batch_norm(scaling):
    choice = chosen(trained(scaling), (PIXELS, LABELS))
    assert choice.option == scaling and f"100% for {scaling}" in choice.reason


def test_from_a_rescaling_layer():
    choice = chosen(trained("0..1", rescale=1 / 255), PIXELS)
    assert choice.option == "0..255" and "layer rescaling" in choice.reason


def test_labels_overrule_a_batch_norm_frozen_since_pretraining():
    assert chosen(trained("0..1", statistics="-1..1"), (PIXELS, LABELS)).option == "0..1"


def test_labels_find_a_model_that_was_rescaled_twice():
    graph = trained("std=65025", rescale=1 / 255)
    assert chosen(graph, (PIXELS, LABELS)).option == "0..1"


def test_it_asks_when_nothing_tells(rng):
    with pytest.raises(DataError, match=r"no labels.*--preprocess"):
        chosen(trained("0..1"), PIXELS)
    with pytest.raises(DataError, match=r"do not settle.*--preprocess"):
        chosen(trained("0..1"), (PIXELS, rng.permutation(LABELS)))


def test_it_asks_when_two_scalings_do_equally_well():
    b = Builder()
    reddest = b.dense(b.mean(b.input(COLOUR), (1, 2)), [[40, -40, 0], [-40, 40, 0]])
    graph = b.graph(b.op(Op.SOFTMAX, reddest))
    data = for_classifier((PIXELS[1::2], LABELS[1::2] // 2))
    with pytest.raises(DataError, match="do not settle"):
        choose_preprocess(None, graph, graph, data)


def test_the_option_is_obeyed_and_steps_alone_leave_the_scaling_to_find():
    graph = trained("-1..1", statistics="-1..1")
    assert chosen(graph, PIXELS, "torch").option == "torch"
    assert chosen(graph, PIXELS, "crop").option == "crop,-1..1"


def test_dark_16_bit_images_need_a_window():
    graph, twelve_bits = trained("0..1", statistics="0..1"), PIXELS.astype(np.uint16) * 16
    with pytest.raises(DataError, match="window="):
        chosen(graph, twelve_bits)
    assert chosen(graph, twelve_bits, "window=0..4080").option == "window=0..4080,0..1"


@pytest.mark.parametrize("scaling", PRESETS)
@pytest.mark.parametrize("resampled", [False, True])
def test_float_arrays_reveal_their_scaling_and_stay_as_they_are(rng, scaling, resampled):
    pixels = PIXELS + resampled * rng.random(PIXELS.shape)
    if resampled:  # then only black and white can tell
        pixels[::2, 0, 0], pixels[::2, 0, 1] = 0, 255
    arrays = PRESETS[scaling].apply(pixels)
    choice = chosen(trained("0..1"), arrays)
    assert choice.option == scaling
    np.testing.assert_array_equal(choice.apply(for_classifier(arrays))[3][0], arrays[3])


def test_bright_images_of_minus_one_to_one_are_not_taken_for_zero_to_one():
    arrays = PRESETS["-1..1"].apply(PIXELS // 2 + 128)
    assert chosen(trained("0..1"), arrays).option == "-1..1"


def test_other_float_arrays_are_not_an_image(rng):
    arrays = rng.normal(size=PIXELS.shape)
    assert chosen(trained("0..1"), arrays).option is None
    with pytest.raises(DataError, match="cannot have made"):
        chosen(trained("0..1"), arrays, "0..1")


@pytest.mark.parametrize(("dtype", "zero"), [(np.uint8, 127), (np.uint8, 0), (np.int8, -1)])
def test_an_8_bit_input_takes_the_pixel(dtype, zero):
    b = Builder()
    graph = b.graph(b.reshape(b.input(COLOUR, dtype=dtype, quant=Quant.of(0.0078, zero)), (1, -1)))
    data = open_data(PIXELS, [COLOUR])
    sample = choose_preprocess(None, graph, graph, data).apply(data)[0]
    (fed,) = Runner(graph, raw=True)(*sample)
    np.testing.assert_array_equal(fed.ravel().astype(int) - np.iinfo(dtype).min, PIXELS[0].ravel())


@pytest.mark.parametrize("as_floats", [False, True])
def test_a_file_that_scales_for_itself_gets_plain_pixels(as_floats):
    b = Builder()
    graph = b.graph(b.reshape(b.input(COLOUR, dtype=np.uint8, quant=Quant.of(1, 0)), (1, -1)))
    data = open_data(PRESETS["torch"].apply(PIXELS) if as_floats else PIXELS, [COLOUR])
    (sample,) = choose_preprocess("torch", graph, graph, data).apply(data)[0]
    np.testing.assert_allclose(sample, PIXELS[0], atol=1e-3)


def reference(shared, name, part):
    graph = canonicalize(load_model(shared / "models" / name))
    folder = shared / "data" / ("cardiac_mri" if "cardiac" in name else "blood_cells") / part
    return (
        graph,
        runnable(graph),
        open_data(folder, [graph.inputs[0].shape], [graph.outputs[0].shape]),
    )


@pytest.mark.parametrize(
    ("name", "scaling"),
    [
        ("blood_mobilenet_v3_small.h5", "0..255"),
        ("blood_mobilenet_v2.h5", "-1..1"),
        ("blood_mobilenet_v3_large.keras", "0..255"),
        ("blood_efficientnet_b0.keras", "0..255"),
        ("cardiac_unet.keras", "0..1"),
    ],
)
def test_the_reference_models_need_no_option(shared, name, scaling):
    canonical, folded, data = reference(shared, name, "train")
    assert choose_preprocess(None, canonical, folded, data).option == scaling
    unlabelled = replace(data, source=SampleSource(data.source.inputs))
    assert choose_preprocess(None, canonical, folded, unlabelled).option == scaling
    assert choose_preprocess(None, folded, folded, data).option == scaling


@pytest.mark.parametrize(
    ("name", "score"), [("blood_mobilenet_v3_small.h5", 96.75), ("cardiac_unet.keras", 88.82)]
)
def test_the_reference_models_get_their_published_scores(shared, name, score):
    canonical, folded, data = reference(shared, name, "test")
    data = choose_preprocess(None, canonical, folded, data).apply(data)
    assert assess(Recording(folded, data)).score == pytest.approx(score, abs=0.07)


@pytest.mark.parametrize(("given", "is_wrong"), [("0..1", True), ("torch", False)])
def test_labels_that_cannot_tell_leave_the_word_to_the_batch_norm(given, is_wrong):
    """The brightest channel is the class, under any scaling."""
    labels = np.arange(200) % 3
    pixels = (40 + 160 * np.eye(3)[labels][:, None, None] + NOISE).astype(np.uint8)
    seen = Preprocess.parse("torch").apply(pixels).reshape(-1, 3)
    mean, variance = seen.mean(axis=0), seen.var(axis=0)
    b = Builder()
    x = b.conv(b.input(COLOUR), np.eye(3).reshape(3, 1, 1, 3))
    x = b.op(Op.BATCH_NORM, x, np.sqrt(variance + 1e-3), mean, mean, variance)
    graph = b.graph(b.op(Op.SOFTMAX, b.dense(b.mean(x, (1, 2)), 15 * np.eye(3), np.zeros(3))))
    choice = choose_preprocess(given, graph, runnable(graph), for_classifier((pixels, labels), 3))
    assert ["trained on torch. It fits" in each for each in choice.conflicts] == [True] * is_wrong
