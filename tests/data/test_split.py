import itertools

import numpy as np
import pytest

from edgeopt.data.balance import draw
from edgeopt.data.split import split
from edgeopt.errors import DataError
from tests.samples import for_classifier, for_segmenter, save_all


def blank(count, channels=3):
    return np.broadcast_to(np.float32(0), (count, 8, 8, channels))


def labelled(*sizes):
    return for_classifier((blank(sum(sizes)), np.arange(len(sizes)).repeat(sizes)), len(sizes))


@pytest.mark.parametrize(
    ("balance", "counts"), [(0, [168, 42, 0]), (0.5, [140, 70, 0]), (1, [105, 105, 0])]
)
def test_balance_runs_from_the_datas_mix_to_level(rng, balance, counts):
    data = labelled(1600, 400, 1)[:2000]
    drawn, mix = draw(data, 210, balance, rng)
    assert np.bincount(drawn.labels, minlength=3).tolist() == counts
    assert (mix.basis, mix.before) == ("labels", [0.8, 0.2, 0])
    assert mix.after == pytest.approx(np.array(counts) / 210)


def test_a_small_class_is_used_up_but_not_repeated(rng):
    drawn, _ = draw(labelled(500, 500, 10), 210, 1, rng)
    assert np.bincount(drawn.labels).tolist() == [100, 100, 10]
    assert len(set(drawn.indices)) == 210


def test_masks_are_balanced_by_foreground_pixels(rng):
    masks = np.zeros((500, 8, 8), np.uint8)
    masks[100:, :2] = 1
    masks[460:, 2:4] = 2
    data = for_segmenter((blank(500, 1), masks), 3)
    rare = []
    for balance in (0, 0.5, 1):
        drawn, mix = draw(data, 100, balance, rng)
        pixels = np.bincount(masks[drawn.indices].ravel())[1:]
        assert mix.after == pytest.approx(pixels / pixels.sum())
        assert (drawn.indices < 100).sum() == pytest.approx(20, abs=5)
        rare.append(mix.after[1])
    assert mix.before == pytest.approx([10 / 11, 1 / 11])
    assert rare == pytest.approx([1 / 11, 0.24, 1 / 3], abs=0.04)


def test_unlabelled_data_is_balanced_by_predictions(rng):
    def predict(data):
        return np.eye(2, dtype=int)[(data.indices < 30).astype(int)]

    drawn, mix = draw(for_classifier(blank(200)), 40, 1, rng, predict)
    assert ((drawn.indices < 30).sum(), mix.basis, mix.before) == (20, "predictions", [0.85, 0.15])


@pytest.mark.parametrize(
    ("count", "sizes"),
    [
        (1, (1, 0, 0)),
        (2, (1, 0, 1)),
        (3, (1, 1, 1)),
        (40, (15, 5, 20)),
        (700, (150, 50, 500)),
        (900, (200, 100, 500)),
        (5000, (200, 200, 500)),
    ],
)
def test_parts_are_separate_at_any_size(count, sizes):
    parts = split(for_classifier(blank(count)))
    assert (len(parts.calibration), len(parts.validation), len(parts.test)) == sizes
    used = [*parts.training.indices, *parts.validation.indices, *parts.test.indices]
    assert sorted(used) == list(range(count))
    assert set(parts.calibration.indices) <= set(parts.training.indices)


def test_verification_keeps_the_datas_own_mix_whatever_the_balance():
    data = labelled(1800, 200)
    own, level = split(data, balance=0).test, split(data, balance=1).test
    assert own.indices.tolist() == level.indices.tolist()
    assert np.bincount(own.labels).tolist() == [450, 50]


def test_the_seed_decides_the_draw():
    data = labelled(600, 600)
    first, again, other = (split(data, seed=s).calibration.indices.tolist() for s in (1, 1, 2))
    assert first == again != other


def test_a_patients_slices_stay_together(tmp_path):
    names = [
        f"patient{p:02}_frame{f}_slice_{s}.png" for p in range(9) for f in (0, 1) for s in (0, 1)
    ]
    parts = split(for_classifier(save_all(tmp_path / "case1", dict.fromkeys(names, 1))), samples=9)
    patients = [
        {part.name(i).split("/")[-1][:9] for i in range(len(part))}
        for part in (parts.training, parts.validation, parts.test)
    ]
    assert all(patients)
    assert not any(a & b for a, b in itertools.combinations(patients, 2))


def test_one_volume_is_split_with_a_warning(tmp_path):
    save_all(tmp_path, {f"brain_slice_{s}.png": 1 for s in range(8)})
    parts = split(for_classifier(tmp_path))
    assert len(parts.test) == 4 and "only 1 patients" in parts.notes[0]


def test_evaluation_data_feeds_only_the_final_figure():
    evaluation = labelled(5, 5)
    parts = split(labelled(200, 200), evaluation=evaluation)
    assert parts.test is evaluation and parts.held_out
    assert (len(parts.calibration), len(parts.validation)) == (200, 100)


@pytest.mark.parametrize("options", [{"balance": 1.5}, {"balance": float("nan")}, {"samples": 0}])
def test_bad_options(options):
    with pytest.raises(DataError, match=f"--{next(iter(options))}"):
        split(labelled(5, 5), **options)


def test_a_few_samples_with_a_tiny_lesion_are_always_drawn(rng):
    masks = np.zeros((500, 8, 8), np.uint8)
    masks[:10, 0, 0] = 1
    data = for_segmenter((blank(500, 1), masks), 2)
    found = [(draw(data, 100, balance, rng)[0].indices < 10).sum() for balance in (0, 0.5)]
    assert found[0] == 2 and found[1] >= 7


@pytest.mark.parametrize(
    ("one_in", "fewest", "most"), [(2, 100, 130), (8, 250, 500), (90, 500, 500)]
)
def test_only_as_many_candidates_are_run_as_the_rarest_class_needs(rng, one_in, fewest, most):
    run = []

    def predict(data):
        run.extend(data.indices)
        return np.eye(2)[(data.indices % one_in == 0).astype(int)]

    _, mix = draw(for_classifier(blank(2000)), 100, 0.5, rng, predict)
    assert fewest <= len(run) == len(set(run)) <= most
    wanted = np.sqrt(mix.before) / np.sqrt(mix.before).sum()
    assert mix.after[1] >= min(wanted[1], mix.before[1] * len(run) / 100) - 0.02
