"""What exporters write round and between layers."""

import numpy as np
import onnx
import pytest

from edgeopt.errors import ModelError
from edgeopt.passes.lower import canonicalize
from tests.formats.onnx.oracle import (
    agreed,
    assert_close,
    by_edgeopt,
    by_onnxruntime,
    computing,
    model,
    on,
    read,
    session,
)

NUMBERS = {"half": 0.5, "one": 1.0, "root": 2**0.5, "inverse": 2**-0.5}
GATE = "s = Div (x, root) e = Erf (s) g = Add (e, one)"
GELUS = {
    "torch": f"{GATE} p = Mul (x, g) y = Mul (p, half)",
    "dynamo": f"{GATE} p = Mul (half, g) y = Mul (x, p)",
    "tf2onnx": "h = Mul (half, x) s = Mul (x, inverse) e = Erf (s) g = Add (one, e) y = Mul (h, g)",
    "erfc": "h = Mul (x, half) n = Neg (x) s = Mul (n, inverse) e = Erf (s) g = Sub (one, e) "
    "y = Mul (h, g)",
    "distribution": "s = Div (x, root) e = Erf (s) h = Mul (e, half) g = Add (h, half) "
    "y = Mul (g, x)",
}


@pytest.mark.parametrize("body", GELUS.values(), ids=GELUS)
def test_each_spelling_of_gelu_is_one_op(body):
    assert computing(agreed(on([1, 50], body, **NUMBERS))) == ["GELU"]


@pytest.mark.parametrize(
    "body",
    [
        "e = Erf (x) g = Add (e, one) y = Mul (x, g)",
        "s = Div (x, root) e = Erf (s) g = Sub (one, e) y = Mul (x, g)",
        f"{GATE} z = Add (x, one) y = Mul (z, g)",
    ],
)
def test_what_only_looks_like_gelu_is_left(body):
    assert "GELU" not in computing(agreed(on([1, 50], body, **NUMBERS)))


def test_erf_is_right_to_five_places():
    made = on([1, 2003], "y = Erf (x)")
    x = np.float32([[-1e30, *np.linspace(-6, 6, 2001), 1e30]])
    assert_close(by_edgeopt(read(made), x), by_onnxruntime(made, x), 3e-6)


@pytest.mark.parametrize(
    ("shape", "body", "constants", "expected"),
    [
        ([1, 5, 4], "y = MatMul (x, w)", {"w": (4, 3)}, "FULLY_CONNECTED"),
        ([1, 4, 5], "y = MatMul (w, x)", {"w": (1, 3, 4)}, "FULLY_CONNECTED"),
        ([1, 5, 4], "y = MatMul (x, w)", {"w": (2, 4, 3)}, "BATCH_MATMUL"),
        (
            [1, 4],
            "y = Gemm <transB = 1, beta = 2.0> (x, w, b)",
            {"w": (3, 4), "b": (3,)},
            "FULLY_CONNECTED",
        ),
        (
            [1, 4, 5],
            'y = Einsum <equation = "bcn,dc->bdn"> (x, w)',
            {"w": (3, 4)},
            "FULLY_CONNECTED",
        ),
        (
            [1, 4, 5],
            'y = Einsum <equation = "...cn,...dn,dk->...kc"> (x, x, w)',
            {"w": (4, 3)},
            "BATCH_MATMUL FULLY_CONNECTED",
        ),
        (
            [1, 3, 4, 4],
            "v = Abs (b) y = BatchNormalization (x, b, b, b, v)",
            {"b": (3,)},
            "BATCH_NORM",
        ),
        ([1, 3, 4, 4], "y = PRelu (x, a)", {"a": (3, 1, 1)}, "PRELU"),
        ([1, 3, 4, 4], "y = Clip (x, a, b)", {"a": 0.0, "b": 6.0}, "RELU6"),
        ([1, 3, 4, 4], "y = Clip (x, a)", {"a": 0.0}, "RELU"),
        ([1, 3, 4, 4], "g = HardSigmoid <alpha = 0.166667> (x) y = Mul (x, g)", {}, "HARD_SWISH"),
        ([1, 6, 4, 4], "y = Gather <axis = 1> (x, i)", {"i": [2, 3, 4]}, "SLICE"),
        (
            [1, 6, 4],
            "y = Where (m, fill, x)",
            {"m": [True, False, True, True], "fill": -9.0},
            "MUL ADD",
        ),
        (
            [1, 3, 4, 4],
            "m = GlobalMaxPool (x) s = Shape (x) e = Expand (m, s) y = Sub (e, x)",
            {},
            "REDUCE_MAX TILE SUB",
        ),
        ([1, 2, 3, 4], "y = Softmax (x)", {"opset": 11}, "SOFTMAX"),
        ([1, 2, 3, 4], "y = Pad <pads = [0, 0, 1, -1, 0, 0, 0, 2]> (x)", {"opset": 9}, "SLICE PAD"),
        (
            [1, 2, 2, 3, 2, 4],
            "y = Slice <starts = [1], ends = [9], axes = [3]> (x)",
            {"opset": 9},
            "SLICE",
        ),
        (
            [1, 4, 2, 2],
            "p = Conv (codes, w) y = Add (x, p)",
            {"codes": (1, 3, 2, 2), "w": (4, 3, 1, 1)},
            "ADD",
        ),
    ],
)
def test_forms(shape, body, constants, expected):
    assert computing(agreed(on(shape, body, **constants))) == expected.split()


@pytest.mark.parametrize(
    "body",
    [
        "m = ReduceMean <axes = [1, 3]> (x) above = Greater (x, m) y = Where (above, x, m)",
        "y = MatMul (x, x)",
    ],
)
def test_more_axes_than_the_kernels_take(body):
    agreed(on([1, 2, 3, 2, 3, 2, 2], body))


OLD_OPSETS = {
    7: [
        "f = Clip <min = -0.5> (c)",
        "f = Pad <pads = [0, 0, 1, 0, 2, 0], value = 2.0> (c)",
        'f = Pad <pads = [0, 0, 1, 0, 2, 0], mode = "reflect"> (c)',
        "f = Slice <starts = [1, -3], ends = [9, -1], axes = [2, 1]> (c)",
        "e, f = Split <axis = 1, split = [1, 2]> (c)",
        "f, e = TopK <k = 2, axis = 1> (c)",
        "f = ReduceMean <axes = [0, 2], keepdims = 0> (c)",
        "f = ReduceSum <axes = [1]> (c)",
        "f = Softmax (c)",
        "f = Flatten <axis = 2> (c)",
        "m = Flatten (c) f = Gemm <transA = 1, alpha = 2.0> (m, m, one)",
    ],
    11: [
        "f = Unsqueeze <axes = [-1, 1, 0]> (c)",
        "u = Unsqueeze <axes = [4, 1]> (c) f = Squeeze <axes = [-1, 1]> (u)",
        "f = Clip (c, , one)",
        "e, f = Split <axis = -1> (c)",
        "f = ReduceL2 <axes = [-1]> (c)",
        "f = ReduceProd (c)",
        "f = Pad (c, widths)",
        "f = Slice (c, back, far, back, back)",
        "f = Slice (c, far, far, back, back)",
        "d = Div (widths, far) q = Div (widths, two) s = Add (d, q) f = Cast <to = 1> (s)",
    ],
}


@pytest.mark.newest  # onnx's own evaluator once refused a negative pad
@pytest.mark.parametrize(
    ("opset", "body"), [(n, each) for n in OLD_OPSETS for each in OLD_OPSETS[n]]
)
def test_constants_are_folded_as_their_opset_says(opset, body):
    constants = {"c": (2, 3, 4), "one": 1.0, "two": 2, "back": [-1], "far": [-99]}
    graph = agreed(
        on([1], f"{body} y = Mul (x, f)", opset, widths=[0, 1, -1, 0, -1, 3], **constants)
    )
    assert computing(canonicalize(graph)) == ["MUL"]


def test_an_expanded_constant_is_stored_once():
    graph = agreed(on([1, 3, 4, 4], "s = Shape (x) e = Expand (c, s) y = Mul (x, e)", c=(3, 1, 1)))
    assert graph.nodes[0].inputs[1].shape == (1, 3, 1, 1)


def test_the_image_scaler_of_old_converters():
    graph = read(on([1, 2, 1, 1], "y = ImageScaler <scale = 0.5, bias = [1.0, -1.0]> (x)", 7))
    assert by_edgeopt(graph, np.float32([4, 10]))[0].ravel().tolist() == [3, 4]


def test_standardized_weights_are_folded():
    body = (
        "k, m, v = BatchNormalization <training_mode = 1> (w, s, b, mean, spread) y = Conv (x, k)"
    )
    assert computing(
        agreed(
            on(
                [1, 3, 5, 5],
                body,
                w=(2, 3, 3, 3),
                **dict.fromkeys(["s", "b", "mean", "spread"], (3,)),
            )
        )
    ) == ["CONV_2D"]


def test_arithmetic_on_shapes_leaves_nothing():
    body = """
        s = Shape (x) side = Gather (s, two) n = Size (x) rest = Div (n, side)
        counts = Range (zero, side, one) ramp = Cast <to = 1> (counts)
        first = Constant <value_ints = [1]> ()
        a = Unsqueeze (rest, front) b = Unsqueeze (side, front)
        to = Concat <axis = 0> (first, a, b) ones = ConstantOfShape <value = float[1] {2}> (b)
        offset = Add (ramp, ones) flat = Reshape (x, to) y = Add (flat, offset)
    """
    made = on(["N", 3, "H", "W"], body, zero=0, one=1, two=2, front=[0])
    graph = agreed(made, input_shapes=[4, 6])
    assert [node.op for node in graph.nodes] == ["RESHAPE", "ADD"]


def test_a_head_that_picks_its_best_boxes():
    body = """
        boxes, scores = Split <axis = 2> (x, parts) flat = Flatten (scores)
        best, places = TopK (flat, k) rows = Div (places, classes) kinds = Mod (places, classes)
        column = Unsqueeze (rows, last) spread = Tile (column, four)
        kept = GatherElements <axis = 1> (boxes, spread) numbers = Cast <to = 1> (kinds)
        a = Unsqueeze (best, last) b = Unsqueeze (numbers, last) y = Concat <axis = 2> (kept, a, b)
    """
    agreed(on([1, 20, 7], body, parts=[4, 3], k=[5], classes=3, last=[-1], four=[1, 1, 4]))


def test_assigning_to_a_slice_is_a_join():
    places = np.moveaxis(np.indices((1, 3, 2)), 0, -1) + np.array([0, 0, 1])
    body = "part = Slice (x, one, three, two) new = Sigmoid (part) y = ScatterND (x, places, new)"
    graph = agreed(on([1, 3, 5], body, one=[1], two=[2], three=[3], places=places))
    assert set(computing(graph)) == {"SLICE", "LOGISTIC", "CONCATENATION"}


def test_sequences():
    body = """
        parts = SplitToSequence <axis = 1, keepdims = 0> (x) n = SequenceLength (parts)
        last = Sub (n, one) z = SequenceAt (parts, last) empty = SequenceEmpty ()
        few = SequenceInsert (empty, z) a = ConcatFromSequence <axis = 0> (few)
        pair = SequenceConstruct (a, z) more = SequenceInsert (pair, c, one)
        y = ConcatFromSequence <axis = -1, new_axis = 1> (more)
    """
    agreed(on([1, 3, 4], body, one=1, c=(1, 4)))


def test_functions_take_attributes_and_call_each_other():
    functions = """
        <domain: "own", opset_import: ["": 17]>
        leak <slope: float = 0.3> (a) => (b) { b = LeakyRelu <alpha: float = @slope> (a) }
        <domain: "own", opset_import: ["": 17, "own": 1]>
        twice <first> (a) => (b) { m = own.leak <slope: float = @first> (a) b = own.leak (m) }
    """
    body = "m = own.twice <first = 0.5> (x) y = own.leak <slope = 0.1> (m)"
    graph = agreed(model("(float[1, 9] x) => (float[1, 9] y)", body, functions=functions))
    assert [node.attrs["alpha"] for node in graph.nodes] == pytest.approx([0.5, 0.3, 0.1])


BRANCHES = """y = If (c) <
    then_branch = t () => (float a) { a = Relu (x) },
    else_branch = e () => (float b) { b = Det (x) }>"""


def test_only_the_branch_that_is_taken_needs_rules():
    made = on([1, 3, 3], f"n = Size (x) c = Equal (n, nine) {BRANCHES}", nine=9)
    assert computing(read(made)) == ["RELU"]
    with pytest.raises(ModelError, match="Det: 'b'"):
        read(made, input_shapes=[2, 2])
    with pytest.raises(ModelError, match="If with a condition that depends on the input"):
        read(on([1, 1], f"c = Less (x, x) {BRANCHES}"))


LOOP = """last, y = Loop (turns, on, x) <body = b (int64 i, bool c, float[1, 4] s)
    => (bool d, float[1, 4] t, float[1, 4] kept)
    { d = Identity (c) t = Mul (s, x) kept = Neg (t) }>"""


def test_a_loop_of_fixed_length_is_unrolled():
    agreed(on([1, 4], LOOP, turns=3, on=True))
    with pytest.raises(ModelError, match="Loop with over 4,096 turns"):
        read(on([1, 4], LOOP, turns=2**62, on=True))


def test_what_onnxruntime_has_fused(tmp_path):
    body = f"""
        a = Conv (image, k, b) r = HardSigmoid <alpha = 0.3, beta = 0.4> (a)
        a2 = Conv (r, k) r2 = Clip (a2, half, root) a3 = Conv (r2, k) r3 = LeakyRelu (a3)
        rows = Reshape (r3, to) d = Gemm (rows, w, b) l = LeakyRelu <alpha = 0.2> (d)
        t = Transpose (l) square = MatMul (t, l) scaled = Mul (square, half)
        gate = Sigmoid (scaled) quick = Mul (scaled, gate) m = MatMul (quick, w) x = Add (m, b)
        {GELUS["torch"]}
    """
    constants = {"k": (4, 4, 1, 1), "w": (4, 4), "b": (4,), "to": [9, 4], **NUMBERS}
    session(
        model("(float[1, 4, 3, 3] image) => (float[4, 4] y)", body, **constants), tmp_path / "m"
    )
    fused = onnx.load(tmp_path / "m")
    assert {"FusedConv", "FusedGemm", "FusedMatMul", "QuickGelu"} <= {
        node.op_type for node in fused.graph.node
    }
    agreed(fused)


@pytest.mark.parametrize(
    "body",
    [
        "y = com.microsoft.BiasGelu (x, b)",
        "y = com.microsoft.FastGelu (x, b)",
        "y = com.microsoft.SkipLayerNormalization (x, s, b, b, b)",
        "n, m, d, y = com.microsoft.SkipLayerNormalization (x, s, b, b, b)",
        "y = com.microsoft.FusedMatMul <transBatchA = 1, transBatchB = 1, transB = 1> (x, s)",
        "y = SimplifiedLayerNormalization (x, b)",
    ],
)
def test_other_fused_ops(body):
    agreed(on([1, 3, 4], body, 16, b=(4,), s=(1, 3, 4)))


def test_all_that_lacks_a_rule_is_listed_at_once():
    body = """
        [first] a = Det (x) [unused] u = Bernoulli (x) [second] b = Det (a) c = Relu (b)
        s = Shape (c) n = NonZero (s) [nms] d = NonMaxSuppression (c, n) [mine] e = own.Magic (d)
        [odd] f = Relu <colour = 1> (x) y = Add (e, f)
    """
    with pytest.raises(ModelError) as caught:
        read(on([1, 3, 3], body))
    _, *lines, remedy = str(caught.value).splitlines()
    assert [line.strip() for line in lines] == [
        "Det: 'first', 'second'",
        "NonMaxSuppression: 'nms'",
        "own.Magic: 'mine'",
        "Relu with the attribute 'colour': 'odd'",
    ]
    assert "without its non-maximum suppression" in remedy
