"""Functions that are called on tensors between layers: `keras.ops`, `tf`, and raw ops."""

import json

import numpy as np
import pytest

from edgeopt.errors import ModelError
from edgeopt.formats.keras.reader import RULES
from edgeopt.formats.load import load_model
from tests.formats.keras.oracle import (
    assert_reads,
    assert_reads_every_way,
    is_keras3,
    side_by_side,
)

SHAPE = (6, 8, 4)
VECTOR = np.array([1, -2, 3, 0.5], np.float32)
WIDTHS = [[0, 0], [1, 2], [2, 0], [0, 0]]


def test_operators_and_indexing(keras, tmp_path):
    branches = [
        lambda x: (2 - x) / 3 - x * VECTOR + 1,
        lambda x: 2 / (abs(x) + 1) - (-x) ** 2,
        lambda x: x / (x * x + 1),
        lambda x: (abs(x) + 1) ** 1.5,
        lambda x: x[:, 1:-1, ::2],
        lambda x: x[:, ::-1, 6:2:-2, -1],
        lambda x: x[:, None, 2, :, :3],
        *([lambda x: x[..., 1:3]] if is_keras3(keras) else []),
    ]
    assert_reads_every_way(side_by_side(keras, SHAPE, branches), tmp_path)


def test_keras_ops(tmp_path):
    import keras
    from keras import ops

    unary = "relu relu6 sigmoid silu hard_sigmoid hard_silu hard_tanh elu selu gelu leaky_relu tanh"
    unary += " softplus softsign log_sigmoid softmax log_softmax exp square stop_gradient"
    branches = [
        *(getattr(ops, name) for name in unary.split()),
        *(
            lambda x, f=f: f(ops.absolute(x) + 1)
            for f in (ops.log, ops.sqrt, ops.rsqrt, ops.reciprocal)
        ),
        *(lambda x, f=f: f(x, axis=(1, 2)) for f in (ops.mean, ops.sum, ops.max, ops.amin)),
        lambda x: ops.mean(x, axis=-1, keepdims=True),
        lambda x: ops.maximum(ops.minimum(x, 2.0), ops.negative(x)),
        lambda x: ops.clip(x, -0.5, 2),
        lambda x: ops.cast(ops.argmax(x, axis=-1), "float32"),
        lambda x: ops.concatenate([x, x * 2], axis=-1),
        lambda x: ops.stack([x, x * 2], axis=1),
        lambda x: ops.split(x, 2, axis=-1)[1],
        lambda x: ops.split(x, [1, 5], axis=2)[1],
        lambda x: ops.unstack(x, axis=3)[2],
        lambda x: ops.reshape(x, (-1, 48, 4)),
        lambda x: ops.squeeze(ops.expand_dims(ops.transpose(x, (0, 2, 1, 3)), 1), 1),
        lambda x: ops.swapaxes(x, 1, -1),
        lambda x: ops.flip(x, 2),
        lambda x: ops.pad(x, WIDTHS, "reflect"),
        lambda x: ops.pad(x, WIDTHS, constant_values=2.0),
        lambda x: ops.tile(x, (1, 2, 1, 2)),
        lambda x: ops.repeat(ops.repeat(x, 2, axis=1), 3, axis=-1),
        lambda x: ops.take(x, np.array([2, 1, 0]), axis=-1),
        lambda x: ops.matmul(x, np.outer(VECTOR, VECTOR[:3])),
        lambda x: ops.matmul(x, ops.swapaxes(x, 2, 3)),
        lambda x: ops.image.resize(x, (9, 5)),
        lambda x: ops.max_pool(x, 2),
        lambda x: ops.average_pool(x, 3, 1, "same"),
    ]
    assert_reads_every_way(side_by_side(keras, SHAPE, branches), tmp_path)


@pytest.mark.newest
def test_keras_ops_between_depth_and_space(tmp_path):
    import keras
    from keras import ops

    branches = [lambda x: ops.depth_to_space(x, 2), lambda x: ops.space_to_depth(x, 2)]
    assert_reads_every_way(side_by_side(keras, SHAPE, branches), tmp_path)


def tf_branches(tf):
    """Functions that are each one raw op."""
    unary = tf.nn.relu, tf.nn.relu6, tf.nn.elu, tf.nn.selu, tf.nn.leaky_relu, tf.nn.softmax
    unary += tf.sigmoid, tf.tanh, tf.exp, tf.square, tf.negative, tf.identity, tf.math.softplus
    reductions = tf.reduce_mean, tf.reduce_sum, tf.reduce_max, tf.reduce_min
    return [
        *unary,
        *(lambda x, f=f: f(tf.abs(x) + 1) for f in (tf.math.log, tf.sqrt, tf.math.rsqrt)),
        *(lambda x, f=f: f(x, [1, 2], keepdims=True) for f in reductions),
        lambda x: tf.maximum(tf.minimum(x, 2.0), 1 - x) / 3,
        lambda x: tf.clip_by_value(x, -0.5, 2),
        lambda x: tf.math.squared_difference(x, tf.nn.bias_add(x * 2, VECTOR)),
        lambda x: tf.add_n([x, x * x, x]),
        lambda x: tf.concat([x, x * 2], -1),
        lambda x: tf.stack([x, x * 2], 1),
        lambda x: tf.split(x, 2, 3)[1],
        lambda x: tf.reshape(x, [tf.shape(x)[0], tf.shape(x)[1] // 2, -1]),
        lambda x: tf.squeeze(tf.expand_dims(tf.transpose(x, [0, 2, 1, 3]), 1), [1]),
        lambda x: tf.reverse(x, [-1]),
        lambda x: tf.slice(x, [0, 1, 2, 0], [-1, 3, -1, 2]),
        lambda x: x[:, ::2, 1],
        lambda x: tf.pad(x, WIDTHS),
        lambda x: tf.pad(x, WIDTHS, "SYMMETRIC"),
        lambda x: tf.tile(x, [1, 2, 1, 2]),
        lambda x: tf.image.resize(x, (9, 5)),
        lambda x: tf.image.resize(x, tf.shape(x)[1:3] * 2, "nearest"),
        lambda x: tf.nn.depth_to_space(x, 2),
        lambda x: tf.nn.space_to_depth(x, 2),
        lambda x: tf.nn.max_pool2d(x, 2, 2, "VALID"),
        lambda x: tf.nn.avg_pool(x, [1, 3, 3, 1], 1, "SAME"),
    ]


def test_tensorflow_functions(tmp_path):
    import tensorflow as tf
    import tf_keras

    branches = [
        *tf_branches(tf),
        *(tf.nn.silu, tf.nn.gelu, tf.nn.log_softmax, tf.nn.softsign, tf.stop_gradient),
        lambda x: tf.nn.softmax(x, axis=1),
        lambda x: tf.math.l2_normalize(x, axis=-1),
        lambda x: tf.cast(tf.argmax(x, axis=-1), tf.float32),
        lambda x: tf.split(x, [1, -1, 2], 2)[1],
        lambda x: tf.unstack(x, axis=3)[2],
        lambda x: tf.gather(x, [2, 1, 0], axis=-1),
        lambda x: tf.repeat(x, 2, axis=1),
        lambda x: tf.matmul(x, x, transpose_b=True),
        lambda x: tf.compat.v1.image.resize_bilinear(x, (9, 5), align_corners=True),
        tf_keras.layers.Activation(tf.nn.relu6),
        tf_keras.layers.Dense(2, activation=tf.nn.softmax),
        tf_keras.layers.Dense(2, activation=tf.nn.swish),
    ]
    assert_reads_every_way(side_by_side(tf_keras, SHAPE, branches), tmp_path)


def test_raw_ops_as_early_tensorflow_2_saved_them(tmp_path):
    import h5py
    import tensorflow as tf
    import tf_keras
    from google.protobuf.json_format import MessageToDict

    def compute(x):
        return [branch(x) for branch in tf_branches(tf)]

    traced = tf.function(compute, autograph=False).get_concrete_function(
        tf.TensorSpec((None, *SHAPE))
    )
    layers = [{"class_name": "InputLayer", "config": {"batch_input_shape": [None, *SHAPE]}}]
    layers[0]["name"] = "x"
    for op in traced.graph.get_operations():
        if op.inputs:
            is_constant = [x.op.type == "Const" for x in op.inputs]
            constants = {
                index: tf.get_static_value(x).tolist()
                for index, x in enumerate(op.inputs)
                if is_constant[index]
            }
            reads = [[x.op.name, 0, x.value_index, {}] for x in op.inputs if x.op.type != "Const"]
            config = {"node_def": MessageToDict(op.node_def), "constants": constants}
            entry = {"class_name": "TensorFlowOpLayer", "name": op.name, "config": config}
            layers.append({**entry, "inbound_nodes": [reads]})
    outputs = [[y.op.name, 0, 0] for y in traced.outputs]
    config = {"layers": layers, "input_layers": [["x", 0, 0]], "output_layers": outputs}
    with h5py.File(tmp_path / "raw.h5", "w") as file:
        file.attrs["model_config"] = json.dumps({"class_name": "Model", "config": config})
        file.attrs["keras_version"] = "2.2.4-tf"
    assert_reads(side_by_side(tf_keras, SHAPE, tf_branches(tf)), tmp_path / "raw.h5")


@pytest.mark.parametrize("prefix", ["tf.", pytest.param("ops.", marks=pytest.mark.newest), "raw."])
def test_every_function_that_has_a_rule_exists(prefix):
    import functools

    import tensorflow as tf
    from keras.src.ops import core, image, math, nn, numpy

    roots = {"tf.": [tf], "raw.": [tf.raw_ops], "ops.": [core, image, math, nn, numpy]}[prefix]

    def exists(name):
        parts = name.removeprefix(prefix).split(".")
        return any(functools.reduce(lambda at, p: getattr(at, p, None), parts, r) for r in roots)

    assert [name for name in RULES if name.startswith(prefix) and not exists(name)] == []


def test_a_fixed_batch_size_in_a_shape_becomes_one():
    import tensorflow as tf
    import tf_keras

    x = tf_keras.Input((8, 4), batch_size=2)
    assert load_model(tf_keras.Model(x, tf.reshape(x, [2, -1]))).outputs[0].shape == (1, 32)
    with pytest.raises(ModelError, match="depend on the batch size"):
        load_model(tf_keras.Model(x, tf.reshape(x, [16, -1])))
