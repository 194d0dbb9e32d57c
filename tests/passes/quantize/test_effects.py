import subprocess
import sys

import numpy as np
import pytest

import edgeopt
from edgeopt.data.balance import draw
from edgeopt.data.load import open_data
from edgeopt.evaluation.tasks import find_task
from edgeopt.evaluation.tasks.base import Task
from edgeopt.formats.tflite.writer import write_tflite
from edgeopt.ir.builder import Builder
from edgeopt.ir.node import Node, Value
from edgeopt.ir.ops.names import Op
from edgeopt.passes.quantize.effects import Effects
from edgeopt.passes.quantize.gradients import Probe, measure_effects
from edgeopt.passes.quantize.plan import bounds_of
from edgeopt.passes.quantize.statistics import collect
from edgeopt.passes.quantize.tuned import Recipe
from edgeopt.runtime.litert import Runner
from edgeopt.training.cells import Channels, Level
from tests import squares
from tests.passes.quantize.models import calibrator, data_for, noise, w

LEVELS = np.linspace(-10, 100, 1101)
BY_EFFECT = Recipe(1.5, equalized=True, weighed=True)


def of_one_channel(weights):
    return Effects.measured(weights.sum()[None], np.ones(1), LEVELS[None], weights[None])


def measured(graph, data, task=None):
    task = task or find_task(graph, Runner(graph), data)
    return measure_effects(Probe.of_task(graph, task, data), collect(graph, data), list(data))


def test_values_without_effect_are_clipped_but_not_past_the_least_range():
    effects = of_one_channel((np.abs(LEVELS) <= 8) * 1.0)
    assert effects.best_range((-1, 1)) == pytest.approx((-8, 8), rel=0.08)
    assert effects.best_range((-1, 30))[1] == 30
    assert effects.best_range((-1, 1), powers_of_two=True) == (-8, 8)


def test_a_rare_large_value_that_has_an_effect_is_kept():
    effects = of_one_channel((np.abs(LEVELS) <= 8) + 0.01 * (np.abs(LEVELS - 90) < 0.05))
    assert effects.best_range((-1, 1))[1] > 85 and effects.ends[0, 1] > 85


def test_only_the_cells_with_an_object_have_an_effect():
    b = Builder()
    hidden = b.conv(b.input((1, 2, 2, 1)), np.ones((1, 1, 1, 1)))
    graph = b.graph(logits := b.conv(hidden, np.ones((1, 1, 1, 1))))
    levels = [Level((logits.name,), (Channels(np.array([0]), "sigmoid", True),))]
    samples = [(np.float32([-40, -30, -20, 1]).reshape(2, 2, 1),)]
    probe = Probe.of_cells(graph, levels, 1)
    found = measure_effects(probe, collect(graph, samples), samples)[hidden.name]
    assert found.levels[0, found.clipping.argmax()] == pytest.approx(1)
    assert found.rounding.sum() == pytest.approx(0.731 * 0.269, rel=0.01)  # the sigmoid's slope


def test_a_regressors_small_unit_weighs_as_much_as_its_large_one():
    b = Builder()
    hidden = b.dense(b.input((1, 2)), np.eye(2))
    graph = b.graph(b.dense(hidden, np.diag([1000, 0.01])))
    first, second = measured(graph, data_for(graph), Task())[hidden.name].rounding
    assert first == pytest.approx(0.5, rel=0.4) and second == pytest.approx(0.5, rel=0.4)


@pytest.mark.parametrize("squash", [Op.SOFTMAX, Op.LOGISTIC])
def test_a_sure_answer_still_has_an_effect(squash):
    b = Builder()
    hidden = b.dense(b.input((1, 3)), np.eye(3))
    graph = b.graph(b.op(squash, b.dense(hidden, np.eye(3))))
    data = data_for(graph, arrays=np.tile(60 * np.eye(3) - 30, (8, 1)))
    assert measured(graph, data)[hidden.name].rounding.min() > 0.1


def test_a_few_pixels_of_a_rare_finding_keep_their_range_and_bright_clutter_does_not(rng):
    b = Builder()
    x, relu = b.input((1, 32, 32, 2)), {"fused_activation_function": "RELU"}
    features = b.conv(x, np.eye(2)[:, None, None], **relu)
    logits = np.array([[0, 0], [1, 0]])[:, None, None]
    graph = b.graph(b.op(Op.SOFTMAX, b.conv(features, logits, [0, -15])))
    arrays = rng.uniform(0, 1, (40, 32, 32, 2))
    arrays[5, 3:5, 3:5, 0] = 20  # the finding
    arrays[7, 9, 9, 1] = 500  # which nothing reads
    effects = measured(graph, data_for(graph, arrays=arrays))[features.name]
    assert 19.5 < effects.best_range((0, 0.5))[1] < 125


@pytest.mark.parametrize("with_a_lesion", [4, 20])
def test_a_tiny_lesion_keeps_its_range_in_a_large_map(rng, with_a_lesion):
    b = Builder()
    x, relu = b.input((1, 256, 256, 1)), {"fused_activation_function": "RELU"}
    features = b.conv(x, np.ones((16, 1, 1, 1)), **relu)
    logits = b.conv(features, np.array([[12] * 16, [2.5] * 16])[:, None, None], [-24, -29])
    graph = b.graph(b.op(Op.LOGISTIC, logits))
    arrays = rng.uniform(0, 0.25, (40, 256, 256, 1))
    arrays[:with_a_lesion, 70:72, 90:92] = 0.9
    effects = measured(graph, data_for(graph, arrays=arrays))[features.name]
    assert effects.best_range((0, 0.1))[1] > 0.8  # it is found from 0.73


def with_a_faint_difference(b, x):
    """Two channels that are nearly alike, and a head that reads what parts them."""
    hidden = b.conv(x, np.array([[1, 0], [1, 0.04], [0, 0], [0, 0]])[:, None, None])
    return hidden, lambda y: b.conv(y, np.array([[[[-750, 750, 0, 0]]]]), [-15])


def steps_of(graph, data, **options):
    report = edgeopt.rewrite(graph, data, quantize="tuned", samples=32, **options).report
    return {each["step"]: each["kept"] for each in report["quantization"]["steps"]}


def test_the_background_does_not_make_a_small_lesions_error_slight(rng):
    b = Builder()
    hidden, head = with_a_faint_difference(b, b.input((1, 64, 64, 2)))
    arrays = np.zeros((100, 64, 64, 2), np.float32)
    arrays[..., 0] = rng.random((100, 64, 64))
    arrays[:, 9:12, 9:12, 1] = rng.uniform(0.3, 0.8, (100, 3, 3))
    graph = b.graph(b.op(Op.LOGISTIC, head(hidden)))
    assert steps_of(graph, arrays, task="masks")["ranges, factors and copies by effect"]


def test_a_crop_that_counts_the_channels_gets_no_copies(rng):
    b = Builder()
    hidden, head = with_a_faint_difference(b, b.input((1, 16, 16, 2)))
    bounds = map(b.ints, ([0, 2, 2, 0], [1, 14, 14, 4], [1] * 4))
    graph = b.graph(head(b.op(Op.STRIDED_SLICE, hidden, *bounds)))
    steps = steps_of(graph, rng.random((80, 16, 16, 2), np.float32), task="other")
    assert "ranges, factors and copies by effect" in steps


def test_without_any_gradient_the_cheap_steps_stand(rng):
    b = Builder()
    x = b.input((1, 8, 8, 2))
    b.nodes.append(Node("SIN", (x,), (y := Value("y", x.shape),), {}, "first"))
    hidden, head = with_a_faint_difference(b, y)
    steps = steps_of(b.graph(head(hidden)), rng.random((80, 8, 8, 2), np.float32), task="other")
    assert "equalization" in steps and not any("effect" in each for each in steps)


def test_a_channel_that_was_quiet_has_room_for_more_than_it_showed(rng):
    b = Builder()
    hidden = b.dense(b.input((1, 64)), np.eye(64), fused_activation_function="RELU")
    graph = b.graph(b.dense(hidden, w(8, 64)))
    arrays = rng.exponential(size=(1064, 64)) ** 2 * rng.uniform(0.2, 1, 64)
    data = data_for(graph, arrays=arrays[:64])
    config = calibrator(graph, "cpu", data).config(BY_EFFECT)
    top = bounds_of(config.plan.quants(config.graph)[hidden.name])[1]
    assert top > 1.1 * config.seen[hidden.name].range()[1]


def test_an_op_without_a_gradient_only_ends_the_backward_pass():
    b = Builder()
    hidden = b.conv(b.input((1, 6, 6, 3)), w(8, 3, 3, 3), fused_activation_function="RELU")
    logits = b.conv(hidden, w(4, 1, 1, 8))
    graph = b.graph(b.op(Op.ARG_MAX, logits, b.ints(3), dtype=np.int32))
    assert measured(graph, data_for(graph))[hidden.name].rounding.min() > 0


def test_on_scales_for_whole_layers_effects_balance_weights_and_tensors():
    b = Builder()
    gain, relu = np.geomspace(1, 300, 16), {"fused_activation_function": "RELU"}
    x = b.conv(b.input((1, 8, 8, 3)), w(16, 3, 3, 3), **relu)
    x = b.depthwise(x, 4 * w(1, 3, 3, 16) * gain, **relu)
    graph = b.graph(b.conv(x, w(4, 1, 1, 16) / gain))
    steps, unseen = calibrator(graph, "dpu"), data_for(graph, seed=1)
    plain, weighed = (
        noise(graph, steps.config(r).quantized(), unseen) for r in (Recipe(), BY_EFFECT)
    )
    assert weighed < 0.005 < plain / 20


def test_an_easy_model_is_tuned_without_tensorflow(tmp_path):
    (model := tmp_path / "model.tflite").write_bytes(write_tflite(squares.yolo()))
    program = (
        "import sys, edgeopt; from tests import squares;"
        "edgeopt.rewrite(sys.argv[1], squares.draw(40), quantize='tuned', samples=8);"
        "sys.exit('tensorflow' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program, model]).returncode == 0


@pytest.mark.parametrize(("max_drop", "is_tried"), [(1, False), (0, True)])
def test_the_backward_pass_is_taken_only_where_the_loss_calls_for_it(max_drop, is_tried):
    options = {"quantize": "tuned", "samples": 8, "max_drop": max_drop}
    report = edgeopt.rewrite(write_tflite(squares.yolo()), squares.draw(40), **options).report
    assert any("by effect" in each["step"] for each in report["quantization"]["steps"]) == is_tried
    assert report["accuracy"]["candidate"]["score"] > 99


@pytest.mark.parametrize("seed", range(3))
def test_a_small_draw_of_boxes_holds_every_class(seed):
    images = [np.zeros((8, 8, 3), np.uint8)] * 60
    classes = [[0, *([n, n + 1] if n % 2 and n < 20 else [])] for n in range(60)]
    boxes = [[(1, 1, 5, 5, kind) for kind in each] for each in classes]
    data = open_data((images, boxes), [(1, 8, 8, 3)])
    drawn, mix = draw(data, 12, 0.5, np.random.default_rng(seed))
    assert len({*drawn.indices}) == 12 and all(mix.after)
