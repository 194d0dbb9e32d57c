"""Models from tfmot, against what the wrapped model computes."""

import re

import numpy as np
import pytest

import edgeopt
from edgeopt.evaluation.branches import branches
from edgeopt.formats.load import load_model
from edgeopt.formats.tflite.reader import read_tflite
from edgeopt.frameworks import model_optimization
from edgeopt.passes.learned_ranges import clipped
from edgeopt.runtime.litert import Runner
from tests.formats.keras.oracle import assert_reads, randomize, saved
from tests.graphs import ops


@pytest.fixture
def keras():
    import tf_keras

    return tf_keras


@pytest.fixture
def model(keras):
    L = keras.layers
    layers = [
        L.Conv2D(6, 3, activation="relu", name="conv", input_shape=(8, 8, 3)),
        L.DepthwiseConv2D(3, use_bias=False, name="depthwise"),
        L.BatchNormalization(name="norm"),
        L.ReLU(name="relu"),
        L.Flatten(),
        L.Dense(5, activation="softmax", name="dense"),
    ]
    return randomize(keras.Sequential(layers))


def every_way(keras, wrapped, folder):
    nested = keras.Sequential([keras.Input((8, 8, 3)), wrapped])
    files = [saved(wrapped, folder / name) for name in ("m.h5", "m.keras")]
    return [wrapped, *files, saved(nested, folder / "nested.h5")]


def weights(graph, name):
    return next(node for node in graph.nodes if node.layer == name).weights.array


def test_pruning_keeps_its_zeros(keras, model, tmp_path, rng):
    wrapped = model_optimization().sparsity.keras.prune_low_magnitude(model)
    for weight in wrapped.weights:
        if "mask" in weight.name:
            weight.assign(rng.uniform(size=weight.shape) < 0.3)
    for source in every_way(keras, wrapped, tmp_path):
        graph = assert_reads(wrapped, source)
        assert graph.source.keep == {"conv": "zeros", "dense": "zeros"}
        assert 0.6 < (weights(graph, "dense") == 0).mean() < 0.8


@pytest.mark.parametrize(
    "options", [{}, {"cluster_per_channel": True}, {"preserve_sparsity": True}]
)
def test_clustering_keeps_its_codebook(keras, model, tmp_path, options):
    tools = model_optimization().clustering.keras
    from tensorflow_model_optimization.python.core.clustering.keras.experimental import cluster

    wrapped = cluster.cluster_weights(model, 4, tools.CentroidInitialization.LINEAR, **options)
    for source in every_way(keras, wrapped, tmp_path):
        graph = assert_reads(wrapped, source)
        assert graph.source.keep == {"conv": "clusters", "dense": "clusters"}
        assert len(np.unique(weights(graph, "dense"))) <= 4


def test_quantization_aware_training_keeps_its_ranges(keras, model, tmp_path, rng):
    wrapped = model_optimization().quantization.keras.quantize_model(model)
    wrapped(rng.normal(size=(4, 8, 8, 3)).astype(np.float32), training=True)
    learned = {w.name.removesuffix(":0"): w.numpy() for w in wrapped.weights}
    wrapper = wrapped.get_layer("quant_conv")
    ((kernel, quantizer, limits),) = wrapper._weight_vars
    rounded = quantizer(kernel, False, weights=limits).numpy()

    for source in every_way(keras, wrapped, tmp_path):
        graph = load_model(source)
        assert ops(graph) == ops(load_model(model))
        names = {
            "quantize_layer/quantize_layer": graph.inputs[0].name,
            "quant_conv/post_activation": graph.nodes[1].output.name,
            "quant_relu/output": graph.nodes[4].output.name,
            "quant_dense/pre_activation": graph.nodes[-2].output.name,
        }
        assert graph.source.ranges == {
            name: (learned[f"{stem}_min"], learned[f"{stem}_max"]) for stem, name in names.items()
        }
        np.testing.assert_allclose(weights(graph, "conv"), rounded.transpose(3, 0, 1, 2), atol=1e-6)


@pytest.fixture
def clipping(keras, rng):
    """A quantization-aware model whose ranges cut off much, and inputs for it."""
    L = keras.layers
    x = keras.Input((8, 8, 3))
    y = L.Conv2D(6, 3)(L.Conv2D(6, 3, activation="relu")(x))
    y = L.Flatten()(L.Concatenate()([L.Conv2D(2, 1)(y), L.Conv2D(2, 1)(y)]))
    wrapped = model_optimization().quantization.keras.quantize_model(randomize(keras.Model(x, y)))
    images = rng.integers(0, 256, (200, 8, 8, 3), np.uint8)
    wrapped(images / np.float32(255), training=True)
    for weight in wrapped.weights:
        if re.search("(post_activation|output)_m(in|ax)", weight.name):
            weight.assign(1.5 if "max" in weight.name else -1.0)
    return wrapped, images


def signal_to_noise(expected, got):
    return 10 * np.log10(
        np.var(expected) / np.mean((np.reshape(got, expected.shape) - expected) ** 2)
    )


def test_a_float_copy_of_a_quantization_aware_model_clips_as_it_does(clipping):
    wrapped, images = clipping
    x = images[:8] / np.float32(255)
    expected, converted = wrapped(x).numpy(), edgeopt.convert(wrapped)
    for content in (converted.tflite, edgeopt.rewrite(wrapped).tflite):
        assert signal_to_noise(expected, [Runner(content)(each) for each in x]) > 30
    assert signal_to_noise(expected, converted.to_keras()(x)) > 30
    assert [x.name for x in read_tflite(converted.tflite).outputs] == wrapped.output_names
    assert len(branches(clipped(converted.graph))) == 2


def test_int8_is_judged_against_the_clipping_and_spends_no_op_on_it(clipping):
    wrapped, images = clipping
    result = edgeopt.rewrite(wrapped, images, preprocess="0..1", quantize="tuned")
    assert result.verdict == "passed"
    assert set(ops(result.graph)) == {"QUANTIZE", "CONV_2D", "CONCATENATION", "RESHAPE"}
    assert not {op["op"] for op in result.report["before"]["ops"]} & {"MINIMUM", "MAXIMUM"}
    x = images[:8] / np.float32(255)
    assert signal_to_noise(wrapped(x).numpy(), [Runner(result.tflite)(each) for each in x]) > 30
    judged = edgeopt.evaluate(result, images, against=wrapped, preprocess="0..1")
    assert judged.report["accuracy"]["verdict"] == "passed"
