"""Rules on what an op is and how it is set, which leave it on the CPU."""

from __future__ import annotations

from math import prod

import numpy as np

from edgeopt.ir.node import Node
from edgeopt.ir.ops.layout import split_axis
from edgeopt.ir.ops.names import CONVS, LSTM, POOLS, REDUCTIONS, Op
from edgeopt.ir.ops.reductions import axes
from edgeopt.ir.ops.spatial import dilations, has_constant_first, spread_dilations
from edgeopt.ir.ops.table import WEIGHTED, version_of
from edgeopt.targets.edgetpu.ops import MAPPED, UNDOCUMENTED
from edgeopt.targets.rule import Effect, Evidence, rule, shapes, sides, tensors

EIGHT_BITS = (np.dtype(np.int8), np.dtype(np.uint8))

REPLACEMENTS: dict[str, str] = {
    **dict.fromkeys(
        (Op.SPLIT_V, Op.UNPACK, Op.MIRROR_PAD, Op.GATHER, "REVERSE_V2"), "slice-and-join"
    ),
    Op.ABS: "leaky-relu-to-prelu",
    Op.BATCH_NORM: "fold-batch-norm",
    Op.BATCH_TO_SPACE_ND: "restore-dilation",
    Op.DEPTH_TO_SPACE: "depth-to-space-as-conv",
    Op.DROPOUT: "drop-dropout",
    Op.ELU: "approximate-elu",
    Op.GELU: "approximate-gelu",
    Op.HARD_SWISH: "expand-hard-swish",
    Op.LEAKY_RELU: "leaky-relu-to-prelu",
    Op.PADV2: "pad-with-zeros",
    Op.SPACE_TO_BATCH_ND: "restore-dilation",
    Op.SQRT: "approximate-sqrt",
    Op.TILE: "slice-and-join",
    LSTM: "unroll-lstm",
}


def _replacement(node: Node) -> str | None:
    if node.op == Op.DIV and not node.inputs[1].is_constant:
        return "approximate-division"
    return REPLACEMENTS.get(node.op)


@rule(None, Effect.CPU, Evidence.DOCUMENTED, fix=_replacement)
def supported_op(node: Node) -> str | None:
    """The Edge TPU has no such op."""
    return None if node.op in MAPPED else node.kind


def _way_to_eight_bits(node: Node) -> str | None:
    if node.op == LSTM:
        return "Start from the Keras or ONNX model, whose LSTM is unrolled and quantized."
    return None if node.op == Op.QUANTIZE else "Do this step on the host."


def _way_to_three_dimensions(node: Node) -> str:
    if any(value.rank > 4 for value in tensors(node)):
        return "Do steps that need a fifth axis on the host."
    return "Keep the first of four axes at 1, or do this step on the host."


@rule(MAPPED, Effect.CPU, Evidence.DOCUMENTED, fix=REPLACEMENTS, advice=_way_to_eight_bits)
def eight_bits(node: Node) -> str | None:
    """Tensors must be int8 or uint8."""
    other = next((v for v in tensors(node) if v.dtype not in EIGHT_BITS and not v.variable), None)
    return f"{other.name!r} is {other.dtype}" if other else None


@rule(
    MAPPED,
    Effect.CPU,
    Evidence.DOCUMENTED,
    fix={
        **dict.fromkeys((*CONVS, *POOLS, Op.TRANSPOSE_CONV), "stack-frames"),
        **dict.fromkeys((Op.PACK, Op.TILE, Op.RESHAPE), "tile-to-resize"),
    },
    advice=_way_to_three_dimensions,
)
def three_dimensions(node: Node) -> str | None:
    """Only the three innermost dimensions may exceed 1."""
    deep = next((value for value in tensors(node) if prod(value.shape[:-3]) > 1), None)
    return sides(deep.shape) if deep else None


@rule(MAPPED, Effect.CPU, Evidence.MEASURED, fix="lowest-versions")
def mapped_version(node: Node) -> str | None:
    """A version above that of the op's int8 kernel is read, but not mapped."""
    version = version_of(node)
    return f"version {version}" if version > MAPPED[node.op] else None


@rule((*WEIGHTED, Op.PRELU), Effect.CPU, Evidence.DOCUMENTED, fix="fold-constants")
def constant_parameters(node: Node) -> str | None:
    """Weights and biases must be constants. A dense layer may take its weights first."""
    computed = next((value for value in node.variables if value is not node.input), None)
    return f"{computed.name!r} is computed" if computed and not has_constant_first(node) else None


@rule((*POOLS, Op.CONCATENATION), Effect.CPU, Evidence.DOCUMENTED, fix="unfuse-activations")
def no_fused_activation(node: Node) -> str | None:
    """It must have no fused activation."""
    return None if node.activation == "NONE" else node.activation


@rule(CONVS, Effect.CPU, Evidence.DOCUMENTED, fix="equalize-dilation")
def equal_dilation(node: Node) -> str | None:
    """Dilation must be the same along both axes, unless the kernel has one tap along one."""
    return sides(dilations(node)) if len(spread_dilations(node)) > 1 else None


@rule(Op.CONCATENATION, Effect.CPU, Evidence.DOCUMENTED, fix="pad-with-zeros")
def constant_part(node: Node) -> str | None:
    """A constant part must be all zeros, and one of exactly two."""
    constants = [value for value in node.inputs if value.is_constant]
    if constants and (len(node.inputs) != 2 or constants[0].real.any()):
        return f"{constants[0].name!r}, one of {len(node.inputs)}"
    return None


@rule(Op.FULLY_CONNECTED, Effect.CPU, Evidence.DOCUMENTED, fix="dense-to-conv")
def dense_gives_a_vector(node: Node) -> str | None:
    """A dense layer's output must be one vector."""
    is_vector = node.output.size == node.output.channels
    return None if is_vector or has_constant_first(node) else sides(node.output.shape)


@rule(Op.FULLY_CONNECTED, Effect.CPU, Evidence.DOCUMENTED)
def default_weight_layout(node: Node) -> str | None:
    """A dense layer's weights must be in the default layout."""
    return "shuffled" if node.attrs.get("weights_format") not in (None, 0, "DEFAULT") else None


@rule((*REDUCTIONS, Op.PAD, Op.PACK, Op.SPLIT), Effect.CPU, Evidence.DOCUMENTED)
def not_along_the_batch(node: Node) -> str | None:
    """It must leave the batch axis alone."""
    if node.op == Op.PAD:
        touched = node.inputs[1].array[0].any()
    elif node.op == Op.PACK:
        touched = node.attrs["axis"] % node.output.rank == 0 and len(node.inputs) > 1
    else:
        along = (split_axis(node),) if node.op == Op.SPLIT else axes(node)
        touched = 0 in along and node.input.shape[0] > 1
    return shapes(node) if touched else None


@rule(Op.MEAN, Effect.CPU, Evidence.DOCUMENTED, fix="stage-mean")
def mean_over_channels(node: Node) -> str | None:
    """A mean over channels needs a multiple of 4 of them."""
    over_channels = node.input.rank - 1 in axes(node)
    return f"{node.input.channels} channels" if over_channels and node.input.channels % 4 else None


@rule(Op.PRELU, Effect.CPU, Evidence.DOCUMENTED, fix="expand-prelu")
def slope_per_channel(node: Node) -> str | None:
    """The slope may vary over channels only."""
    alpha = node.inputs[1]
    return sides(alpha.shape) if alpha.size > alpha.channels else None


@rule(Op.SQUEEZE, Effect.CPU, Evidence.DOCUMENTED, advice="Use a Reshape layer.")
def squeeze_leading_axes(node: Node) -> str | None:
    """Only leading axes of size 1 may be squeezed."""
    before, after = (
        np.trim_zeros(np.subtract(value.shape, 1), "f").size for value in (node.input, node.output)
    )
    return shapes(node) if before != after else None


@rule(Op.STRIDED_SLICE, Effect.CPU, Evidence.DOCUMENTED, fix="slice-and-join")
def plain_slice(node: Node) -> str | None:
    """A slice may not reverse or skip channels, nor have an ellipsis or a new axis."""
    steps = node.inputs[3].ints
    if min(steps) < 1 or (len(steps) == node.input.rank and steps[-1] > 1):
        return f"strides {list(steps)}"
    return next((mask for mask in ("ellipsis_mask", "new_axis_mask") if node.attrs.get(mask)), None)


@rule(Op.STRIDED_SLICE, Effect.DOUBT, Evidence.REPORTED, fix="slice-and-join")
def slice_skips_pixels(node: Node) -> str | None:
    """Only strides of 1 are documented, though compiler 16 has mapped slices that skip pixels."""
    steps = node.inputs[3].ints
    return f"strides {list(steps)}" if max(steps) > 1 else None


@rule(UNDOCUMENTED, Effect.DOUBT, Evidence.REPORTED)
def undocumented_op(node: Node) -> str | None:
    """The op is not documented, and has been seen mapped in only a few models."""
    return shapes(node)


@rule(
    Op.SOFTMAX,
    Effect.DOUBT,
    Evidence.MEASURED,
    fix=lambda node: "softmax-to-sigmoid" if node.input.channels == 2 else None,
)
def softmax_of_a_map(node: Node) -> str | None:
    """Softmax is documented for one vector only, though compiler 16 has accepted feature maps."""
    return sides(node.input.shape) if node.input.size > node.input.channels else None
