"""What many rules need of a node. Each declines with the same reason everywhere."""

from edgeopt.ir.node import Node
from edgeopt.ir.operands import has_fixed_weights, is_8_bit, is_real, only_moves
from edgeopt.ir.rewrite import require


def require_float(node: Node) -> None:
    require(is_real(node), "it needs the layer in float, with fixed sizes")


def require_float_or_8_bit(node: Node) -> None:
    require(is_real(node) or is_8_bit(node.input), "it needs float32 or 8 bits, with fixed sizes")


def require_fixed_weights(node: Node) -> None:
    require(has_fixed_weights(node), "its weights are computed at run time")


def require_only_moves(node: Node) -> None:
    require(node.only_input_varies, "its indices or sizes are computed at run time")
    require_float_or_8_bit(node)
    require(only_moves(node), "its output is rescaled, empty or of an open size")
