"""Zeros and codebooks, checked in the written bytes with a reader that is not ours."""

import numpy as np
import pytest
import tflite

import edgeopt
from edgeopt.errors import EdgeoptError
from edgeopt.formats.tflite.writer import write_tflite
from edgeopt.frameworks import tensorflow
from edgeopt.passes.catalog import choose_passes
from edgeopt.passes.lower import runnable
from tests.networks import damage, layer, mobile, samples, with_data, without_data

pytestmark = pytest.mark.usefixtures("short_recovery")


def written_weights(content):
    model = tflite.Model.GetRootAs(content)
    tensors = map(model.Subgraphs(0).Tensors, range(model.Subgraphs(0).TensorsLength()))
    stored = [(t, model.Buffers(t.Buffer())) for t in tensors if t.Type() == tflite.TensorType.INT8]
    return [
        data.DataAsNumpy().view(np.int8).reshape(tensor.ShapeAsNumpy())
        for tensor, data in stored
        if data.DataLength() > 8
    ]


def zero_share(weights):
    return 1 - sum(map(np.count_nonzero, weights)) / sum(each.size for each in weights)


def rewritten(model, images, passes, **options):
    options = {"quantize": "minmax", "preprocess": "mean=128,std=32", **options}
    return edgeopt.rewrite(model, data=images, passes=passes, samples=32, **options)


def test_a_keras_3_model_is_pruned_and_no_gain_on_the_chip_is_claimed():
    keras = tensorflow().keras
    keras.utils.set_random_seed(0)
    layers = keras.layers
    model = keras.Sequential(
        [
            keras.Input((28, 28, 1)),
            layers.Conv2D(12, 3, activation="relu", bias_initializer="ones"),
            layers.MaxPooling2D(),
            layers.Flatten(),
            layers.Dense(10, bias_initializer="ones"),
        ]
    )
    images = np.random.default_rng(0).normal(size=(64, 28, 28, 1)).astype("float32")
    plain, pruned = (
        rewritten(model, images, passes) for passes in ("", "prune-weights:sparsity=0.8")
    )
    assert 0.8 <= zero_share(written_weights(pruned.tflite)) < 0.82
    assert pruned.report["after"]["memory"] == plain.report["after"]["memory"]
    assert pruned.report["after"]["latency_ms"] == plain.report["after"]["latency_ms"]
    assert pruned.report["gzip_bytes"] < 0.5 * len(pruned.tflite)
    assert any("neither cache nor time" in note for note in pruned.report["notes"])
    assert all(weights.all() for weights in model.get_weights()[::2])


@pytest.mark.parametrize(("target", "quantize"), [("edgetpu", "tuned"), ("dpu", "minmax")])
def test_zeros_and_codebooks_of_a_tflite_model_reach_the_file(target, quantize):
    graph = mobile()
    passes = "cluster:clusters=8,prune-weights:sparsity=0.5"
    content = write_tflite(runnable(graph))
    result = rewritten(content, samples(graph), passes, target=target, quantize=quantize)
    weights = written_weights(result.tflite)
    assert len(weights) >= 13  # `tuned` may add layers to gates
    assert max(len(np.unique(each)) for each in weights) <= 8
    assert zero_share(weights) >= 0.5


def test_m_by_n():
    graph = mobile()
    (step,) = choose_passes("prune-weights:m_by_n=2x4")
    pruned = step(graph, with_data(graph))
    for name in ("expand0", "project1", "head"):
        assert (np.count_nonzero(layer(pruned, name).weights.array.reshape(-1, 4), 1) == 2).all()
    assert "stem" not in pruned.source.keep  # three inputs


@pytest.mark.parametrize(
    "asked", ["prune-weights:sparsity=0.6", "prune-weights:gradual=false", "cluster:clusters=5"]
)
def test_the_other_weights_make_up_for_the_structure(asked):
    graph, (step,) = mobile(width=48), choose_passes(asked)
    bare = damage(graph, step(graph, without_data()))
    assert damage(graph, step(graph, with_data(graph))) < min(0.1, bare / 5)


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ("prune-weights:sparsity=1", "share from 0"),
        ("prune-weights:sparsity=most", "share from 0"),
        ("prune-weights:m_by_n=4x2", "such as 2x4"),
        ("prune-weights:m_by_n=2x4:sparsity=0.5", "not both"),
        ("cluster:clusters=1", "from 2 to 255"),
        ("cluster:clusters=2.5", "from 2 to 255"),
        ("prune-weights,cluster:clusters=2", "Zeros take a cluster"),
    ],
)
def test_bad_options(asked, message):
    graph = mobile()
    with pytest.raises(EdgeoptError, match=message):
        for step in choose_passes(asked):
            graph = step(graph, without_data())


def test_the_optimizer_is_not_let_loose_on_a_codebook():
    graph = mobile()
    with pytest.raises(EdgeoptError, match="would undo cluster"):
        rewritten(graph, samples(graph), "cluster", optimize="latency")
