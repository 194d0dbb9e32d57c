from edgeopt.ir.builder import Builder
from edgeopt.ir.graph import Graph
from edgeopt.ir.idioms import HARD_SWISH_BY_HAND
from edgeopt.ir.node import Node, Value
from edgeopt.ir.operands import is_real
from edgeopt.ir.ops.names import Op
from edgeopt.ir.pattern import Const, P
from edgeopt.ir.rewrite import RewriteRule, apply_rules, rule
from edgeopt.passes.base import Context, exact

_CLIP = (
    P(Op.MINIMUM, P(Op.RELU, "x"), Const("top")),
    P(Op.RELU, P(Op.MINIMUM, "x", Const("top"))),
)
_UNIT_CLIP = (
    P(Op.MINIMUM, P(Op.MAXIMUM, "x", Const(-1)), Const(1)),
    P(Op.MAXIMUM, P(Op.MINIMUM, "x", Const(1)), Const(-1)),
)
_HIGHEST_CLIP = 1e6  # a higher one stands for no limit


@exact("name-activations")
def name_activations(graph: Graph, context: Context) -> Graph:
    """Give each activation one spelling, however it was written by hand.

    x * RELU6(x + 3) / 6      becomes      HARD_SWISH(x)
    MAXIMUM(x, 0)             becomes      RELU(x)
    MAXIMUM(x, 0.1 * x)       becomes      LEAKY_RELU(x, 0.1)
    clip(x, 0, 1)             becomes      RELU6(6 * x) / 6, whose factors fold away
    """
    return apply_rules(
        graph,
        *(_named(Op.HARD_SWISH, pattern) for pattern in HARD_SWISH_BY_HAND),
        *(_named(Op.RELU_N1_TO_1, pattern) for pattern in _UNIT_CLIP),
        _named(Op.RELU, P(Op.MAXIMUM, "x", Const(0))),
        *(rule(pattern)(_clip) for pattern in _CLIP),
        _zero_to_one,
        _leaky,
    )


def _fits(node: Node, x: Value) -> bool:
    return is_real(node) and x.shape == node.output.shape


def _named(op: Op, pattern: P) -> RewriteRule:
    return rule(pattern)(lambda b, node, x: b.op(op, x) if _fits(node, x) else None)


def _clip(b: Builder, node: Node, x: Value, top: Value) -> Value | None:
    if not _fits(node, x) or top.size != 1 or not 0 < top.array.item() < _HIGHEST_CLIP:
        return None
    return _as_relu6(b, x, top.array.item())


@rule("RELU_0_TO_1")
def _zero_to_one(b: Builder, node: Node) -> Value | None:
    return _as_relu6(b, node.input, 1) if is_real(node) else None


def _as_relu6(b: Builder, x: Value, top: float) -> Value:
    return b.op(Op.RELU6, x) if top == 6 else b.mul(b.op(Op.RELU6, b.mul(x, 6 / top)), top / 6)


@rule(P(Op.MAXIMUM, "x", P(Op.MUL, "x", Const("slope"))))
def _leaky(b: Builder, node: Node, x: Value, slope: Value) -> Value | None:
    if not _fits(node, x) or slope.size != 1 or slope.array.item() > 1:
        return None
    return b.op(Op.LEAKY_RELU, x, alpha=slope.array.item())
