"""The Edge TPU's rules and costs, put together."""

from edgeopt.ir.ops.names import Op
from edgeopt.targets.edgetpu import limits, rejections, sizes, unseen
from edgeopt.targets.edgetpu.capacity import capacity
from edgeopt.targets.edgetpu.chip import LANES, WORD
from edgeopt.targets.edgetpu.compiler import COMPILER
from edgeopt.targets.edgetpu.delegate import DELEGATE
from edgeopt.targets.edgetpu.ops import MAPPED
from edgeopt.targets.edgetpu.storage import regrouped, stored
from edgeopt.targets.edgetpu.timing import TIMING
from edgeopt.targets.rule import rules_in
from edgeopt.targets.target import TIDY, Cache, Target

EDGETPU = Target(
    "edgetpu",
    label="TPU",
    full_name="Edge TPU",
    lowering=(
        *TIDY,
        "standardize-ops",
        "lowest-versions",
        "unfuse-activations",
        "stack-frames",
        "slice-and-join",
        "pad-with-zeros",
        "merge-axes",
        "depth-to-space-as-conv",
        "dense-to-conv",
        "split-grouped-conv",
        "equalize-dilation",
        "spell-out-padding",
        "expand-hard-swish",
        "leaky-relu-to-prelu",
        "expand-prelu",
        "affine-to-depthwise",
        "softmax-to-sigmoid",
        "sum-to-mean",
        "stage-mean",
        "shrink-by-pooling",
        "tile-upsampling",
        "narrow-lstm",
        "unroll-lstm",
        "split-joined-dense",
        "align-flatten",
        "split-wide-dense",
        "approximate-gelu",
        "approximate-mish",
        "approximate-softplus",
        "approximate-elu",
        "approximate-sqrt",
        "approximate-division",
        "fuse-activations",
    ),
    ops=frozenset(MAPPED),
    rules=rules_in(vars(rejections), vars(limits), vars(sizes), vars(unseen)),
    one_subgraph=True,
    max_resize=sizes.MAX_RESIZE,
    max_mean_pixels=sizes.MAX_MEAN_PIXELS,
    max_lstm_features=sizes.MAX_LSTM_FEATURES,
    word=WORD,
    lanes=LANES,
    per_channel_dense=False,
    # LOG_SOFTMAX runs on the host either way, where runtime 2.5 gets its int8 form wrong.
    float_only=frozenset(
        {Op.EXP, Op.LOG, Op.ELU, Op.GELU, Op.TILE, Op.DEPTH_TO_SPACE, Op.LOG_SOFTMAX}
    ),
    cache=Cache(stored, capacity, regrouped),
    timing=TIMING,
    compiler=COMPILER,
    delegate=DELEGATE,
)
