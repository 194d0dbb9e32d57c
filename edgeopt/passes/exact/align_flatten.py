from functools import partial

import numpy as np

from edgeopt.ir.graph import Graph
from edgeopt.ir.node import Node, Value
from edgeopt.ir.operands import is_8_bit, is_real
from edgeopt.ir.ops.names import Op
from edgeopt.ir.rewrite import Editor, apply_rules, require, rule
from edgeopt.passes.base import Context, exact
from edgeopt.passes.exact.cutting import with_more_channels
from edgeopt.passes.exact.requirements import require_fixed_weights
from edgeopt.targets.rule import round_up
from edgeopt.targets.target import KIB, Target

_WORTH_AN_OP = 32 * KIB


@exact("align-flatten")
def align_flatten(graph: Graph, context: Context) -> Graph:
    """Pad a map's channels to a multiple of 4 before it is flattened for a dense layer.

        RESHAPE(6x6x114) -> FULLY_CONNECTED      becomes      PAD(116) -> RESHAPE -> FULLY_CONNECTED

    The Edge TPU's compiler turns any other flatten into a constant matrix: 2 MiB for this one. The
    added channels get zero weights. A flatten that costs less than those would is left alone.
    """
    return apply_rules(graph, rule(Op.FULLY_CONNECTED)(partial(_pad_channels, context.target)))


def _pad_channels(target: Target, b: Editor, node: Node) -> Value | None:
    x, weights = _unflattened(b, node.input), node.weights
    units, width = weights.shape
    missing = -x.channels % target.word
    if not missing or x.size != width or target.cache is None:
        return None
    added = round_up(units, target.lanes) * (width // x.channels) * missing
    saved = target.cache.regrouped(x, width).on_chip - added
    require(saved >= _WORTH_AN_OP, "padding would save too little")
    require_fixed_weights(node)
    require(is_real(node) or is_8_bit(x), "it needs float32 or 8 bits, with fixed sizes")
    require(node.output.rank == 2 and not node.attrs.get("weights_format"), "it is no plain layer")

    zero = weights.quant.zero_point[0] if weights.quant else 0
    columns = weights.array.reshape(units, -1, x.channels)
    widened = np.pad(columns, [(0, 0), (0, 0), (0, missing)], constant_values=zero)
    flat = b.reshape(with_more_channels(b, x, missing), (1, -1))
    return b.like(node, flat, weights.with_data(widened.reshape(units, -1)), *node.inputs[2:])


def _unflattened(b: Editor, x: Value) -> Value:
    """Old converters leave the flatten to the dense layer itself."""
    before = b.producer(x)
    if before and before.op == Op.RESHAPE and before.input.quant == x.quant:
        return before.input
    return x
