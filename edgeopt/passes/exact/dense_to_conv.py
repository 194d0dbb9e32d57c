from edgeopt.ir.graph import Graph
from edgeopt.ir.node import ACTIVATION, Node, Value
from edgeopt.ir.operands import is_8_bit, is_real
from edgeopt.ir.ops.names import Op
from edgeopt.ir.rewrite import Editor, apply_rules, require, rule
from edgeopt.passes.base import Context, exact
from edgeopt.passes.exact.requirements import require_fixed_weights


@exact("dense-to-conv")
def dense_to_conv(graph: Graph, context: Context) -> Graph:
    """Write a dense layer that works on a map, or on several rows, as a 1x1 convolution.

        FULLY_CONNECTED(1x7x7x64)      becomes      CONV_2D(1x1)

    So is a quantized one with a scale for each output, if the target's dense layers have only one.
    """

    @rule(Op.FULLY_CONNECTED)
    def convert(b: Editor, node: Node) -> Value | None:
        x, y, weights = node.input, node.output, node.weights
        scales = (
            weights.quant and weights.quant.per_channel and not context.target.per_channel_dense
        )
        if y.size == y.channels and y.rank != 4 and not scales:
            return None
        require_fixed_weights(node)
        require(node.bias and not node.attrs.get("weights_format"), "it is no plain layer")
        require(is_real(node) or (is_8_bit(x) and y.dtype == x.dtype), "it mixes number formats")
        filters = weights.with_data(weights.array[:, None, None, :])
        options = {"padding": "VALID", "quant": y.quant, ACTIVATION: node.activation}
        mapped = _as_map(b, x, weights.channels)
        return b.reshaped(b.conv(mapped, filters, node.bias, **options), y.shape)

    return apply_rules(graph, convert)


def _as_map(b: Editor, x: Value, channels: int) -> Value:
    before = b.producer(x)
    flattened = [before.input] if before and before.op == Op.RESHAPE else []
    for value in (x, *flattened):
        if value.rank == 4 and value.channels == channels and value.quant == x.quant:
            return value
    return b.reshape(x, (1, 1, -1, channels))
