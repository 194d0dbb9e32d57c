"""Which ops the compiler maps, and which versions of them it can read."""

from edgeopt.ir.ops.names import LSTM, REDUCTIONS, RESIZES, Op


def _by_op(versions: dict[int, str]) -> dict[str, int]:
    return {op: version for version, ops in versions.items() for op in ops.split()}


# The ops that Coral documents, up to the version of their int8 kernels.
DOCUMENTED = _by_op(
    {
        1: "EXPAND_DIMS PRELU RELU_N1_TO_1 RESHAPE SQUEEZE",
        2: f"""ADD AVERAGE_POOL_2D CONCATENATION L2_NORMALIZATION LOGISTIC MAX_POOL_2D MAXIMUM MEAN
            MINIMUM PACK PAD QUANTIZE REDUCE_MAX REDUCE_MIN RELU RELU6 RSQRT SLICE SOFTMAX
            SPACE_TO_DEPTH SPLIT SQUARED_DIFFERENCE STRIDED_SLICE SUB SUM TANH TRANSPOSE {LSTM}""",
        3: "DEPTHWISE_CONV_2D MUL RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR TRANSPOSE_CONV",
        5: "CONV_2D FULLY_CONNECTED",
    }
)

# Seen mapped in a few compiled models.
UNDOCUMENTED = _by_op({1: "TILE", 2: "BATCH_MATMUL"})

MAPPED = DOCUMENTED | UNDOCUMENTED

# Users have reported the next version of each of these as unreadable.
KNOWN_CEILINGS = _by_op({1: "EXP", 2: "QUANTIZE TILE", 3: "TRANSPOSE_CONV", 5: "CONV_2D"})

# What TensorFlow 2.4 reads. The compiler is half a year younger, and may read a little more.
LIKELY_CEILINGS = _by_op(
    {
        1: """CAST DEPTH_TO_SPACE ELU EXPAND_DIMS HARD_SWISH LOG PRELU RESHAPE SHAPE SQRT SQUARE
            SQUEEZE""",
        2: """ABS ARG_MAX DIV L2_NORMALIZATION LEAKY_RELU MIRROR_PAD REDUCE_MAX REDUCE_MIN RELU
            RELU6 RSQRT SPACE_TO_DEPTH SPLIT_V SQUARED_DIFFERENCE SUM""",
        3: """AVERAGE_POOL_2D BATCH_MATMUL BATCH_TO_SPACE_ND CONCATENATION LOGISTIC MAX_POOL_2D MEAN
            PACK PAD PADV2 RESIZE_BILINEAR SOFTMAX SPACE_TO_BATCH_ND TANH""",
        4: """ADD DEQUANTIZE GATHER MAXIMUM MINIMUM MUL RESIZE_NEAREST_NEIGHBOR SLICE SPLIT
            STRIDED_SLICE""",
        5: "SUB TRANSPOSE",
        6: "DEPTHWISE_CONV_2D",
        9: "FULLY_CONNECTED",
    }
)

# Builtin codes are given out in order. GELU's is the lowest that has been reported as unreadable.
FIRST_UNKNOWN_CODE = 150

# The ops whose indices may be int64 in TensorFlow 2.5, which is of the compiler's age.
TAKE_INT64 = frozenset(
    {Op.ARG_MAX, Op.EXPAND_DIMS, Op.GATHER, Op.MIRROR_PAD, Op.SLICE, Op.SPLIT, Op.SPLIT_V, Op.TILE}
    | {"ARG_MIN", "BROADCAST_TO", "FILL", "GATHER_ND"}
)

# The inputs that decide an op's output shape. Computed at run time, they make it dynamic.
SHAPE_INPUTS: dict[str, tuple[int, ...]] = {
    **dict.fromkeys((*RESIZES, *REDUCTIONS, Op.RESHAPE, Op.EXPAND_DIMS, Op.TILE), (1,)),
    **dict.fromkeys((Op.PAD, Op.PADV2, Op.MIRROR_PAD, Op.TRANSPOSE, Op.ARG_MAX), (1,)),
    **dict.fromkeys(("BROADCAST_TO", "TOPK_V2", "ONE_HOT", "REDUCE_PROD"), (1,)),
    **dict.fromkeys((Op.TRANSPOSE_CONV, Op.SPLIT, "FILL", "WHERE", "UNIQUE"), (0,)),
    **dict.fromkeys((Op.SLICE, Op.SPLIT_V, Op.SPACE_TO_BATCH_ND, Op.BATCH_TO_SPACE_ND), (1, 2)),
    **dict.fromkeys(("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5"), (2,)),
    Op.STRIDED_SLICE: (1, 2, 3),
    "RANGE": (0, 1, 2),
}
