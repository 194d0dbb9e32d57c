import numpy as np

from edgeopt.ir.builder import Builder
from edgeopt.ir.graph import Graph
from edgeopt.ir.node import ACTIVATION, Node, Value
from edgeopt.ir.operands import is_real
from edgeopt.ir.ops.names import Op
from edgeopt.ir.pattern import Const, P
from edgeopt.ir.rewrite import apply_rules, rule
from edgeopt.passes.base import Context, exact

_ROUNDING = 2e-7  # by which a product such as 6 * (1 / 6) may miss 1


@exact("merge-arithmetic")
def merge_arithmetic(graph: Graph, context: Context) -> Graph:
    """Bring any run of arithmetic with constants to at most one MUL and one ADD.

    x -> SUB(m) -> DIV(s) -> MUL(k)      becomes      x -> MUL(k / s) -> ADD(-m * k / s)
    NEG(x), SQUARE(x), POW(x, 2)         become       MUL(x, -1), MUL(x, x), MUL(x, x)
    """
    rules = _subtract, _subtract_from, _divide, _negate, _square, _power, _merge, _distribute
    return apply_rules(graph, *rules, _neutral)


def _fused(node: Node) -> dict[str, str]:
    return {ACTIVATION: node.activation}


@rule(P(Op.SUB, "x", Const("c"), fused=True))
def _subtract(b: Builder, node: Node, x: Value, c: Value) -> Value | None:
    return b.add(x, -c.array, **_fused(node)) if is_real(node) else None


@rule(P(Op.SUB, Const("c"), "x", fused=True))
def _subtract_from(b: Builder, node: Node, x: Value, c: Value) -> Value | None:
    return b.add(b.mul(x, -1), c, **_fused(node)) if is_real(node) else None


@rule(P(Op.DIV, "x", Const("c"), fused=True))
def _divide(b: Builder, node: Node, x: Value, c: Value) -> Value | None:
    has_inverse = is_real(node) and (abs(c.array) > 1e-30).all()
    return b.mul(x, 1 / c.array, **_fused(node)) if has_inverse else None


@rule(Op.NEG)
def _negate(b: Builder, node: Node) -> Value | None:
    return b.mul(node.input, -1) if is_real(node) else None


@rule(Op.SQUARE)
def _square(b: Builder, node: Node) -> Value | None:
    return b.mul(node.input, node.input) if is_real(node) else None


@rule(P(Op.POW, "x", Const(2)))
def _power(b: Builder, node: Node, x: Value) -> Value | None:
    return b.mul(x, x) if is_real(node) and x.shape == node.output.shape else None


def _stay_small(first: Value, second: Value) -> bool:
    """A row and a column would combine into a whole map of constants."""
    return bool(np.broadcast(first.array, second.array).size <= max(first.size, second.size))


@rule(
    P((Op.ADD, Op.MUL), P((Op.ADD, Op.MUL), "x", Const("c"), name="inner"), Const("d"), fused=True)
)
def _merge(b: Builder, node: Node, inner: Node, x: Value, c: Value, d: Value) -> Value | None:
    if inner.op != node.op or not is_real(node) or not _stay_small(c, d):
        return None
    return b.like(node, x, c.array + d.array if node.op == Op.ADD else c.array * d.array)


@rule(P(Op.MUL, P(Op.ADD, "x", Const("c")), Const("d"), fused=True))
def _distribute(b: Builder, node: Node, x: Value, c: Value, d: Value) -> Value | None:
    if not is_real(node) or not _stay_small(c, d):
        return None
    return b.add(b.mul(x, d), c.array * d.array, **_fused(node))


@rule(P((Op.ADD, Op.MUL), "x", Const("c")))
def _neutral(b: Builder, node: Node, x: Value, c: Value) -> Value | None:
    if not is_real(node) or x.shape != node.output.shape:
        return None
    neutral = not c.array.any() if node.op == Op.ADD else (abs(c.array - 1) < _ROUNDING).all()
    return x if neutral else None
