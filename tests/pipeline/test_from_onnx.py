"""What changes or trains a model works on one as PyTorch exports it.

It has no BatchNorm, pads in front of its strides, has its channels first, and gives logits.
"""

import numpy as np
import pytest

import edgeopt
from edgeopt.ir.builder import Builder
from edgeopt.passes.lower import canonicalize
from edgeopt.preprocessing.axes import channels_last
from edgeopt.training.distillation import ends
from edgeopt.training.executor import execute
from tests.formats.onnx.oracle import assert_close, by_onnxruntime, on, read
from tests.pipeline.colours import draw, outputs

pytestmark = pytest.mark.usefixtures("short_recovery")

PIXELS, LABELS = draw(160)
PLANES = (PIXELS.transpose(0, 3, 1, 2) / 255).astype(np.float32)


def weights(**shapes):
    rng = np.random.default_rng(0)
    return {name: rng.normal(0, np.prod(s[1:]) ** -0.5, s) for name, s in shapes.items()}


CLASSIFIER = on(
    ("n", 3, 8, 8),
    """
    a = Conv <strides = [2, 2], pads = [1, 1, 1, 1]> (x, stem)
    b = HardSwish(a)
    c = MaxPool <kernel_shape = [3, 3], strides = [2, 1], pads = [1, 1, 1, 1]> (b)
    d = Conv(c, widen)
    e = Relu(d)
    f = Conv <group = 16, strides = [1, 2], pads = [2, 2, 2, 2]> (e, spatial)
    pooled = GlobalAveragePool(f)
    g = Conv(pooled, excite)
    gate = HardSigmoid(g)
    h = Mul(f, gate)
    i = Conv(h, narrow)
    halves = Reshape(i, split)
    swapped = Transpose <perm = [0, 2, 1, 3, 4]> (halves)
    shuffled = Reshape(swapped, whole)
    j = Relu(shuffled)
    flat = Flatten(j)
    y = Gemm <transB = 1> (flat, head)
    """,
    split=[-1, 2, 4, 2, 2],
    whole=[-1, 8, 2, 2],
    **weights(
        stem=(8, 3, 3, 3),
        widen=(16, 8, 1, 1),
        spatial=(16, 1, 5, 5),
        excite=(16, 16, 1, 1),
        narrow=(8, 16, 1, 1),
        head=(4, 32),
    ),
)
SEGMENTER = on(
    ("n", 3, 8, 8),
    """
    a = Conv <pads = [1, 1, 1, 1]> (x, first)
    skip = Relu(a)
    b = Conv <strides = [2, 2], pads = [1, 1, 1, 1]> (skip, down)
    c = Relu(b)
    d = ConvTranspose <strides = [2, 2]> (c, up)
    e = Concat <axis = 1> (d, skip)
    f = Conv <pads = [1, 1, 1, 1]> (e, last)
    y = Softmax <axis = 1> (f)
    """,
    **weights(first=(8, 3, 3, 3), down=(8, 8, 3, 3), up=(8, 8, 2, 2), last=(3, 16, 3, 3)),
)
MODELS = {"classifier": CLASSIFIER, "segmenter": SEGMENTER}


def rewritten(model, data=PIXELS, **options):
    options = {"quantize": "minmax", "task": "other", "time_budget": 20, **options}
    return edgeopt.rewrite(model.SerializeToString(), data, preprocess="0..1", **options)


def error(model, found):
    """As a share of how much onnxruntime's outputs vary from image to image."""
    (wanted,) = by_onnxruntime(model, PLANES[: len(found)])
    return np.square(found - wanted).mean() / wanted.var(axis=0).mean()


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_training_and_keras_compute_batches_as_onnxruntime_does(model):
    wanted, graph = by_onnxruntime(model, PLANES[:3]), canonicalize(channels_last(read(model)))
    assert_close([execute(graph, [PLANES[:3].transpose(0, 2, 3, 1)])["y"].numpy()], wanted)
    keras = edgeopt.load(model.SerializeToString()).to_keras()
    assert_close([np.asarray(keras(PLANES[:3]))], wanted)
    assert sum(type(layer).__name__ == "Permute" for layer in keras.layers) <= 2


@pytest.mark.parametrize(
    ("name", "passes"),
    [
        ("classifier", "remove-se,hard-swish-to-relu6"),
        ("classifier", "prune-channels:ratio=0.2:of=parameters,cluster"),
        ("segmenter", "concat-to-add"),
    ],
)
def test_lossy_passes_apply_and_recover(name, passes):
    result = rewritten(MODELS[name], passes=passes)
    applied = [each["name"] for each in result.report["passes"] if each["lossy"]]
    assert applied == [each.partition(":")[0] for each in passes.split(",")]
    assert error(MODELS[name], outputs(result.tflite, PIXELS[:40])) < 0.2
    assert error(MODELS[name], np.asarray(result.to_keras()(PLANES[:40]))) < 0.2


def test_the_optimizer_finds_the_gate_and_the_hard_swish():
    result = rewritten(CLASSIFIER, optimize="latency", min_snr=10)
    sites = [(each.name, each.layers) for each in result.record.optimization.sites]
    assert sites == [("remove-se", ["h"]), ("hard-swish-to-relu6", ["b"])]
    assert error(CLASSIFIER, outputs(result.tflite, PIXELS[:40])) < 0.2


def test_channels_first_masks_supervise_training_in_int8(monkeypatch):
    from edgeopt.passes.quantize import trained

    losses, cross_entropy = [], trained._cross_entropy
    monkeypatch.setattr(trained, "_STEPS", 8)
    monkeypatch.setattr(
        trained, "_cross_entropy", lambda *a: losses.append(a[0]) or cross_entropy(*a)
    )
    (shares,) = by_onnxruntime(SEGMENTER, PLANES)
    result = rewritten(SEGMENTER, (PIXELS, shares.argmax(axis=1)), quantize="qat", task=None)
    assert error(SEGMENTER, outputs(result.tflite, PIXELS[:40])) < 0.05
    wanted = -np.log(shares.max(axis=1) + 1 / 256).ravel()
    found = cross_entropy(losses[0], shares.argmax(axis=1), shares)
    np.testing.assert_allclose(found, wanted, atol=1e-5)


def test_a_softmax_behind_a_transpose_is_distilled_by_its_logits():
    assert list(ends(canonicalize(channels_last(read(SEGMENTER)))).values()) == ["SOFTMAX"]


def test_a_faint_plane_of_a_channels_first_output_is_judged_by_itself(rng):
    b = Builder()
    planes = b.conv(b.input((1, 24, 24, 3)), np.diag([1, 1, 1e-3]).reshape(3, 1, 1, 3))
    graph = b.graph(b.transpose(planes, (0, 3, 1, 2)))
    pixels = rng.integers(0, 256, (100, 24, 24, 3), np.uint8)
    assert edgeopt.rewrite(graph, pixels, preprocess="0..1", quantize="minmax").withheld


def test_logits_of_many_classes_are_a_classifiers_without_labels(rng):
    logits = rng.normal(size=(64, 1000)).astype(np.float32)
    logits[np.arange(64), rng.permutation(1000)[:64]] = 30
    b = Builder()
    graph = b.graph(b.dense(b.input((1, 1000)), np.eye(1000)))
    report = edgeopt.evaluate(graph, logits, against=graph).report
    assert report["accuracy"]["agreement"] == 100
