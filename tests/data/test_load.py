import itertools
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from edgeopt.data import streams
from edgeopt.data.dataset import PixelCache
from edgeopt.data.load import open_data
from edgeopt.data.preprocess import Preprocess
from edgeopt.errors import DataError
from tests.samples import COLOUR, for_classifier, levels, save

X = np.arange(6, dtype=np.float32).repeat(8 * 8 * 3).reshape(6, 8, 8, 3)
Y = np.array([0, 1, 1, 0, 1, 0])
UNIT = Preprocess.parse("0..1")


@pytest.mark.parametrize(
    "make",
    [
        lambda: X,
        lambda: X.astype(np.float64),
        lambda: X.astype(np.uint8),
        lambda: X.astype(np.int64),
        lambda: X[..., 0].astype(np.uint8),
        lambda: X.astype(np.uint8).transpose(0, 3, 1, 2),
        lambda: list(X),
        lambda: iter(X),
        lambda: [X[:4], X[4:]],
        lambda: lambda: ([x[None]] for x in X),
        lambda: {"anything": X},
        lambda: [Image.new("L", (5 + n, 9), n) for n in range(6)],
        lambda: [np.full((5 + n, 9, 3), n, np.uint8) for n in range(6)],
    ],
)
def test_unlabelled_forms(make):
    data = for_classifier(make())
    assert (levels(data), data.kind) == ([0, 1, 2, 3, 4, 5], "unlabelled")


@pytest.mark.parametrize(
    "make",
    [
        lambda: (X, Y),
        lambda: [X, Y],
        lambda: (X, Y[:, None] * 1.0),
        lambda: (X, np.eye(2)[Y]),
        lambda: (X, [["cat", "dog"][y] for y in Y]),
        lambda: (list(X), list(Y)),
        lambda: zip(X, Y),
        lambda: [(X[:5], Y[:5]), (X[5:], Y[5:])],
        lambda: [(X, np.eye(2)[Y], np.ones(6))],
        lambda: ({"image": x, "label": y} for x, y in zip(X, Y)),
        lambda: itertools.cycle(zip(X, Y)),
    ],
)
def test_labelled_forms(make):
    data = for_classifier(make())
    assert (levels(data), data.labels.tolist()) == ([0, 1, 2, 3, 4, 5], Y.tolist())


def test_tf_data():
    import tensorflow as tf

    pairs = tf.data.Dataset.from_tensor_slices((X, Y))
    for source in (pairs, pairs.batch(4), pairs.batch(4).repeat(), pairs.filter(lambda x, y: True)):
        data = for_classifier(source)
        assert (levels(data), data.labels.tolist()) == ([0, 1, 2, 3, 4, 5], Y.tolist())


def test_a_keras_data_set_names_its_classes_in_its_own_order(tmp_path):
    import keras

    save(tmp_path / "cat" / "a.png", 1)
    save(tmp_path / "dog" / "b.png", 2)
    options = {"class_names": ["dog", "cat"], "image_size": (8, 8), "shuffle": False}
    data = for_classifier(keras.utils.image_dataset_from_directory(tmp_path, **options))
    assert [data.classes[label] for label in data.labels] == ["dog", "cat"]
    assert levels(data) == [2, 1]


def test_an_endless_iterable_is_cut_off(monkeypatch):
    monkeypatch.setattr(streams, "MOST_SAMPLES", 20)
    data = for_classifier(X[0] + n for n in itertools.count())
    assert len(data) == 20 and "first 20" in data.notes[0]


def test_lists_of_paths(tmp_path):
    paths = [save(tmp_path / f"{n}.png", n) for n in (5, 4)]
    assert levels(for_classifier(paths)) == [5, 4]
    assert for_classifier((paths, np.array([1, 0]))).labels.tolist() == [1, 0]


def test_array_files(tmp_path):
    np.save(tmp_path / "x.npy", X)
    np.savez(tmp_path / "plain.npz", X, Y)
    np.savez_compressed(tmp_path / "named.npz", x_test=X[4:5], y_test=Y[4:5], x_train=X, y_train=Y)
    assert levels(for_classifier(tmp_path / "x.npy")) == [0, 1, 2, 3, 4, 5]
    assert for_classifier(str(tmp_path / "plain.npz")).labels.tolist() == Y.tolist()
    named = for_classifier(tmp_path / "named.npz")
    assert (named.labels.tolist(), levels(named.for_evaluation())) == ([*Y, Y[4]], [4])


def test_pickles_are_never_loaded(tmp_path):
    np.savez(tmp_path / "x.npz", x=np.array([{}]))
    with pytest.raises(DataError, match=r"x\.npz"):
        for_classifier(tmp_path / "x.npz")


@pytest.mark.parametrize("form", ["tuple", "nested", "dict", "stream"])
def test_several_inputs_of_which_one_is_an_image(form):
    images, ages = X.astype(np.uint8), np.arange(6.0) + 50
    source = {
        "tuple": (images, ages, Y),
        "nested": ([images, ages], Y),
        "dict": {"age": ages, "y": Y, "scan": images},
        "stream": zip(zip(images, ages), Y),
    }[form]
    data = open_data(source, [COLOUR, (1, 1)], [(1, 2)], input_names=["scan", "age"])
    image, age = data.with_preprocess(UNIT)[5]
    assert (image.flat[0], age.tolist()) == (pytest.approx(5 / 255), [55])
    assert data.labels.tolist() == Y.tolist()


def test_targets_that_are_not_classes():
    assert for_classifier((X, Y + 0.5), 1).kind == "values"
    assert for_classifier((X, np.arange(6) * 10), 1).kind == "values"
    assert for_classifier((X, np.ones((6, 3))), 3).target(0).tolist() == [1, 1, 1]


def test_float_arrays_stand_until_their_preprocessing_is_known():
    declared = for_classifier(X / 255).with_preprocess(UNIT)
    np.testing.assert_array_equal(declared[5][0], X[5] / 255)
    np.testing.assert_allclose(declared.with_preprocess(UNIT.unscaled)[5][0], X[5], atol=1e-4)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (X[:0], "empty"),
        ([], "empty"),
        (iter([]), "empty"),
        ((X, Y[:5]), "6 and 5"),
        (X[:, :7], r"\(7, 8, 3\).*\(8, 8, 3\)"),
        (X * np.nan, "NaN"),
        ({"a": X, "b": X}, "Cannot tell which"),
        (None, "Cannot take samples"),
    ],
)
def test_unusable_data_is_explained(source, message):
    with pytest.raises(DataError, match=message):
        for_classifier(source)


def test_samples_cannot_change_the_cache_or_the_callers_array():
    for array in (X.copy(), X.astype(np.uint8)):
        data = for_classifier(array)
        data[1][0][:] = 99
        assert levels(data)[1] == array[1].max() == 1


def test_the_cache_is_bounded_shared_and_safe_across_threads():
    data = replace(for_classifier(X.astype(np.uint8)), cache=PixelCache(3 * 8 * 8 * 3))
    view = data.subset(np.arange(600) % 6).with_preprocess(Preprocess.parse("0..255"))
    with ThreadPoolExecutor(4) as pool:
        assert levels(pool.map(view.__getitem__, range(600))) == [0, 1, 2, 3, 4, 5] * 100
    assert data.cache.nbytes == data.cache.capacity


def test_a_stream_is_not_held_in_memory():
    tracemalloc.start()
    data = open_data((np.full((64, 64, 3), n, np.float32) for n in range(400)), [(1, 64, 64, 3)])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert levels(data) == list(range(400))
    assert peak < 400 * 64 * 64 * 3 * 4 / 5
