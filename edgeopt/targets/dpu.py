"""The Xilinx DPUCZDX8G B4096, by the operator table of the Vitis AI user guide (UG1414).

Only what Vitis AI reads from a Keras model gets there. None of this has been run against it.
"""

from __future__ import annotations

from math import ceil, prod

from edgeopt.ir.node import Node
from edgeopt.ir.ops.names import CUTS, POOLS, RESHAPES, RESIZES, Op
from edgeopt.ir.ops.reductions import axes
from edgeopt.ir.ops.spatial import dilations, groups, kernel, strides, upsampling_of
from edgeopt.targets.rule import Effect, Evidence, factors, rule, rules_in, shapes, sides, tensors
from edgeopt.targets.target import TIDY, Target
from edgeopt.targets.vitis import VITIS

CHANNEL_PARALLEL = 16
BANK_DEPTH = 2048
MAX_CHANNELS = 256 * CHANNEL_PARALLEL
LEAKY_SLOPE = 26 / 256

OPERATIONS_PER_CYCLE = 4096
CORES, CLOCK_HZ = 2, 300e6  # as in the reference design for the ZCU104 board

WINDOWED = (Op.DEPTHWISE_CONV_2D, *POOLS)
SUPPORTED = frozenset(
    {
        *WINDOWED,
        *(Op.CONV_2D, Op.TRANSPOSE_CONV, Op.FULLY_CONNECTED, Op.ADD, Op.MUL, Op.MEAN),
        *(Op.RELU, Op.RELU6, Op.LEAKY_RELU, Op.HARD_SWISH),
        *(*RESIZES, Op.PAD, Op.CONCATENATION, *RESHAPES, Op.QUANTIZE),
    }
)
AS_LAYERS: dict[str, str] = {
    **dict.fromkeys(
        (Op.ADD, Op.SUB, Op.MUL, Op.MAXIMUM, Op.MINIMUM, Op.RELU_N1_TO_1), "arithmetic-to-depthwise"
    ),
    **dict.fromkeys((*CUTS, Op.GATHER), "slices-to-conv"),
    Op.DEPTH_TO_SPACE: "depth-to-space-as-conv",
    Op.SUM: "sum-to-mean",
}
REPLACEMENTS: dict[str, str] = {
    **AS_LAYERS,
    Op.BATCH_NORM: "fold-batch-norm",
    Op.BATCH_TO_SPACE_ND: "restore-dilation",
    Op.DROPOUT: "drop-dropout",
    Op.ELU: "substitute-activations",
    Op.GELU: "substitute-activations",
    Op.SHAPE: "pin-shapes",
    Op.SPACE_TO_BATCH_ND: "restore-dilation",
    Op.TILE: "tile-to-resize",
    Op.TRANSPOSE: "cancel-transposes",
}


@rule(None, Effect.CPU, Evidence.DOCUMENTED, fix=REPLACEMENTS)
def supported_op(node: Node) -> str | None:
    """The DPU has no such op, or Vitis AI cannot bring it there from Keras."""
    return None if node.op in SUPPORTED else node.kind


@rule(SUPPORTED, Effect.CPU, Evidence.DOCUMENTED)
def fixed_point(node: Node) -> str | None:
    """Tensors must be quantized."""
    other = next((value for value in tensors(node) if not value.quant), None)
    return f"{other.name!r} is {other.dtype}" if other else None


@rule(Op.CONV_2D, Effect.CPU, Evidence.DOCUMENTED, fix="split-grouped-conv")
def no_groups(node: Node) -> str | None:
    """A convolution must have one group."""
    return f"{groups(node)} groups" if groups(node) > 1 else None


@rule(Op.CONV_2D, Effect.CPU, Evidence.DOCUMENTED)
def conv_window(node: Node) -> str | None:
    """The kernel may be at most 16 a side, and the stride 8."""
    return _window(node) if max(kernel(node)) > 16 or max(strides(node)) > 8 else None


@rule((Op.CONV_2D, Op.FULLY_CONNECTED), Effect.CPU, Evidence.DOCUMENTED)
def filter_fits_a_bank(node: Node) -> str | None:
    """The kernel's area times a sixteenth of the input channels may be at most 2,048."""
    depth = prod(node.weights.shape[1:-1]) * ceil(node.weights.channels / CHANNEL_PARALLEL)
    return f"{depth:,}" if depth > BANK_DEPTH else None


@rule((Op.CONV_2D, Op.FULLY_CONNECTED, Op.ADD, Op.MUL), Effect.CPU, Evidence.DOCUMENTED)
def output_channels(node: Node) -> str | None:
    """The output may have at most 4,096 channels."""
    return f"{node.output.channels:,}" if node.output.channels > MAX_CHANNELS else None


@rule(Op.CONV_2D, Effect.CPU, Evidence.DOCUMENTED)
def dilated_channels(node: Node) -> str | None:
    """Dilation times input channels may be at most 4,096."""
    span = max(dilations(node)) * node.input.channels
    return f"{span:,}" if span > MAX_CHANNELS else None


@rule(WINDOWED, Effect.CPU, Evidence.DOCUMENTED)
def window(node: Node) -> str | None:
    """The kernel and the stride may be at most 256 a side."""
    return _window(node) if max(*kernel(node), *strides(node)) > 256 else None


@rule(Op.TRANSPOSE_CONV, Effect.CPU, Evidence.DOCUMENTED)
def kernel_per_stride(node: Node) -> str | None:
    """The kernel must be 1 to 16 times the stride."""
    fits = all(1 <= size / step <= 16 for size, step in zip(kernel(node), strides(node)))
    return None if fits else _window(node)


@rule(Op.MEAN, Effect.CPU, Evidence.DOCUMENTED)
def spatial_mean(node: Node) -> str | None:
    """A mean must be over height and width, of at most 256 each."""
    pools = node.input.rank == 4 and node.inputs[1].is_constant and set(axes(node)) <= {1, 2}
    return None if pools and all(node.input.shape[a] <= 256 for a in axes(node)) else shapes(node)


@rule(Op.RESIZE_NEAREST_NEIGHBOR, Effect.CPU, Evidence.DOCUMENTED)
def whole_factor(node: Node) -> str | None:
    """A nearest resize must be by whole factors."""
    return None if all(factor.is_integer() for factor in factors(node)) else shapes(node)


@rule(Op.RESIZE_BILINEAR, Effect.CPU, Evidence.DOCUMENTED)
def bilinear_factor(node: Node) -> str | None:
    """A bilinear resize must be by 2 or 4, from pixel centres."""
    found = upsampling_of(node)
    fits = found and (found.method == "nearest" or set(found.factors) <= {2, 4})
    return None if fits else shapes(node)


def _rounding(node: Node) -> str | None:
    return "round-leaky-slope" if round(node.attrs["alpha"] * 256) == LEAKY_SLOPE * 256 else None


@rule(
    Op.LEAKY_RELU,
    Effect.CPU,
    Evidence.MEASURED,
    fix=_rounding,
    advice="Train it with a slope of 0.1015625.",
)
def leaky_slope(node: Node) -> str | None:
    """The slope must be 26/256."""
    return None if node.attrs["alpha"] == LEAKY_SLOPE else f"{node.attrs['alpha']:.4g}"


@rule(SUPPORTED, Effect.CPU, Evidence.MEASURED, fix=AS_LAYERS)
def known_to_vitis(node: Node) -> str | None:
    """The DPU gets an op only as a Keras layer that Vitis AI's parser knows, and it has none for
    this form."""
    return None if VITIS.reads(node) else shapes(node)


def _window(node: Node) -> str:
    return f"kernel {sides(kernel(node))}, stride {sides(strides(node))}"


DPU = Target(
    "dpu",
    label="DPU",
    full_name="DPU",
    lowering=(
        *TIDY,
        "split-grouped-conv",
        "depth-to-space-as-conv",
        "dense-to-conv",
        "sum-to-mean",
        "round-leaky-slope",
        "arithmetic-to-depthwise",
        "slices-to-conv",
        "anchor-activations",
        "fuse-activations",
    ),
    ops=SUPPORTED,
    rules=rules_in(globals()),
    lanes=CHANNEL_PARALLEL,
    per_channel_dense=False,
    power_of_two=True,
    operations_per_second=CORES * OPERATIONS_PER_CYCLE * CLOCK_HZ,
    hand_over=VITIS,
)
