"""Small lowered graphs with the faults that quantization has to survive, and data for them."""

import numpy as np

from edgeopt.data.load import open_data
from edgeopt.ir.builder import Builder
from edgeopt.ir.ops.names import Op
from edgeopt.passes.lower import lower
from edgeopt.passes.quantize.plan import Scheme
from edgeopt.passes.quantize.tuned import Calibrator, Recipe
from edgeopt.runtime.litert import Runner
from edgeopt.targets.catalog import get_target


def w(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape) / np.sqrt(np.prod(shape[1:]))


def activate(b, x, name):
    return b.mul(x, b.op(Op.LOGISTIC, x)) if name == "swish" else b.op(name, x)


def lopsided(activation, target="edgetpu"):
    """One channel of the stem is 100 times wider than the rest; the next layer scales it back."""
    b = Builder()
    gain = np.array([100.0] + [1.0] * 15)
    b.layer = "stem"
    x = b.conv(b.input((1, 12, 12, 3)), w(16, 3, 3, 3) * gain[:, None, None, None], w(1, 16)[0])
    x = activate(b, x, activation)
    b.layer = "depthwise"
    x = b.depthwise(x, 4 * w(1, 3, 3, 16) / gain)
    b.layer = "head"
    return lower(b.graph(b.conv(b.op(Op.RELU, x), w(4, 1, 1, 16))), get_target(target))


def data_for(graph, count=64, seed=0, arrays=None):
    shapes = [value.shape for value in graph.inputs]
    if arrays is None:
        arrays = np.random.default_rng(seed).normal(size=(count, *shapes[0][1:]))
    return open_data(arrays.astype(np.float32), shapes, [value.shape for value in graph.outputs])


def calibrated(graph, target="edgetpu", data=None):
    return calibrator(graph, target, data).config(Recipe())


def calibrator(graph, target="edgetpu", data=None):
    return Calibrator(graph, Scheme(get_target(target)), data or data_for(graph))


def equalized(graph, data, weighed=False):
    """In float, with no copies of channels."""
    return calibrator(graph, "cpu", data).config(Recipe(equalized=True, weighed=weighed)).ideal


def noise(original, candidate, data):
    """The squared error of the first output, as a share of its variance."""
    exact, got = (np.stack([out[0] for out in Runner(g).map(data)]) for g in (original, candidate))
    return float(np.square(got - exact).mean() / exact.var())
