"""Every layer and option, live and from both file formats, against the Keras that made it."""

import numpy as np
import pytest

from edgeopt.errors import ModelError
from edgeopt.formats.building.activations import ACTIVATIONS
from edgeopt.formats.load import load_model
from tests.formats.keras.oracle import (
    assert_reads,
    assert_reads_every_way,
    is_keras3,
    randomize,
    saved,
    side_by_side,
)
from tests.graphs import ops


def with_output_padding(keras):
    branches = [
        keras.layers.Conv2DTranspose(3, 3, 2, "same", output_padding=0),
        keras.layers.Conv2DTranspose(3, 4, 3, "same", output_padding=1),
        keras.layers.Conv2DTranspose(3, 3, 3, output_padding=(1, 2)),
    ]
    return side_by_side(keras, (9, 10, 4), branches)


def test_output_padding_of_a_live_model(keras):
    assert_reads(with_output_padding(keras))


@pytest.mark.newest  # earlier releases of Keras 3 do not save it
def test_output_padding_of_a_file(keras, tmp_path):
    assert_reads_every_way(with_output_padding(keras), tmp_path)


def test_convolutions(keras, tmp_path):
    L = keras.layers
    branches = [
        L.Conv2D(5, (3, 2), strides=(2, 1), padding="same", activation="relu"),
        L.Conv2D(4, 3, dilation_rate=(2, 3), use_bias=False),
        L.Conv2D(6, 3, groups=2),
        L.Conv2D(8, 3, groups=4, activation="softmax"),
        L.DepthwiseConv2D(3, 2, "same", depth_multiplier=2),
        L.SeparableConv2D(5, 3, dilation_rate=2, depth_multiplier=3),
        L.Conv2DTranspose(3, 3, 2, "same"),
        L.Conv2DTranspose(3, (2, 5), (3, 2)),
        L.Conv2DTranspose(3, 3, dilation_rate=2, padding="same"),
        L.Dense(3, activation="tanh"),
        L.MaxPooling2D(3, 2, "same"),
        L.AveragePooling2D((3, 2), (1, 2), "same"),
        L.AveragePooling2D(2),
        L.GlobalAveragePooling2D(keepdims=True),
        L.GlobalMaxPooling2D(),
    ]
    assert_reads_every_way(side_by_side(keras, (9, 10, 4), branches), tmp_path)


def test_one_dimensional_layers(keras, tmp_path):
    L = keras.layers
    branches = [
        L.Conv1D(5, 3, strides=2, padding="same", activation="relu"),
        L.Conv1D(5, 3, dilation_rate=2, padding="causal"),
        L.DepthwiseConv1D(3, depth_multiplier=2),
        L.SeparableConv1D(5, 3),
        L.Conv1DTranspose(3, 3, 2),
        L.MaxPooling1D(3, padding="same"),
        L.AveragePooling1D(2, 1),
        L.GlobalAveragePooling1D(),
        L.GlobalMaxPooling1D(data_format="channels_first"),
        L.UpSampling1D(3),
        L.ZeroPadding1D((1, 2)),
        L.Cropping1D((2, 0)),
        L.SpatialDropout1D(0.5),
        L.TimeDistributed(L.Dense(2)),
        lambda x: L.Dot(axes=(1, 1))([x, L.Dense(3)(x)]),
        lambda x: L.Dot(axes=2, normalize=True)([x, L.Dense(4)(x)]),
        lambda x: L.Dot(axes=1)([L.Flatten()(x), L.Flatten()(x)]),
        lambda x: L.RepeatVector(3)(L.Flatten()(x)),
    ]
    assert_reads_every_way(side_by_side(keras, (11, 4), branches), tmp_path)


def test_channels_first(keras, tmp_path):
    L, first = keras.layers, {"data_format": "channels_first"}
    x = keras.Input((4, 9, 10))
    outputs = [
        L.BatchNormalization(axis=1)(x),
        L.PReLU(shared_axes=[2, 3])(x),
        L.ZeroPadding2D(((1, 2), (0, 3)), **first)(x),
        L.Cropping2D((1, 2), **first)(x),
        L.UpSampling2D((2, 3), **first)(x),
        L.GlobalAveragePooling2D(**first)(x),
        L.GlobalMaxPooling2D(keepdims=True, **first)(x),
        L.Flatten(**first)(x),
        L.Softmax(axis=1)(x),
    ]
    assert_reads_every_way(randomize(keras.Model(x, outputs)), tmp_path)


def test_channels_first_convolution_is_the_transposed_one(keras):
    """Not every CPU build of TensorFlow runs channels_first, so its twin is the judge."""
    L = keras.layers

    def stack(**layout):
        return [L.Conv2D(5, 3, activation="relu", **layout), L.MaxPooling2D(**layout)]

    twin = keras.Sequential(
        [keras.Input((3, 8, 10)), L.Permute((2, 3, 1)), *stack(), L.Permute((3, 1, 2))]
    )
    model = keras.Sequential([keras.Input((3, 8, 10)), *stack(data_format="channels_first")])
    model.set_weights(randomize(twin).get_weights())
    assert_reads(twin, model)


def test_activations(keras, tmp_path):
    L = keras.layers
    names = [name for name in ACTIVATIONS if hasattr(keras.activations, name)]
    assert len(names) >= 14
    branches = [
        *(L.Activation(name) for name in names),
        L.ReLU(6.0),
        L.ReLU(1.5, 0.1),
        L.LeakyReLU(),
        L.ELU(0.5),
        L.PReLU(),
        L.PReLU(shared_axes=[1, 2]),
        L.Softmax(axis=2),
        L.Dense(3, activation=L.LeakyReLU(0.1)),
    ]
    assert_reads_every_way(side_by_side(keras, (5, 6, 4), branches), tmp_path)


def test_normalizations(keras, tmp_path):
    L = keras.layers
    branches = [
        L.BatchNormalization(epsilon=0.1),
        L.BatchNormalization(center=False),
        L.BatchNormalization(scale=False, axis=2),
        L.LayerNormalization(),
        L.LayerNormalization(axis=[1, 2], center=False),
        L.GroupNormalization(2),
        L.GroupNormalization(-1),
        L.UnitNormalization(),
        L.UnitNormalization(axis=[1, 2]),
        L.Normalization(),
        L.Normalization(axis=None, mean=2.0, variance=9.0, invert=True),
        L.Normalization(mean=[1, 2, 3, 4], variance=[1, 4, 2, 3]),
        L.Rescaling(0.5, -1),
        L.Rescaling([1.0, 2.0, 3.0, 4.0]),
        *([L.RMSNormalization()] if is_keras3(keras) else [L.BatchNormalization(renorm=True)]),
    ]
    assert_reads_every_way(side_by_side(keras, (5, 6, 4), branches), tmp_path)


def test_shapes_merges_and_resizes(keras, tmp_path):
    L = keras.layers
    merges = L.Add, L.Average, L.Maximum, L.Minimum, L.Multiply, L.Concatenate
    branches = [
        *(lambda x, merge=merge: merge()([x, L.Dense(4)(x), L.ReLU()(x)]) for merge in merges),
        lambda x: L.Subtract()([x, L.Dense(4)(x)]),
        lambda x: L.Multiply()([L.GlobalMaxPooling2D()(x), x]),
        lambda x: L.Concatenate(axis=1)([x, x]),
        L.Reshape((-1, 8)),
        L.Permute((3, 1, 2)),
        L.Flatten(),
        L.ZeroPadding2D(((0, 1), (2, 3))),
        L.Cropping2D(((1, 0), (2, 3))),
        L.UpSampling2D((2, 3)),
        L.UpSampling2D(interpolation="bilinear"),
        L.Resizing(13, 4),
        L.Resizing(13, 4, "nearest"),
        L.Resizing(5, 5, crop_to_aspect_ratio=True),
        L.CenterCrop(4, 5),
        L.CenterCrop(12, 12),
        *([] if is_keras3(keras) else [L.RandomCrop(4, 4)]),
    ]
    assert_reads_every_way(side_by_side(keras, (7, 10, 4), branches), tmp_path)


def test_augmentation_is_dropped_and_dropout_kept(keras, tmp_path):
    L = keras.layers
    noise = [L.RandomFlip(), L.RandomRotation(0.2), L.RandomZoom(0.2), L.GaussianNoise(0.1)]
    model = keras.Sequential(
        [keras.Input((8, 8, 3)), keras.Sequential(noise), L.Dense(2), L.SpatialDropout2D(0.25)]
    )
    graph = assert_reads_every_way(randomize(model), tmp_path)
    assert ops(graph) == ["FULLY_CONNECTED", "DROPOUT"]
    assert graph.nodes[1].attrs == {"rate": 0.25, "noise_shape": (None, 1, 1, None)}


def test_each_activation_has_one_spelling(keras):
    L = keras.layers
    x = keras.Input((4,))

    def spelling(y):
        return ops(load_model(keras.Model(x, y)))

    assert spelling(L.Multiply()([x, L.ReLU(6.0)(x + 3.0) * (1 / 6)])) == ["HARD_SWISH"]
    assert spelling(L.Activation("swish")(x)) == ["LOGISTIC", "MUL"]
    steeper = [] if is_keras3(keras) else ["MUL"]
    assert spelling(L.Activation("hard_sigmoid")(x)) == [*steeper, "ADD", "RELU6", "MUL"]


def test_mixed_precision_is_read_as_float32(keras, tmp_path):
    L = keras.layers
    model = keras.Sequential(
        [keras.Input((6, 6, 3)), L.Conv2D(4, 3, dtype="mixed_float16"), L.Dense(2, dtype="float32")]
    )
    graph = assert_reads(randomize(model), saved(model, tmp_path / "m.keras"), tolerance=1e-2)
    assert {value.dtype for value in graph.values.values()} == {np.dtype("float32")}


def test_bfloat16_weights(tmp_path):
    import keras

    model = keras.Sequential([keras.Input((5,)), keras.layers.Dense(3, dtype="bfloat16")])
    graph = load_model(saved(model, tmp_path / "m.keras"))
    np.testing.assert_array_equal(graph.nodes[0].weights.array.T, model.get_weights()[0])


@pytest.mark.parametrize(
    ("make", "named"),
    [
        (lambda L: L.ReLU(threshold=1.0, name="odd"), "threshold"),
        (lambda L: L.UpSampling2D(interpolation="bicubic", name="odd"), "bicubic"),
        (lambda L: L.Activation(lambda x: x, name="odd"), "activation"),
        (lambda L: lambda x: L.BatchNormalization(name="odd")(x, training=True), "training=True"),
        (lambda L: L.Lambda(lambda x: x, name="odd"), "Lambda"),
    ],
)
def test_what_is_not_understood_is_named(keras, make, named):
    x = keras.Input((4, 4, 2))
    with pytest.raises(ModelError, match=f"'odd'.*{named}.*--trust-model"):
        load_model(keras.Model(x, make(keras.layers)(x)))


@pytest.mark.parametrize("axis", [[-1, 1], pytest.param([3, 2], marks=pytest.mark.newest), [2, 1]])
def test_normalization_over_axes_out_of_order(keras, axis, tmp_path):
    kinds = ["LayerNormalization", *(["RMSNormalization"] if is_keras3(keras) else [])]
    layers = [getattr(keras.layers, kind)(axis=axis) for kind in kinds[: 1 + (axis == [3, 2])]]
    assert_reads_every_way(side_by_side(keras, (4, 5, 3), layers), tmp_path)


@pytest.mark.parametrize(
    ("kind", "arguments"),
    [("Rescaling", [2.5]), ("Resizing", [8, 8]), ("RandomFlip", []), ("Flatten", []), ("ReLU", [])],
)
def test_an_integer_dtype_is_refused_where_it_drops_fractions(keras, kind, arguments):
    layer = getattr(keras.layers, kind)(*arguments, dtype="int32")
    model = side_by_side(keras, (4, 4, 3), [layer])
    if np.asarray(model(np.ones((1, 4, 4, 3), np.float32))).dtype.kind == "f":
        assert_reads(model)
    else:
        with pytest.raises(ModelError, match=r"dtype=int32.*--trust-model"):
            load_model(model)


@pytest.mark.parametrize("training", [False, True])
def test_dropout_that_is_meant_to_stay_random_is_named(keras, training):
    model = side_by_side(keras, (4,), [lambda x: keras.layers.Dropout(0.5)(x, training=training)])
    assert ["uncertainty" in note for note in load_model(model).source.notes] == [True] * training
