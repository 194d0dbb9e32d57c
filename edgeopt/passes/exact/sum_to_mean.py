from functools import partial

from edgeopt.ir.builder import Builder
from edgeopt.ir.graph import Graph
from edgeopt.ir.node import Node, Quant, Value
from edgeopt.ir.operands import constant_like, is_8_bit, is_real
from edgeopt.ir.ops.names import Op
from edgeopt.ir.ops.reductions import axes
from edgeopt.ir.rewrite import apply_rules, rule
from edgeopt.passes.base import Context, exact
from edgeopt.passes.exact.cutting import with_more_channels


@exact("sum-to-mean")
def sum_to_mean(graph: Graph, context: Context) -> Graph:
    """Write a sum as a mean, which compiled files show and old runtimes compute rightly.

        SUM(49 numbers)      becomes      MEAN -> MUL(49)

    In the runtimes that boards have, an int8 sum at the top of its range wraps round to the bottom.
    Channels that are summed are first padded with zeros to the multiple of 4 that a mean needs.
    """
    return apply_rules(graph, rule(Op.SUM)(partial(_as_mean, context.target.word)))


def _as_mean(word: int, b: Builder, node: Node) -> Value | None:
    x, y = node.input, node.output
    if not node.only_input_varies or not (is_real(node) or is_8_bit(x)) or not x.size:
        return None
    if x.rank - 1 in axes(node) and (missing := -x.channels % word):
        x = with_more_channels(b, x, missing)
    count = x.size // y.size
    quant = y.quant and Quant.of(y.quant.scale[0] / count, y.quant.zero_point)
    mean = b.op(Op.MEAN, x, node.inputs[1], keep_dims=node.attrs["keep_dims"], quant=quant)
    return b.mul(mean, constant_like(b, mean, count), quant=y.quant)
