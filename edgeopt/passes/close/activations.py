"""Smooth activations from LOGISTIC and TANH. Each form's numbers minimize its largest error."""

from __future__ import annotations

from functools import partial

from edgeopt.formats.building.activations import SELU_ALPHA, SELU_SCALE
from edgeopt.ir.builder import Builder
from edgeopt.ir.graph import Graph
from edgeopt.ir.node import ACTIVATION, Value
from edgeopt.ir.ops.names import Op
from edgeopt.passes.base import Context, close
from edgeopt.passes.close.replacing import Form, Forms, approximate


@close("approximate-gelu", error="at most 0.015")
def approximate_gelu(graph: Graph, context: Context) -> Graph:
    """Write GELU, with erf or with tanh, as x times a gate made of a sigmoid.

        GELU(x)      becomes      x * clip(1.019 LOGISTIC(1.662 x) - 0.009, 0, 1)

    That is off by 0.007. On data, x * LOGISTIC(1.773 x) is taken where it does as well in int8,
    and a gate with a TANH in it where that does better.
    """
    forms = _among(_gelu_clipped, _gelu_plain, _gelu_bent)
    return approximate(graph, context, {"gelu": forms, "gelu_tanh": forms})


@close("approximate-mish", error="at most 0.032")
def approximate_mish(graph: Graph, context: Context) -> Graph:
    """Write mish as x times a sigmoid.

        x * TANH(softplus(x))      becomes      x * LOGISTIC(PRELU(1.553 x + 0.363, 0.696))

    That is off by 0.007. On data, x * LOGISTIC(1.263 x + 0.574) is taken where it does as well in
    int8.
    """
    return approximate(graph, context, {"mish": _among(_mish_bent, _mish_plain)})


@close("approximate-elu", error="at most 0.005, and 0.008 for SELU")
def approximate_elu(graph: Graph, context: Context) -> Graph:
    """Write the curved half of ELU and SELU as two TANHs.

        ELU(x)      becomes      RELU(x) - 0.254 TANH(1.915 n) - 0.746 TANH(0.575 n)

    Here n is RELU(-x).
    """
    selu = partial(_elu, alpha=SELU_ALPHA, scale=SELU_SCALE)
    return approximate(graph, context, {"elu": _among(_elu), "selu": _among(selu)})


@close("approximate-softplus", error="at most 0.013")
def approximate_softplus(graph: Graph, context: Context) -> Graph:
    """Write softplus as a ReLU and a small bump round zero.

        LOG(1 + EXP(x))      becomes      RELU(x) + 2.509 LOGISTIC(-0.964 - 0.985 |x|)

    That is off by 0.0005, but uses only a quarter of the sigmoid's int8 steps. On data,
    RELU(x) + 1.362 LOGISTIC(-1.182 |x|) is taken where it does as well.
    """
    low = partial(_softplus, height=2.5088, slope=0.9845, shift=-0.9638)
    centred = partial(_softplus, height=1.3622, slope=1.1823, shift=0.0)
    return approximate(graph, context, {"softplus": _among(low, centred)})


def _among(*forms: Form) -> Forms:
    return lambda match, points: forms


def _gated(b: Builder, x: Value, slope: float, gate: Form, height: float = 1.0) -> Value:
    """x * gate(slope * x) / height, with factors at both ends, which the weights there absorb."""
    z = b.mul(x, slope)
    return b.mul(b.mul(z, gate(z)), 1 / (slope * height))


def _gelu_plain(b: Builder, x: Value) -> Value:
    return _gated(b, x, 1.7731, partial(b.op, Op.LOGISTIC))


def _gelu_clipped(b: Builder, x: Value) -> Value:
    """A sigmoid's tails are too heavy, and most of a GELU's inputs lie in one."""
    tail = 0.0092
    stretch = 6 / (1 - 2 * tail)

    def gate(z: Value) -> Value:
        stretched = b.mul(b.op(Op.LOGISTIC, z), stretch)
        return b.add(stretched, -tail * stretch, **{ACTIVATION: "RELU6"})

    return _gated(b, x, 1.6622, gate, height=6)


def _gelu_bent(b: Builder, x: Value) -> Value:
    def gate(z: Value) -> Value:
        return b.op(Op.LOGISTIC, b.mul(b.op(Op.SUB, z, b.mul(b.op(Op.TANH, z), 0.5)), 7.0314))

    return _gated(b, x, 0.4461, gate)


def _mish_plain(b: Builder, x: Value) -> Value:
    return _gated(b, x, 1.2625, lambda z: b.op(Op.LOGISTIC, b.add(z, 0.5744)))


def _mish_bent(b: Builder, x: Value) -> Value:
    def gate(z: Value) -> Value:
        return b.op(Op.LOGISTIC, b.op(Op.LEAKY_RELU, b.add(z, 0.3632), alpha=0.6963))

    return _gated(b, x, 1.5531, gate)


def _elu(b: Builder, x: Value, alpha: float = 1.0, scale: float = 1.0) -> Value:
    def part(slope: float, height: float) -> Value:
        below = b.mul(x, -slope, **{ACTIVATION: "RELU"})
        return b.mul(b.op(Op.TANH, below), -height * alpha * scale)

    above = b.op(Op.RELU, x) if scale == 1 else b.mul(x, scale, **{ACTIVATION: "RELU"})
    return b.add(above, b.add(part(1.9148, 0.2538), part(0.5753, 0.7462)))


def _softplus(b: Builder, x: Value, height: float, slope: float, shift: float) -> Value:
    z = b.mul(b.op(Op.ABS, x), -slope)
    bump = b.op(Op.LOGISTIC, b.add(z, shift) if shift else z)
    return b.add(b.op(Op.RELU, x), b.mul(bump, height))
