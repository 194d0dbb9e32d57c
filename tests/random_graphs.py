"""Seeded random models, made of the blocks that the exact passes look for, and near misses."""

from dataclasses import replace

import numpy as np

from edgeopt.ir.builder import Builder
from edgeopt.ir.node import Node, Value
from edgeopt.ir.ops.names import Op
from edgeopt.ir.rewrite import apply_rules, rule
from edgeopt.passes.quantize.apply import apply
from edgeopt.passes.quantize.plan import Scheme, make_plan
from edgeopt.passes.quantize.statistics import collect
from edgeopt.runtime.litert import Runner
from edgeopt.targets.catalog import get_target

CORNERS = ({}, {"half_pixel_centers": True}, {"align_corners": True})
RESIZES = (Op.RESIZE_BILINEAR, Op.RESIZE_NEAREST_NEIGHBOR)


class Maker(Builder):
    """A builder with random weights. Each block takes a map and gives one."""

    def __init__(self, seed=0):
        super().__init__()
        self.rng = np.random.default_rng(seed)
        self.maps = []

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def normal(self, *shape):
        return self.rng.normal(size=shape)

    def filters(self, *shape):
        return self.normal(*shape) / np.sqrt(np.prod(shape[1:]))

    def plain_conv(self, x, channels=8, size=3, **window):
        weights = self.filters(channels, size, size, x.channels)
        return self.conv(x, weights, self.normal(channels) / 4, **window)

    def batch_norm(self, x):
        gamma, beta, mean, spread = self.normal(4, x.channels) / 2
        return self.op(Op.BATCH_NORM, x, gamma + 1, beta, mean, spread**2 + 0.5)

    def fuse(self, x, activation):
        last = self.nodes[-1]
        attrs = {**last.attrs, "fused_activation_function": activation}
        self.nodes[-1] = replace(last, attrs=attrs)
        return x

    def opaque(self, op, inputs, shape, **attrs):
        output = Value(self.name(op.lower()), tuple(shape))
        self.nodes.append(Node(op, tuple(inputs), (output,), attrs, self.layer))
        return output

    def strided(self, x, begin, end, steps, **masks):
        return self.op(Op.STRIDED_SLICE, x, *map(self.ints, (begin, end, steps)), **masks)

    def keras_upsampling(self, x, factors=(2, 2)):
        for axis, factor in zip((1, 2), factors):
            shape, multiples = list(x.shape), [1] * 5
            multiples[axis + 1] = factor
            spread = self.reshape(x, (*shape[: axis + 1], 1, *shape[axis + 1 :]))
            shape[axis] *= factor
            x = self.reshape(self.op(Op.TILE, spread, self.ints(multiples)), shape)
        return x

    def through_the_batch(self, x, rate, padding="SAME"):
        reach = rate if padding == "SAME" else 0
        extra = [-(side + 2 * reach) % rate for side in x.shape[1:3]]
        block = self.ints([rate, rate])
        x = self.op(Op.SPACE_TO_BATCH_ND, x, block, self.ints([(reach, reach + e) for e in extra]))
        x = self.plain_conv(x, padding="VALID")
        x = self.op(Op.RELU, x) if self.pick(0, 0, 1) else x
        return self.op(Op.BATCH_TO_SPACE_ND, x, block, self.ints([(0, e) for e in extra]))


def convolution(m, x):
    count = m.pick(1, 1, *(n for n in (2, 3, x.channels) if x.channels % n == 0))
    kernel = m.pick(1, 2, 3), m.pick(1, 3)
    window = m.pick({}, {"stride": 2}, {"dilation": 2}, {"dilation": (2, m.pick(1, 3, 4))})
    window["padding"] = m.pick("SAME", "VALID") if min(x.shape[1:3]) > 9 else "SAME"
    if m.pick(0, 0, 1):
        channels = x.channels * m.pick(1, 2)
        y = m.depthwise(x, m.normal(1, *kernel, channels) / 2, m.normal(channels), **window)
    else:
        channels = count * m.pick(1, 2, 4)
        weights = m.filters(channels, *kernel, x.channels // count)
        y = m.conv(x, weights, m.normal(channels), **window)
    return m.fuse(y, m.pick("NONE", "NONE", "NONE", "RELU", "RELU6"))


def transposed_convolution(m, x):
    weights = m.filters(4, *[m.pick(2, 3)] * 2, x.channels)
    y = m.transpose_conv(x, weights, m.normal(4), [2 * side for side in x.shape[1:3]], stride=2)
    return m.fuse(y, m.pick("NONE", "RELU"))


def dense_on_a_map(m, x):
    if m.pick(0, 1):
        return m.dense(x, m.filters(5, x.channels), m.normal(5))
    return m.op(Op.BATCH_MATMUL, x, m.filters(4, x.channels).T)


def arithmetic(m, x):
    c = m.pick(0.5, -2.0, 1.0, m.normal(x.channels), m.normal(x.shape[2], 1))
    c = np.sign(c) * (np.abs(c) + 0.5) if np.ndim(c) else c
    op = m.pick(Op.ADD, Op.MUL, Op.MUL, Op.SUB, Op.DIV)
    y = m.op(op, *(m.pick((x, c), (c, x)) if op != Op.DIV else (x, c)))
    return m.fuse(y, m.pick("NONE", "NONE", "NONE", "RELU", "RELU6"))


def activation(m, x):
    return m.pick(
        lambda: m.op(m.pick(Op.RELU, Op.RELU6, Op.TANH, Op.ABS, Op.NEG, Op.HARD_SWISH), x),
        lambda: m.op(Op.HARD_SWISH, x),
        lambda: m.op(Op.LEAKY_RELU, x, alpha=0.1),
        lambda: m.prelu(x, m.normal(*m.pick(x.shape[1:], x.shape[3:])) / 4),
        lambda: m.mul(x, m.op(Op.DIV, m.op(Op.RELU6, m.add(x, m.pick(3, 3, 2))), 6)),
        lambda: m.op(Op.MINIMUM, m.op(Op.MAXIMUM, x, m.pick(0, -1)), m.pick(1, 6, 2.5)),
        lambda: m.op(Op.MAXIMUM, x, m.mul(x, m.pick(0.2, 1.5))),
        lambda: m.op(Op.SQUARE, m.op(Op.TANH, x)),
    )()


def normalization(m, x):
    return m.batch_norm(m.op(Op.DROPOUT, x) if m.pick(0, 1) else x)


def squeeze_excite(m, x):
    gate = m.plain_conv(m.mean(x, (1, 2), keep_dims=True), x.channels, 1)
    return m.mul(x, m.mul(m.op(Op.RELU6, m.add(gate, 3)), 1 / 6))


def join(m, x):
    other = m.pick(*(value for value in m.maps if value.shape[:3] == x.shape[:3]))
    if other.shape == x.shape and m.pick(0, 1):
        return m.op(m.pick(Op.ADD, Op.SUB, Op.MAXIMUM), x, other)
    return m.concat([x, other])


def pool(m, x):
    y = m.pool(m.pick(Op.MAX_POOL_2D, Op.AVERAGE_POOL_2D), x, m.pick(2, 3), m.pick(1, 2), "SAME")
    return m.fuse(y, m.pick("NONE", "RELU"))


def enlargement(m, x):
    factors = m.pick((2, 2), (2, 2), (4, 4), (1, 2), (3, 2))
    if m.pick(0, 0, 1):
        return m.keras_upsampling(x, factors)
    size = np.multiply(x.shape[1:3], factors).tolist()
    return m.resize(m.pick(*RESIZES), x, size, **m.pick(*CORNERS[:2]))


def padding(m, x):
    widths = m.ints([(0, 0), *m.rng.integers(min(2, *x.shape[1:3]), size=(2, 2)), (0, 0)])
    return m.pick(
        lambda: m.op(Op.PAD, x, widths),
        lambda: m.op(Op.PADV2, x, widths, m.pick(0, 0.5)),
        lambda: m.op(Op.MIRROR_PAD, x, widths, mode=m.pick(0, 1)),
    )()


def selection(m, x):
    axis = m.pick(1, 2, 3)
    side = x.shape[axis]
    sizes = m.ints([side // 2 + 1, -1] if side > 2 else [side])
    steps = [1, m.pick(1, 2), m.pick(2, 3, -1), m.pick(1, -1)]
    return m.pick(
        lambda: m.strided(x, [0] * 4, [0] * 4, steps, begin_mask=15, end_mask=15),
        lambda: m.op(Op.GATHER, x, m.ints(m.rng.integers(side, size=min(side, 12))), axis=axis),
        lambda: m.op(Op.SPLIT_V, x, sizes, m.ints(axis), num_splits=sizes.size),
        lambda: m.reshape(m.op(Op.UNPACK, x, axis=3, num=x.channels), (*x.shape[:3], 1)),
    )()


def shuffle(m, x):
    x = m.plain_conv(x, 12, 1)
    if m.pick(0, 1):
        return m.op(Op.DEPTH_TO_SPACE, x, block_size=2)
    return m.reshape(m.transpose(m.reshape(x, (*x.shape[:3], 3, 4)), (0, 1, 2, 4, 3)), x.shape)


def channels_first(m, x):
    x = m.transpose(x, (0, 3, 1, 2))
    for _ in range(m.pick(0, 1, 2, 3)):
        x = m.pick(
            lambda x: m.op(Op.RELU, x),
            lambda x: m.mul(x, m.normal(x.shape[1], 1, 1)),
            lambda x: m.add(x, m.op(Op.TANH, x)),
            lambda x: m.mul(x, m.op(Op.LOGISTIC, m.mean(x, (2, 3), keep_dims=True))),
            lambda x: m.concat([x, m.op(Op.TANH, x)], m.pick(1, 2)),
            lambda x: m.pad(x, [(0, 0), (0, 1), (1, 0), (0, 2)]),
            lambda x: m.slice(x, (0, 0, x.shape[2] // 3, 0), (1, -1, -1, -1)),
            lambda x: m.split(m.concat([x, m.op(Op.RELU, x)], 1), 2, 1)[1],
        )(x)
    return m.transpose(x, (0, 2, 3, 1))


def dilation(m, x):
    return m.through_the_batch(x, m.pick(2, 3), "VALID" if min(x.shape[1:3]) > 7 else "SAME")


GROWING = (transposed_convolution, enlargement, shuffle)
BLOCKS = (
    *[convolution] * 4,
    *[arithmetic, activation] * 3,
    *[normalization, join] * 2,
    *(dense_on_a_map, squeeze_excite, pool, padding, selection, channels_first, dilation),
)


def random_graph(seed, length=10):
    m = Maker(seed)
    x = m.input((1, *m.rng.integers(5, 14, 2).tolist(), m.pick(3, 4, 6)))
    for index in range(length):
        m.layer = f"block{index}"
        m.maps.append(x)
        x = m.pick(*BLOCKS, *(GROWING if x.size < 1500 else ()))(m, x)
    m.layer = "head"
    x = m.pick(
        lambda: x,
        lambda: m.op(Op.SOFTMAX, m.plain_conv(x, 2, 1)),
        lambda: m.dense(m.reshape(x, (1, -1)), m.filters(3, x.size)),
        lambda: m.dense(
            m.op(Op.SQUEEZE, m.mean(x, (1, 2), True), squeeze_dims=(1, 2)), m.filters(3, x.channels)
        ),
    )()
    return m.graph(x, *m.pick((), (), (m.pick(*m.maps[1:]),)))


def spelled_out(graph):
    """BatchNorm, Dropout and int8 weights in plain float ops, without the passes under test."""
    packed = (value for node in graph.nodes for value in node.inputs if value.is_constant)
    graph = graph.substitute({v: Value.constant(v.name, v.real) for v in packed if v.quant})

    @rule((Op.BATCH_NORM, Op.DROPOUT))
    def spell(b, node):
        if node.op == Op.DROPOUT:
            return b.mul(node.input, 1)
        x, gamma, beta, mean, variance = node.inputs
        deviation = np.sqrt(variance.array + node.attrs["epsilon"])
        return b.add(b.mul(b.op(Op.DIV, b.op(Op.SUB, x, mean), deviation), gamma), beta)

    return apply_rules(graph, spell)


def quantized(graph, inputs):
    """In int8 op for op, as a converter would give it, with the ranges that these inputs reach."""
    ranges = {name: seen.range() for name, seen in collect(graph, [inputs]).items()}
    return apply(graph, make_plan(graph, Scheme(get_target("cpu")), ranges))


def steps_apart(before, after, inputs):
    """How far each output number of two quantized models lies apart."""
    pairs = zip(Runner(before, raw=True)(*inputs), Runner(after, raw=True)(*inputs), strict=True)
    return np.concatenate([np.abs(a.astype(int) - b).ravel() for a, b in pairs])
