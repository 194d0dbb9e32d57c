import json
from dataclasses import asdict

import numpy as np
import pytest

from edgeopt.budget import Budget
from edgeopt.data.load import open_data
from edgeopt.errors import ModelError
from edgeopt.evaluation.fidelity import assess, compare, output_error
from edgeopt.evaluation.intervals import Ratios, agresti_min, bootstrap, wilson
from edgeopt.evaluation.recording import Recording
from edgeopt.evaluation.tasks import class_amounts
from edgeopt.evaluation.verdict import judge_drop
from edgeopt.ir.builder import Builder
from edgeopt.ir.ops.names import Op


def model(shape, last=Op.SOFTMAX):
    """Its input is its logits, so a test can say what each model answers."""
    b = Builder()
    x = b.mul(b.input((1, *shape)), 1.0)
    return b.graph(b.op(last, x) if last else x)


def dataset(graph, x, y=None, **options):
    x = np.asarray(x, np.float32)
    shapes = [[value.shape for value in values] for values in (graph.inputs, graph.outputs)]
    return open_data(x if y is None else (x, y), *shapes, **options)


def logits(answers, classes):
    """No two alike, since duplicates could pass no model."""
    exact = np.eye(classes)[answers] * 8 - 4
    return exact + np.random.default_rng(0).uniform(-0.2, 0.2, exact.shape)


def compared(graph, before, after, y=None, metric=None, **options):
    reference = Recording(graph, dataset(graph, before, y), metric)
    result = compare(reference, graph, dataset(graph, after, y), **options)
    json.dumps(asdict(result), allow_nan=False)
    return result


@pytest.mark.parametrize("last", [Op.SOFTMAX, Op.LOGISTIC, None])
def test_classification_metrics(last):
    confusion = np.array([[5, 1, 0], [2, 6, 2], [0, 0, 4]])
    true, predicted = np.divmod(np.arange(9).repeat(confusion.ravel()), 3)
    graph = model((3,), last)
    scores = assess(Recording(graph, dataset(graph, logits(predicted, 3), true, classes=[*"abc"])))
    assert (scores.task, scores.score, scores.confusion) == ("classes", 75, confusion.tolist())
    b = scores.classes[1]
    assert (b.precision, b.recall, b.specificity) == pytest.approx((600 / 7, 60, 90))
    assert (b.f1, b.mcc) == pytest.approx((1200 / 17, np.corrcoef(true == 1, predicted == 1)[0, 1]))
    assert scores.mcc == pytest.approx((15 * 20 - 136) / np.sqrt((400 - 134) * (400 - 152)))
    assert (scores.recall, scores.worst_class) == (pytest.approx((500 / 6 + 160) / 3), "b")


@pytest.mark.parametrize("last", [Op.LOGISTIC, None])
def test_a_single_unit_is_two_classes(last):
    graph = model((1,), last)
    scores = assess(Recording(graph, dataset(graph, [[-2], [0.2], [3], [-0.2]], [0, 1, 1, 1])))
    assert scores.confusion == [[1, 0], [1, 2]]


def test_several_labels_a_sample():
    graph = model((2,), Op.LOGISTIC)
    x, y = [[3, 3], [3, -3], [-3, -3], [-3, 3]], [[1, 1], [1, 1], [0, 0], [0, 1]]
    scores = assess(Recording(graph, dataset(graph, x, y)))
    assert (scores.task, [c.f1 for c in scores.classes]) == ("multilabel", [100, 80])
    assert (scores.score, scores.accuracy) == (90, 87.5)


@pytest.mark.parametrize("side", [8, 40])
def test_mask_metrics_leave_out_background_and_ignored_pixels(side):
    true = np.zeros((2, 8, 8), int)
    true[:, :2], true[0, 4], true[1, 7] = 1, 2, 255
    predicted = np.zeros((2, 8, 8), int)
    predicted[0, :3], predicted[1, :2], predicted[0, 4, :4], predicted[1, 7] = 1, 1, 2, 2
    true, predicted = (m.repeat(side // 8, 1).repeat(side // 8, 2) for m in (true, predicted))
    graph = model((side, side, 3))
    scores = assess(Recording(graph, dataset(graph, logits(predicted, 3), true)))
    _, first, second = scores.classes
    assert (first.f1, first.iou, first.area_error) == pytest.approx((800 / 9, 80, 25))
    assert (second.f1, second.iou, second.area_error) == pytest.approx((200 / 3, 50, 50))
    assert (scores.score, scores.worst_class) == (pytest.approx((800 / 9 + 200 / 3) / 2), "2")


def test_a_model_that_ends_in_argmax():
    b = Builder()
    graph = b.graph(b.op(Op.ARG_MAX, b.input((1, 8, 8, 21)), b.ints(3), dtype=np.int64))
    true = np.zeros((2, 8, 8), int)
    true[:, :4] = 15
    result = compared(graph, logits(true, 21), logits(np.roll(true, 1, axis=1), 21), true)
    assert (result.task, result.original.score, result.drop) == ("masks", 100, 25)


def test_an_argmax_behind_an_added_axis_still_gives_classes():
    b = Builder()
    classes = b.op(Op.ARG_MAX, b.input((1, 8, 8, 3)), b.ints(3), dtype=np.int32)
    graph = b.graph(b.op(Op.EXPAND_DIMS, classes, b.ints(3)))
    true = np.zeros((2, 8, 8), int)
    true[:, :4], true[:, 7] = 1, 2
    scores = assess(Recording(graph, dataset(graph, logits(true, 3), true, classes=[*"abc"])))
    assert (scores.task, scores.score, len(scores.classes)) == ("masks", 100, 3)


def test_channels_first_maps():
    true = np.zeros((2, 8, 12), int)
    true[:, :4], true[:, 7] = 1, 2
    graph = model((3, 8, 12), None)
    x = logits(true, 3).transpose(0, 3, 1, 2)
    for masks in (true, (x > 0) * 1.0):
        assert assess(Recording(graph, dataset(graph, x, masks))).score == 100


def test_masks_of_nothing_but_background_verify_nothing():
    true = np.zeros((9, 8, 8), int)
    result = compared(model((8, 8, 3)), logits(true, 3), logits(true, 3), true)
    assert (result.verdict, result.drop) == ("unverified", None)


def test_a_lost_structure_misses_with_or_without_masks(rng):
    true = np.zeros((20, 8, 8), int)
    true[:, :2], true[:, 4, 4] = 1, 2
    before, after = logits(true, 3), logits(true % 2, 3)
    labelled = compared(model((8, 8, 3)), before, after, true)
    assert (labelled.drop, labelled.verdict, labelled.worst_class.name) == (50, "missed", "2")
    estimated = compared(model((8, 8, 3)), before, after)
    assert (estimated.drop, estimated.verdict) == (pytest.approx(50, abs=1), "missed")


@pytest.mark.parametrize(
    ("samples", "broken", "verdict"),
    [
        (500, 5, "passed"),
        (500, 6, "missed"),
        (300, 0, "passed"),
        (300, 2, "inconclusive"),
        (100, 0, "inconclusive"),
        (100, 3, "unverified"),
        (31, 0, "unverified"),
        (32, 0, "inconclusive"),
        (40, 12, "missed"),
        (2, 2, "unverified"),
    ],
)
def test_the_verdict(samples, broken, verdict):
    true = np.arange(samples) % 2
    answers = np.where(np.arange(samples) < broken, 1 - true, true)
    result = compared(model((2,)), logits(true, 2), logits(answers, 2), true)
    assert (result.verdict, result.drop) == (verdict, pytest.approx(100 * broken / samples))
    assert result.agreement == pytest.approx(100 - result.drop)
    assert result.interval[0] < result.drop <= result.interval[1]


def test_few_samples_never_pass():
    assert judge_drop(0, (0, 0), 199, Budget(), "Dice").verdict == "inconclusive"


def test_no_samples_verify_nothing():
    graph = model((2,))
    reference = Recording(graph, dataset(graph, [[0, 1]])[:0])
    assert (compare(reference, graph).verdict, output_error(reference, graph)) == (
        "unverified",
        0,
    )


def test_the_estimate_is_near_the_true_loss_where_disagreement_is_not(rng):
    before = rng.normal(0, 4, (3000, 5))
    true = (before + rng.gumbel(size=before.shape)).argmax(axis=1)  # drawn from the softmax
    after = before + rng.normal(0, 0.7, before.shape)
    measured, estimated = (compared(model((5,)), before, after, y) for y in (true, None))
    assert estimated.estimated and not measured.estimated
    assert measured.drop < estimated.drop == measured.estimate < 1.6 * measured.drop
    assert 100 - estimated.agreement > measured.interval[1]


def test_an_unsure_original_does_not_excuse_disagreement(rng):
    result = compared(model((4,)), *rng.normal(0, 0.01, (2, 500, 4)))
    assert result.verdict == "missed"


def test_errors_that_cancel_by_luck_do_not_pass_a_model():
    true = np.arange(150) % 2
    was, now = (np.where(np.arange(150) // 4 == n, 1 - true, true) for n in (0, 1))
    result = compared(model((2,)), logits(was, 2), logits(now, 2), true)
    assert (result.drop, result.verdict) == (0, "unverified")
    assert result.estimate == pytest.approx(100 * 8 / 150, abs=0.2)


def test_enough_labels_overrule_the_estimate():
    true = np.arange(4000) % 2
    was, now = (np.where(np.arange(4000) // 50 == n, 1 - true, true) for n in (0, 1))
    result = compared(model((2,)), logits(was, 2), logits(now, 2), true)
    assert (result.estimate > 2, result.verdict) == (True, "passed")


def test_margins_that_move_count_though_no_answer_has_changed_yet(rng):
    true = np.arange(50) % 2
    before = logits(true, 2) * 0.6
    quiet, shaken = (
        compared(model((2,)), before, before + rng.uniform(-size, size, before.shape), true)
        for size in (0.3, 2)
    )
    assert quiet.agreement == shaken.agreement == 100
    assert (quiet.verdict, shaken.verdict) == ("inconclusive", "unverified")


def test_two_swapped_classes_are_noticed_beside_a_weak_one():
    true = np.arange(200) % 4
    said = np.where((true == 3) & (np.arange(200) < 130), 2, np.array([1, 0, 2, 3])[true])
    result = compared(model((4,)), logits(said, 4), logits(said, 4), np.array([*"abcd"])[true])
    assert "order: a is output 1, b is output 0. " in result.warnings[0]


def test_classes_that_do_not_match_the_outputs():
    true = np.arange(30) % 3
    x = logits(true, 4)
    result = compared(model((4,)), x, x, np.array([*"abc"])[true])
    assert result.estimated and result.original is None
    assert "the data has 3 and the model 4" in result.warnings[0]


def test_classes_in_another_order():
    true = np.arange(80) % 4
    x = logits(np.array([0, 1, 3, 2])[true], 4)
    result = compared(model((4,)), x, x, np.array([*"abcd"])[true])
    assert result.estimated and "c is output 3, d is output 2" in result.warnings[0]


def test_near_chance_is_said_instead_of_a_drop(rng):
    x = logits(rng.integers(0, 4, 600), 4)
    result = compared(model((4,)), x, x, rng.integers(0, 4, 600))
    assert (result.verdict, result.drop) == ("unverified", None)
    assert "near chance" in result.reason


@pytest.mark.parametrize(("noise", "verdict"), [(0.01, "passed"), (0.2, "missed")])
def test_a_regressor_is_held_to_a_floor_that_its_offset_does_not_help(rng, noise, verdict):
    before = rng.normal(50, 1, (200, 4))
    result = compared(model((4,), None), before, before + rng.normal(0, noise, before.shape))
    (output,) = result.outputs
    assert (result.task, result.verdict, output.floor_db) == ("other", verdict, 20)
    assert output.snr_db == pytest.approx(-20 * np.log10(noise), abs=0.7)


def test_collapsed_scores_do_not_hide_behind_boxes(rng):
    b = Builder()
    x = b.input((1, 6))
    graph = b.graph(b.concat([b.slice(x, (0, 0), (1, 4)), b.slice(x, (0, 4), (1, 2))]))
    before = rng.random((60, 6)) * [640, 640, 640, 640, 1, 1]
    result = compared(graph, before, (before / 2.5).round() * 2.5)
    assert [output.snr_db > 20 for output in result.outputs] == [True, False]
    assert result.verdict == "missed" and result.outputs[1].name in result.reason


def test_a_second_output_is_judged_beside_the_classes(rng):
    b = Builder()
    x = b.input((1, 5))
    graph = b.graph(b.slice(x, (0, 2), (1, 3)), b.op(Op.SOFTMAX, b.slice(x, (0, 0), (1, 2))))
    true = np.arange(500) % 2
    before = np.hstack([logits(true, 2), rng.normal(size=(500, 3))])
    result = compared(graph, before, before * [1, 1, 0, 0, 0], true)
    assert (result.task, result.drop, result.verdict) == ("classes", 0, "missed")


def test_a_candidate_that_gives_nan_misses_and_such_an_original_is_an_error(rng):
    graph, x = model((4,), None), rng.normal(50, 1, (60, 4))
    data = dataset(graph, -x)
    broken = model((4,), Op.SQRT)
    result = compare(Recording(graph, data), broken)
    assert result.verdict == "missed" and json.dumps(asdict(result), allow_nan=False)
    with pytest.raises(ModelError, match="NaN"):
        Recording(broken, data)


def test_models_with_other_outputs_are_not_compared():
    b = Builder()
    shorter = b.graph(b.slice(b.input((1, 3)), (0, 0), (1, 2)))
    with pytest.raises(ModelError, match="outputs differ"):
        compare(Recording(model((3,)), dataset(shorter, [[1, 2, 3]])), shorter)


def test_a_users_metric_takes_over(rng):
    def within_one(targets, outputs):
        return 100 * np.mean(np.abs(outputs[0][:, 0] - targets) < 1)

    true = rng.normal(size=100)
    after = true + 2 * (np.arange(100) < 30)
    result = compared(model((1,), None), true[:, None], after[:, None], true, within_one)
    assert (result.metric, result.drop, result.verdict) == ("within_one", 30, "missed")
    assert result.interval == pytest.approx((21, 39), abs=3)
    assert result.candidate.mean_absolute_error == pytest.approx(0.6)


@pytest.mark.parametrize(
    ("shape", "last"), [((5,), Op.SOFTMAX), ((8, 8, 3), Op.SOFTMAX), ((4, 4), None)]
)
def test_output_error_grows_with_noise_and_shrugs_at_a_wild_sample(rng, shape, last):
    graph = model(shape, last)
    x, noise = rng.normal(0, 2, (2, 100, *shape))
    reference = Recording(graph, dataset(graph, x))
    wild = x + 0.02 * noise
    wild[0] *= -1
    same, small, with_wild, large = (
        output_error(reference, graph, dataset(graph, y))
        for y in (x, x + 0.02 * noise, wild, x + 0.1 * noise)
    )
    assert same == pytest.approx(0, abs=1e-6)
    assert same < small < with_wild < large


def test_predictions_for_balancing(rng):
    graph = model((3,))
    assert class_amounts(graph)(dataset(graph, logits([2, 0], 3))).tolist() == [
        [0, 0, 1],
        [1, 0, 0],
    ]
    regressor = model((3,), None)
    assert class_amounts(regressor)(dataset(regressor, rng.normal(50, 9, (9, 3)))) is None


def test_the_paired_interval_covers_the_truth(rng):
    draws = rng.choice([1.0, 0, -1], (1000, 500), p=[0.013, 0.98, 0.007])
    assert np.mean([low < 0.6 < high for low, high in map(agresti_min, draws)]) > 0.93
    assert wilson(10, 10) == pytest.approx((72.2, 100), abs=0.1)


def test_slices_of_one_patient_count_as_one(rng):
    ratios = Ratios(rng.random((20, 1)).repeat(25, axis=0), np.ones((500, 1)))
    by_slice, by_patient = (bootstrap(ratios.score, np.arange(500) // n) for n in (1, 25))
    assert np.ptp(by_patient) / np.ptp(by_slice) == pytest.approx(5, rel=0.2)


@pytest.mark.parametrize("labelled", [True, False])
def test_a_rare_class_that_collapses_misses_though_accuracy_holds(labelled):
    graph, true = model((3,)), np.array([2] * 4 + [0, 1] * 300)

    def with_lost(count):
        after = np.where(np.arange(len(true)) < count, 0, true)
        return compared(graph, logits(true, 3), logits(after, 3), true if labelled else None)

    assert with_lost(2).verdict == "passed"
    collapsed = with_lost(4)
    assert (collapsed.drop < 1, collapsed.verdict) == (True, "missed")
    assert "class '2' collapsed" in collapsed.reason
