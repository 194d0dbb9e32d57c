"""A tiny model for each construct that edgeopt writes for the Edge TPU."""

from functools import cache

import numpy as np

import edgeopt
from edgeopt.ir.node import ACTIVATION
from edgeopt.ir.ops.names import Op
from tests.predicting import Net
from tests.unusual_graphs import float_lstm, int8_lstm

NEAREST, BILINEAR = Op.RESIZE_NEAREST_NEIGHBOR, Op.RESIZE_BILINEAR
MAP = (8, 8, 8)
MODELS = {}


def construct(name, build, shape=MAP):
    """It stands between two layers, unless its name starts with "last"."""

    def make():
        net = Net(*shape)
        y = build(net, layer(net, net.x, shape[-1]))
        return net.graph(y if name.startswith("last") else layer(net, y, 4))

    MODELS[name] = make


def layer(net, x, width):
    return net.c(x, width, 1) if x.rank == 4 else net.fc(x, width)


def other(net, x):
    return layer(net, net.x, x.channels)


def positive(net, x):
    return net.add(net.op(Op.LOGISTIC, x), 0.5)


def strided(net, x, begin, end, steps):
    return net.op(Op.STRIDED_SLICE, x, *map(net.ints, (begin, end, steps)))


def up(net, x, bias):
    return net.transpose_conv(x, net.random(8, 2, 2, 8), bias, (16, 16), stride=2)


def reduced(op, axes):
    return lambda net, x: net.op(op, x, net.ints(axes), keep_dims=True)


def softplus(net, x):
    return net.op(Op.LOG, net.add(net.op(Op.EXP, x), 1.0))


def layer_norm(net, x):
    mean = net.mean(x, (3,), True)
    variance = net.mean(net.op(Op.SQUARED_DIFFERENCE, x, mean), (3,), True)
    return net.mul(net.op(Op.SUB, x, mean), net.op(Op.RSQRT, net.add(variance, 1e-3)))


def attention(net, x):
    rows = net.reshape(x, (1, 64, 8))
    weights = net.op(Op.SOFTMAX, net.op(Op.BATCH_MATMUL, rows, rows, adj_y=True))
    return net.reshape(net.op(Op.BATCH_MATMUL, weights, rows), x.shape)


def on_frames(net, x):
    frames = net.reshape(x, (2, 4, 8, 8))
    return net.reshape(net.op(Op.RELU, net.c(frames, 8)), x.shape)


def on_five_axes(net, x):
    part = net.slice(net.reshape(x, (1, 2, 4, 8, 8)), (0, 0, 0, 0, 0), (1, 2, 4, 8, 4))
    return net.reshape(net.op(Op.TANH, part), (1, 8, 8, 4))


def with_its_own_relu(net, x):
    net.pool(Op.MAX_POOL_2D, x, 2)
    return net.like(net.nodes[-1], **{ACTIVATION: "RELU"})


def with_a_grid(net, x):
    return net.op(Op.EXP, net.add(net.op(Op.LOGISTIC, x), net.random(*x.shape)))


RING = [(0, 0), (1, 1), (1, 1), (0, 0)]
for op in (Op.RELU, Op.RELU6, Op.RELU_N1_TO_1):
    construct(f"conv with {op}", lambda n, x, op=op: n.op(op, n.c(x, 8)))
    construct(f"add with {op}", lambda n, x, op=op: n.op(op, n.add(x, other(n, x))))
    construct(f"{op} behind a pool", lambda n, x, op=op: n.op(op, n.pool(Op.AVERAGE_POOL_2D, x, 2)))
for op in (Op.LOGISTIC, Op.TANH, Op.HARD_SWISH, Op.GELU, Op.ELU, Op.ABS, Op.SQUARE):
    construct(op, lambda n, x, op=op: n.op(op, x))
for op in (Op.ADD, Op.SUB, Op.MUL, Op.MAXIMUM, Op.MINIMUM, Op.SQUARED_DIFFERENCE):
    construct(op, lambda n, x, op=op: n.op(op, x, other(n, x)))
for op in (Op.MEAN, Op.SUM, Op.REDUCE_MAX, Op.REDUCE_MIN):
    construct(f"{op} of a map", reduced(op, (1, 2)))
for op in (Op.AVERAGE_POOL_2D, Op.MAX_POOL_2D):
    construct(op, lambda n, x, op=op: n.pool(op, x, 3, 2, "SAME"))
for op in (NEAREST, BILINEAR):
    construct(op, lambda n, x, op=op: n.resize(op, x, (16, 16), half_pixel_centers=True))
    construct(
        f"{op} in tiles",
        lambda n, x, op=op: n.resize(op, x, (256, 256), half_pixel_centers=True),
        (64, 64, 4),
    )

construct("strided conv", lambda n, x: n.c(x, 8, stride=2))
construct("dilated conv", lambda n, x: n.c(x, 8, dilation=2))
construct("unequal dilation", lambda n, x: n.c(x, 8, dilation=(1, 2)))
construct("conv that stops short", lambda n, x: n.conv(x, n.random(8, 3, 1, 8), stride=2))
construct("grouped conv", lambda n, x: n.conv(x, n.random(8, 3, 3, 4)))
construct("depthwise", lambda n, x: n.depthwise(x, n.random(1, 3, 3, 8), n.random(8)))
construct("dilated depthwise", lambda n, x: n.depthwise(x, n.random(1, 3, 3, 8), dilation=2))
construct("transposed conv", lambda n, x: up(n, x, None))
construct("transposed conv with bias and relu", lambda n, x: n.op(Op.RELU, up(n, x, n.random(8))))
construct("pixel shuffle", lambda n, x: n.op(Op.DEPTH_TO_SPACE, x, block_size=2))
construct(
    Op.SPACE_TO_DEPTH,
    lambda n, x: n.pool(Op.MAX_POOL_2D, n.op(Op.SPACE_TO_DEPTH, x, block_size=2), 2),
)
construct("dense", lambda n, x: n.op(Op.RELU, n.fc(x, 8)), (16,))
construct("dense on a map", lambda n, x: n.op(Op.RELU, n.fc(x, 8)))
construct("flatten", lambda n, x: n.flat(x))
construct("unaligned flatten", lambda n, x: n.flat(x), (6, 6, 114))
construct("wide dense", lambda n, x: n.flat(x), (32, 32, 12))
construct("dense on a join", lambda n, x: n.concat([n.fc(x, 34_001), n.fc(x, 3)]), (8,))
construct("product with a matrix", lambda n, x: n.op(Op.BATCH_MATMUL, x, n.random(8, 8)), (8,))
construct("pool with its own relu", with_its_own_relu)
construct("swish", lambda n, x: n.mul(x, n.op(Op.LOGISTIC, x)))
construct("softplus", softplus)
construct("mish", lambda n, x: n.mul(x, n.op(Op.TANH, softplus(n, x))))
construct("leaky relu", lambda n, x: n.op(Op.LEAKY_RELU, x, alpha=0.1))
construct("prelu for each pixel", lambda n, x: n.prelu(x, n.random(*MAP)))
construct("square root", lambda n, x: n.op(Op.SQRT, positive(n, x)))
construct("division", lambda n, x: n.op(Op.DIV, other(n, x), positive(n, x)))
construct("squeeze-excite", lambda n, x: n.mul(x, n.op(Op.LOGISTIC, n.mean(x, (1, 2), True))))
construct(
    "lone batch norm",
    lambda n, x: n.op(Op.TANH, n.add(n.mul(n.op(Op.TANH, x), n.random(8)), n.random(8))),
)
construct("layer norm", layer_norm)
construct(Op.L2_NORMALIZATION, lambda n, x: n.op(Op.L2_NORMALIZATION, x), (16,))
construct("attention", attention)
construct("large mean", lambda n, x: n.mean(x, (1, 2), True), (128, 128, 4))
construct("mean of channels", lambda n, x: n.mul(x, n.mean(x, (3,), True)))
construct("halving", lambda n, x: n.resize(BILINEAR, x, (4, 4), half_pixel_centers=True))
construct("join of channels", lambda n, x: n.concat([x, n.op(Op.TANH, x)]))
construct("join of rows", lambda n, x: n.concat([x, other(n, x)], 1))
construct(Op.PACK, lambda n, x: n.op(Op.PACK, x, other(n, x), axis=1, values_count=2), (8,))
construct("slice of channels", lambda n, x: n.slice(n.op(Op.TANH, x), (0, 0, 0, 4), (1, 8, 8, 4)))
construct("crop", lambda n, x: strided(n, x, (0, 1, 1, 0), (1, 7, 7, 8), (1, 1, 1, 1)))
construct("every other pixel", lambda n, x: strided(n, x, (0, 1, 1, 0), (1, *MAP), (1, 2, 2, 1)))
construct(Op.SPLIT, lambda n, x: n.mul(*n.split(n.op(Op.TANH, x), 2)))
construct(Op.TRANSPOSE, lambda n, x: n.c(n.transpose(x, (0, 1, 3, 2)), 8))
construct("zero padding", lambda n, x: n.pool(Op.MAX_POOL_2D, n.pad(x, RING), 3))
construct("padding with ones", lambda n, x: n.op(Op.PADV2, x, n.ints(RING), 1.0))
construct("reflection", lambda n, x: n.op(Op.MIRROR_PAD, x, n.ints(RING), mode=0))
construct("frames", on_frames)
construct("five axes", on_five_axes)
construct("last softmax", lambda n, x: n.op(Op.SOFTMAX, x), (10,))
construct("last softmax on a map", lambda n, x: n.op(Op.SOFTMAX, x))
construct("last softmax of two classes", lambda n, x: n.op(Op.SOFTMAX, n.c(x, 2)))
construct("last arg-max", lambda n, x: n.op(Op.ARG_MAX, x, n.ints(3), dtype="int32"))
construct("last float tail", with_a_grid)
MODELS["last unrolled lstm"] = lambda: float_lstm(8)
MODELS["narrowed lstm"] = lambda: int8_lstm(1024, 8)


@cache
def rewritten(name):
    """The file holds what a user's would: only its accuracy is of no interest."""
    graph = MODELS[name]()
    if graph.is_quantized:
        return edgeopt.rewrite(graph)
    samples = np.random.default_rng(0).normal(size=(4, *graph.inputs[0].shape[1:]))
    return edgeopt.rewrite(graph, samples.astype(np.float32), quantize="minmax", task="other")
