from dataclasses import dataclass, replace
from math import isclose, prod

from edgeopt.ir.builder import Builder
from edgeopt.ir.graph import Graph, substitute
from edgeopt.ir.node import Node, Value
from edgeopt.ir.operands import constant_last, has_real_weights, is_real
from edgeopt.ir.ops.names import JOINS, POOLS, REDUCTIONS, RESHAPES, RESIZES, Op
from edgeopt.passes.base import Context, exact

# f(k * x) = k * f(x) for any k > 0, whatever the op's constants.
_PASS_ON = frozenset(
    {
        *(*POOLS, *REDUCTIONS, *RESIZES, *RESHAPES, Op.RELU, Op.LEAKY_RELU, Op.PRELU),
        *(Op.PAD, Op.MIRROR_PAD, Op.TILE, Op.TRANSPOSE, Op.SLICE, Op.STRIDED_SLICE),
        *(Op.SPLIT, Op.SPLIT_V, Op.UNPACK, Op.SPACE_TO_DEPTH, Op.DEPTH_TO_SPACE),
    }
)
# The same, provided that every input has the factor. Unequal factors could pass a concatenation
# too, but its inputs share one int8 scale, and the smaller one would lose bits.
_JOIN = frozenset({Op.ADD, Op.SUB, Op.MAXIMUM, Op.MINIMUM, *JOINS})
# Factors, alone and multiplied, that float32 weights can take without losing their range.
_LARGEST, _LARGEST_PRODUCT = 1e6, 1e9
_ALIKE = 1e-6  # factors this close differ only by rounding


@dataclass(frozen=True)
class _PendingScale:
    """The factor that a value lacks once these MULs are gone."""

    factor: float = 1.0
    origins: frozenset[Node] = frozenset()


@exact("carry-factors")
def carry_factors(graph: Graph, context: Context) -> Graph:
    """Carry a MUL by one positive number forward into the next weights, however far they are.

        MUL(1/6) -> MEAN -> CONV_2D(w)      becomes      MEAN -> CONV_2D(w / 6)

    It passes pools, means, resizes, ReLU, products and joins. The MUL stays where any path from it
    ends elsewhere than in weights.
    """
    movable = {node for node in graph.nodes if _is_factor(node)}
    while movable:
        pending, stuck = _trace(graph, movable)
        if not stuck:
            return _carried(graph, movable, pending)
        movable -= stuck
    return graph


def _is_factor(node: Node) -> bool:
    if node.op != Op.MUL or node.activation != "NONE" or not is_real(node):
        return False
    x, c = constant_last(node)
    same_shape = not x.is_constant and x.shape == node.output.shape
    return same_shape and c.is_constant and c.size == 1 and 1 / _LARGEST < c.array.item() < _LARGEST


def _trace(graph: Graph, movable: set[Node]) -> tuple[dict[Value, _PendingScale], set[Node]]:
    """The scale pending on each value, and the MULs whose factors would get stuck."""
    pending: dict[Value, _PendingScale] = {}
    stuck: set[Node] = set()
    for node in graph.nodes:
        if node not in movable and not any(value in pending for value in node.inputs):
            continue
        incoming = [pending.get(value, _PendingScale()) for value in node.variables]
        origins = frozenset().union(*(scale.origins for scale in incoming))
        factors = [scale.factor for scale in incoming]
        if node in movable:
            factor = factors[0] * constant_last(node)[1].array.item()
            pending[node.output] = _PendingScale(factor, origins | {node})
        elif _absorber(node):
            continue
        elif (passed := _passed_on(node, factors)) is None:
            stuck |= origins
        else:
            pending.update(dict.fromkeys(node.outputs, _PendingScale(passed, origins)))
    for value in graph.outputs:
        stuck |= pending.get(value, _PendingScale()).origins
    return pending, stuck


def _absorber(node: Node) -> Value | None:
    """The constant that can take a factor from the node's input."""
    if has_real_weights(node):
        return node.weights
    if node.op == Op.MUL and len(node.variables) == 1:
        return constant_last(node)[1]
    return None


def _passed_on(node: Node, factors: list[float]) -> float | None:
    if node.activation not in ("NONE", "RELU"):
        return None
    if node.op == Op.MUL:
        product = prod(factors)
        return product if 1 / _LARGEST_PRODUCT < product < _LARGEST_PRODUCT else None
    if node.op in _PASS_ON and node.only_input_varies:
        return factors[0]
    if node.op in _JOIN and all(isclose(factor, factors[0], rel_tol=_ALIKE) for factor in factors):
        return factors[0]
    return None


def _carried(graph: Graph, movable: set[Node], pending: dict[Value, _PendingScale]) -> Graph:
    names, ranges = Builder([*graph.values, *graph.source.ranges]), dict(graph.source.ranges)
    new: dict[Value, Value] = {}
    nodes = []
    for node in graph.nodes:
        lacking = next((pending[value].factor for value in node.inputs if value in pending), None)
        for value in filter(pending.__contains__, node.outputs):
            if node in movable:
                new[value] = new.get(x := constant_last(node)[0], x)
            else:  # no longer the same numbers, so no longer the same name
                new[value] = replace(value, name=names.name(f"{value.name}/unscaled"))
            if value.name in ranges:
                low, high = (end / pending[value].factor for end in ranges.pop(value.name))
                ranges.setdefault(new[value].name, (low, high))
        if node not in movable:
            nodes.append(node if lacking is None else substitute(_compensated(node, lacking), new))
    return Graph(tuple(nodes), graph.inputs, graph.outputs, replace(graph.source, ranges=ranges))


def _compensated(node: Node, factor: float) -> Node:
    """The node with its constants made to suit an input that lacks the factor."""
    if constant := _absorber(node):
        return substitute(node, {constant: constant.with_data(constant.array * factor)})
    if node.op in _JOIN:
        constants = [value for value in node.inputs if value.is_constant]
        return substitute(node, {c: c.with_data(c.array / factor) for c in constants})
    return node
