"""Pictures of four colours, models that tell them apart, and LiteRT alone to judge a file."""

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from edgeopt.data.preprocess import Preprocess
from edgeopt.ir.builder import Builder
from edgeopt.ir.ops.names import Op

COLOURS = np.array([[40, 50, 30], [100, 80, 45], [170, 130, 70], [120, 150, 140]])


def draw(count, seed=0, classes=(0, 1, 2, 3)):
    labels = np.resize(classes, count)
    noise = np.random.default_rng(seed).integers(-30, 31, (count, 8, 8, 3))
    return (COLOURS[labels][:, None, None] + noise).astype(np.uint8), labels


def logits(b, x, prepare, seen=None, **norm):
    """Of the nearest colour under `prepare`. A BatchNorm in front has seen images under `seen`."""
    prepare, seen = (
        Preprocess.parse(p).apply if isinstance(p, str) else p for p in (prepare, seen)
    )
    pixels, labels = draw(200)
    x = b.conv(x, np.eye(3).reshape(3, 1, 1, 3))
    if seen:
        mean, variance = (f(seen(pixels), axis=(0, 1, 2)) for f in (np.mean, np.var))
        x = b.op(Op.BATCH_NORM, x, np.sqrt(variance + 1e-3), mean, mean, variance, **norm)
    centres = np.array([prepare(pixels[labels == n]).mean(axis=(0, 1, 2)) for n in range(4)])
    middle = centres.mean(axis=0)
    weights = 4 * (centres - middle) / centres.var(axis=0).sum()
    return b.dense(b.mean(x, (1, 2)), weights, -(weights * (centres + middle)).sum(axis=1) / 2)


def classifier(prepare="0..1", seen=None, last=Op.SOFTMAX, rescale=None, **norm):
    b = Builder()
    x = b.input((1, 8, 8, 3), "image")
    x = logits(b, b.mul(x, rescale) if rescale else x, prepare, seen, **norm)
    if last == Op.ARG_MAX:
        return b.graph(b.op(last, x, b.ints(1), dtype=np.int32))
    return b.graph(b.op(last, x) if last else x)


def outputs(content, *frames):
    interpreter = Interpreter(model_content=content)
    interpreter.allocate_tensors()
    (port,), results = interpreter.get_output_details(), []
    for sample in zip(*frames):
        for given, frame in zip(interpreter.get_input_details(), sample, strict=True):
            interpreter.set_tensor(given["index"], frame[None])
        interpreter.invoke()
        results.append(interpreter.get_tensor(port["index"])[0].astype(float))
    scale, zero_point = port["quantization"]
    return (np.array(results) - zero_point) * (scale or 1)


def accuracy(result):
    """On camera bytes that it has not seen."""
    pixels, labels = draw(200, seed=99)
    return 100 * np.mean(outputs(result.tflite, pixels).argmax(axis=1) == labels)
