from functools import partial
from itertools import accumulate, pairwise

from edgeopt.ir.builder import Builder
from edgeopt.ir.graph import Graph
from edgeopt.ir.node import Node, Value
from edgeopt.ir.ops.names import Op
from edgeopt.ir.pattern import P
from edgeopt.ir.rewrite import apply_rules, require, rule
from edgeopt.passes.base import Context, exact
from edgeopt.passes.exact.requirements import require_fixed_weights, require_float
from edgeopt.passes.exact.split_wide_dense import sum_of_parts
from edgeopt.targets.target import Target

_PATTERN = P(Op.FULLY_CONNECTED, P(Op.CONCATENATION, name="join"), fused=True)


@exact("split-joined-dense")
def split_joined_dense(graph: Graph, context: Context) -> Graph:
    """Give each part of a long join its own share of the dense layer behind it.

        CONCATENATION(34,048 features, 3 numbers) -> FULLY_CONNECTED
        becomes      FULLY_CONNECTED(features), FULLY_CONNECTED(numbers) -> ADD

    The compiler has failed on such a join. Without it, each part also keeps its own int8 range.
    """
    return apply_rules(graph, rule(_PATTERN, shared=True)(partial(_split, context.target)))


def _split(target: Target, b: Builder, node: Node, join: Node) -> Value | None:
    if not target.asks_for(split_joined_dense.name, join):
        return None
    require_fixed_weights(node)
    require_float(node)
    whole = node.weights.channels == join.output.size and join.variables == [*join.inputs]
    require(whole, "the join has several rows, or a constant part")
    edges = accumulate((part.size for part in join.inputs), initial=0)
    parts = (b.reshaped(part, (1, part.size)) for part in join.inputs)
    return sum_of_parts(b, node, zip(parts, pairwise(edges)))
