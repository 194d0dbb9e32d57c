"""A segmenter's check ends early only where more samples could hardly change the verdict."""

from dataclasses import replace

import numpy as np
import pytest

import edgeopt
from edgeopt.budget import Budget
from edgeopt.evaluation.fidelity import Fidelity
from edgeopt.evaluation.stopping import settled
from edgeopt.ir.builder import Builder

SIDE = 128  # the early look is then 144 samples
LEVELS = np.array([20, 120, 230], np.uint8)


def segmenter():
    b = Builder()
    weights, bias = np.reshape([0, 40, 80], (3, 1, 1, 1)), [0, -11, -38.5]
    return b.graph(b.conv(b.input((1, SIDE, SIDE, 1)), weights, bias))


def slices(rng, count=800, with_a_lesion=1.0):
    masks = np.zeros((count, SIDE, SIDE), np.uint8)
    for mask in masks:
        top, left = rng.integers(SIDE - 40, size=2)
        mask[top : top + 40, left : left + 40] = 1
        mask[top : top + 9, left : left + 9] = 2 if rng.random() < with_a_lesion else 1
    return LEVELS[masks][..., None], masks


def checked(data, **keywords):
    keywords = {"preprocess": "0..1", "quantize": "minmax", "samples": 40, **keywords}
    result = edgeopt.rewrite(segmenter(), data, task="masks", **keywords)
    return result.verdict, result.report["accuracy"]["samples"]


@pytest.mark.parametrize("labelled", [True, False])
def test_a_clear_pass_ends_the_check(rng, labelled):
    data = slices(rng)
    assert checked(data if labelled else data[0]) == ("passed", 144)


def test_a_rare_class_gets_all_the_samples(rng):
    assert checked(slices(rng, with_a_lesion=0.03)) == ("passed", 500)


@pytest.mark.parametrize(("labelled", "side"), [(True, 9), (False, 2)])
def test_false_pixels_do_not_stand_in_for_a_rare_class(rng, labelled, side):
    pixels, masks = slices(rng, with_a_lesion=0.03)
    pixels[::2, -side:, -side:] = LEVELS[2]
    assert checked((pixels, masks) if labelled else pixels)[1] == 500


def test_data_that_was_given_to_judge_by_is_all_used(rng):
    assert checked(slices(rng, 50), eval_data=slices(rng, 520)) == ("passed", 520)


def look(drop, half_width, verdict="inconclusive", estimate=0.0):
    found = Fidelity("masks", "Dice", 64, 1.0, verdict, "", drop=drop, estimate=estimate)
    return replace(found, interval=(drop - half_width, drop + half_width))


@pytest.mark.parametrize(
    ("found", "verdict"),
    [
        (look(0.2, 0.5), "passed"),
        (look(0.2, 0.6), None),  # within the budget at 95%, which a second look would abuse
        (look(0.2, 0.1, estimate=1.2), None),
        (look(0.2, 0.1, "unverified"), None),
        (look(2.0, 0.9, "missed"), None),
        (look(2.0, 0.5, "missed"), "missed"),
        (look(0.2, 0.1).doubted(["They are all alike."]), None),
    ],
)
def test_it_takes_three_standard_errors(found, verdict):
    final = settled(found, Budget())
    assert (final and final.verdict) == verdict
