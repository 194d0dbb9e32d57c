"""Square roots and division, from RSQRT. In float they stay exact: the error is int8's."""

from __future__ import annotations

from functools import partial

from edgeopt.ir.builder import Builder
from edgeopt.ir.graph import Graph
from edgeopt.ir.node import Value
from edgeopt.ir.ops.names import POOLS, REDUCTIONS, RESHAPES, RESIZES, Op
from edgeopt.ir.rewrite import require
from edgeopt.passes.base import Context, close
from edgeopt.passes.close.matches import FunctionMatch
from edgeopt.passes.close.replacing import Form, Points, approximate

_TINY = 1e-20  # keeps RSQRT(0) finite in float, and so its product with 0 a number
_NEVER_NEGATIVE = {Op.ABS, Op.EXP, Op.LOGISTIC, Op.RELU, Op.RELU6, Op.RSQRT, Op.SOFTMAX, Op.SQRT}
_NEVER_NEGATIVE |= {Op.SQUARED_DIFFERENCE}
_KEEP_THE_SIGN = {*POOLS, *REDUCTIONS, *RESHAPES, *RESIZES, Op.TRANSPOSE, Op.SLICE, Op.PAD}
_KEEP_THE_SIGN |= {Op.ADD, Op.MUL, Op.DIV, Op.MINIMUM, Op.CONCATENATION}


@close("approximate-sqrt", error="none in float; in int8, up to 4% of the largest root")
def approximate_sqrt(graph: Graph, context: Context) -> Graph:
    """Write a square root with the reciprocal root, which the device has.

        SQRT(v)      becomes      v * RSQRT(v)

    In int8 RSQRT keeps only 16 steps for the largest v. On data, a step of Newton's method follows
    where that lowers the error.
    """
    return approximate(graph, context, {"sqrt": lambda match, points: (_root, _refined_root)})


@close("approximate-division", error="none in float; in int8 it is measured, and must be small")
def approximate_division(graph: Graph, context: Context) -> Graph:
    """Write a division by a tensor of one sign as two products with its reciprocal root.

        DIV(a, b)      becomes      a * RSQRT(b) * RSQRT(b)

    The data shows the divisor's sign, or else the ops that compute it must. A division stays if
    the sign changes, or if divisors come so near zero that int8 would lose the quotients.
    """
    never_negative = _never_negative(graph) if any(n.op == Op.DIV for n in graph.nodes) else set()

    def forms(match: FunctionMatch, points: Points | None) -> list[Form]:
        if points is None:
            require(match.operands[1] in never_negative, "only data can show its divisor's sign")
        else:
            require(points[1].min() >= 0 or points[1].max() <= 0, "its divisor changes sign")
        is_negative = points is not None and points[1].min() < 0
        return [partial(_quotient, is_negative, in_turn) for in_turn in (True, False)]

    return approximate(graph, context, {"division": forms})


def _root(b: Builder, v: Value) -> Value:
    return b.mul(v, b.op(Op.RSQRT, b.add(v, _TINY)))


def _refined_root(b: Builder, v: Value) -> Value:
    inverse = b.op(Op.RSQRT, b.add(v, _TINY))
    root = b.mul(v, inverse)
    again = b.mul(b.mul(root, root), inverse)  # with three times the rounding error of `inverse`
    return b.add(b.mul(root, 1.5), b.mul(again, -0.5))


def _quotient(is_negative: bool, in_turn: bool, b: Builder, top: Value, bottom: Value) -> Value:
    inverse = b.op(Op.RSQRT, b.mul(bottom, -1) if is_negative else bottom)
    y = b.mul(b.mul(top, inverse), inverse) if in_turn else b.mul(top, b.mul(inverse, inverse))
    return b.mul(y, -1) if is_negative else y


def _never_negative(graph: Graph) -> set[Value]:
    known: set[Value] = set()
    for node in graph.nodes:
        operands = (value for value in node.inputs if value.is_float)
        signs = [(v.array >= 0).all() if v.is_constant else v in known for v in operands]
        if (
            node.op in _NEVER_NEGATIVE
            or node.activation in ("RELU", "RELU6")
            or (node.op == Op.MUL and len(set(node.inputs)) == 1)
            or (node.op == Op.PRELU and node.only_input_varies and node.inputs[1].array.max() <= 0)
            or (node.op == Op.MAXIMUM and any(signs))
            or (node.op in _KEEP_THE_SIGN and all(signs))
        ):
            known.update(node.outputs)
    return known
