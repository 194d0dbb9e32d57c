import numpy as np

from edgeopt.ir.builder import Builder
from edgeopt.ir.node import Node, Value
from edgeopt.ir.operands import WIDEST_SELECTOR, selector
from edgeopt.ir.ops.names import Op
from edgeopt.ir.rewrite import require, rule
from edgeopt.passes.base import exact
from edgeopt.passes.exact.requirements import require_only_moves


@exact("depth-to-space-as-conv")
@rule(Op.DEPTH_TO_SPACE)
def depth_to_space_as_conv(b: Builder, node: Node) -> Value:
    """Write a pixel shuffle as a transposed convolution whose weights are 0 and 1.

    DEPTH_TO_SPACE(2)      becomes      TRANSPOSE_CONV(2x2, stride 2)
    """
    x, y, block = node.input, node.output, node.attrs["block_size"]
    require_only_moves(node)
    require(x.channels <= WIDEST_SELECTOR, f"{x.channels:,} channels would take too many weights")
    picks = np.eye(x.channels, dtype=np.float32).reshape(block, block, y.channels, x.channels)
    parameters = selector(b, x, picks.transpose(2, 0, 1, 3))
    return b.transpose_conv(x, *parameters, y.shape[1:3], stride=block, quant=y.quant)
