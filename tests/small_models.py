"""Small graphs for the tests of the API, the commands and the reports."""

import numpy as np

from edgeopt.formats.tflite.writer import write_tflite
from edgeopt.ir.builder import Builder
from edgeopt.ir.graph import Source
from edgeopt.ir.ops.names import Op
from edgeopt.runtime.litert import Runner


def classifier(name="tiny", layer="swish", activation=Op.HARD_SWISH, width=8, seed=0):
    """For 16x16 RGB images of 0..1. Its activation does not map as it stands."""
    rng = np.random.default_rng(seed)
    kernels = rng.normal(0, 0.3, (width, 3, 3, 3)), rng.normal(0, width**-0.5, (width, 1, 1, width))

    def trunk(layer):
        b = Builder()
        x = b.input((1, 16, 16, 3))
        b.layer = "stem"
        x = b.conv(x, kernels[0])
        b.layer = layer
        x = b.op(activation, x)
        b.layer = "head"
        return b, b.mean(b.conv(x, kernels[1]), (1, 2))

    # The head is centred on the images, so that each class is some image's answer.
    b, x = trunk("plain")
    features = np.concatenate([out for (out,) in Runner(b.graph(x)).map(images()[:, None] / 255)])
    weights = rng.normal(size=(3, width))
    weights *= 2 / (features @ weights.T).std(axis=0)[:, None]
    b, x = trunk(layer)
    scores = b.op(Op.SOFTMAX, b.dense(x, weights, -weights @ features.mean(axis=0)))
    return b.graph(scores, source=Source(name))


def too_large(name="large"):
    """It needs more cache than an Edge TPU has."""
    b = Builder()
    x = b.input((1, 4, 4, 512))
    weights = np.full((512, 3, 3, 512), 1e-3, np.float32)
    for _ in range(4):
        x = b.conv(x, weights)
    return b.graph(x, source=Source(name))


def saved(graph, folder):
    path = folder / f"{graph.source.name}.tflite"
    path.write_bytes(write_tflite(graph))
    return path


def images(count=48, seed=0):
    rng = np.random.default_rng(seed)
    colours = rng.integers(0, 200, (count, 1, 1, 3))
    return (colours + rng.integers(0, 56, (count, 16, 16, 3))).astype(np.uint8)


def quick(**keywords):
    """The keywords of a rewrite of `classifier` that takes a moment."""
    return {"data": images(), "preprocess": "0..1", "quantize": "minmax", "max_drop": 9, **keywords}


def missing_the_budget():
    """By a metric that only the float model satisfies."""

    def finer_than_int8(targets, outputs):
        return 100 * np.mean(np.abs(outputs[0] * 256 - np.rint(outputs[0] * 256)) > 1e-4)

    return quick(metric=finer_than_int8)
