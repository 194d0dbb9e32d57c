"""The labels choose the resizing filter, where it matters."""

import numpy as np
import pytest

import edgeopt
from tests.pipeline import colours


def dotted(count):
    """The class is the colour of the dots that TensorFlow's filter hits. Pillow's sees the rest."""
    rng, (dots, labels) = np.random.default_rng(0), colours.draw(count)
    ground = colours.COLOURS[np.where(rng.random(count) < 0.6, labels, labels[::-1])]
    frames = np.empty((count, 8, 4, 8, 4, 3), np.uint8)
    frames[:] = ground[:, None, None, None, None]
    frames[:, :, 1:3, :, 1:3] = dots[:, :, None, :, None]
    frames[:, :, 2, :, 2] = frames[:, :, 0, :, 0]  # which the nearest filter hits
    return frames.reshape(count, 32, 32, 3), labels


@pytest.mark.parametrize("asked", [None, "0..1"])
def test_the_labels_choose_the_filter_and_the_file_is_judged_with_it(asked):
    result = edgeopt.rewrite(colours.classifier(), dotted(300), preprocess=asked, quantize="minmax")
    assert result.report["preprocessing"]["option"] == "resize=tensorflow,0..1"
    assert result.report["accuracy"]["candidate"]["score"] > 85


def test_a_filter_that_is_named_is_obeyed():
    found = edgeopt.evaluate(colours.classifier(), dotted(100), preprocess="0..1,resize=bilinear")
    assert found.report["preprocessing"]["option"] == "0..1"


def test_where_it_makes_no_difference_the_usual_one_stays():
    x, y = colours.draw(200)
    found = edgeopt.evaluate(colours.classifier(), (np.tile(x, (1, 3, 3, 1)), y))
    assert found.report["preprocessing"]["option"] == "0..1"
