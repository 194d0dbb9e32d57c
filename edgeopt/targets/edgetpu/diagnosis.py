"""Turn each way that edgetpu_compiler fails into a cause and a next step."""

import re
from dataclasses import replace

from edgeopt.targets.compiler import Failure

REWRITE = "Run `edgeopt rewrite` on the model"
SHRINK = (
    "Run `edgeopt analyze` to see the tensors at risk, and end the TPU's part before them "
    "with the compiler's -i flag. A smaller input does not always help."
)

NOTHING_MAPPED = Failure(
    "nothing-mapped",
    "The compiler reported success, but put no op on the TPU.",
    "Run `edgeopt analyze` to see what blocks the first op. Do not lower --min_runtime_version.",
)
NO_OUTPUT = Failure(
    "no-output",
    "The compiler reported success, but did not finish writing every compiled model.",
    "Check the disk space of the output folder, and compile again.",
)
OUT_OF_TIME = Failure(
    "time-limit",
    "The compiler was stopped at the time limit.",
    "Raise the time limit, or let the delegate search drop more ops a try with -k 10.",
)
UNEXPLAINED = Failure("unexplained", "The compiler failed and gave no reason.", SHRINK, True)
CRASHED = Failure("crash", "The compiler crashed.", SHRINK, True)

_NODE = r"Node number (?P<index>\d+) \((?P<op>\w+)\)"

# The first match wins, so a cause stands above the general complaint that follows it in the
# output. A cause is a template for the groups of its pattern.
SYMPTOMS = {
    r"Didn't find op for builtin opcode '(?P<op>\w+)' version '(\d+)'": Failure(
        "op-version",
        r"The file holds \1 version \2, which is newer than the compiler.",
        f"{REWRITE}: it writes only versions that the compiler knows, or names the layer.",
        rewrite_may_cure=True,
    ),
    r"builtin_code out of range: (\d+)": Failure(
        "op-version",
        r"The file holds builtin op \1, which is newer than the compiler.",
        "Run `edgeopt analyze` to name the layer, and replace it.",
    ),
    r"dynamic-sized tensors": Failure(
        "dynamic-shape",
        "A tensor's shape is only known at run time, usually because the batch size is None.",
        f"{REWRITE}: it pins the batch to 1. `edgeopt analyze` names the op.",
        rewrite_may_cure=True,
    ),
    rf"no_integer_overflow_from_quantization(?s:.*?){_NODE}": Failure(
        "scale-overflow",
        r"The scales of op \1 (\2) overflow 32-bit arithmetic, as a near-dead layer's do.",
        "Quantize the float model with `edgeopt rewrite`. `edgeopt analyze` names the layer.",
        rewrite_may_cure=True,
    ),
    r"Model not quantized": Failure(
        "not-quantized",
        "The model is not quantized to 8-bit integers throughout.",
        f"{REWRITE} with --data. `edgeopt analyze` lists the float tensors.",
        rewrite_may_cure=True,
    ),
    rf"{_NODE} failed to prepare": Failure(
        "interpreter",
        r"The compiler's TFLite interpreter, from 2021, cannot prepare op \1 (\2).",
        f"{REWRITE}, or replace that op.",
        rewrite_may_cure=True,
    ),
    r"Model failed in Tflite interpreter": Failure(
        "interpreter",
        "The compiler's TFLite interpreter, from 2021, cannot load the model.",
        f"Read the ERROR lines of the compiler's output. {REWRITE} to write the file afresh.",
        rewrite_may_cure=True,
    ),
    r"Model could not be parsed|Invalid model": Failure(
        "unreadable",
        "The compiler cannot read the file as a TFLite model.",
        f"{REWRITE}, and compile the int8 file that it writes.",
        rewrite_may_cure=True,
    ),
    r"Compilation timeout": Failure(
        "timeout",
        "The compiler gave up at its own time limit, which large activations usually cause.",
        f"Raise that limit with -t. {SHRINK}",
        True,
    ),
    r"large activation": Failure(
        "large-activation",
        "An activation, usually of a reshape or transpose, is too large for the TPU's memory.",
        SHRINK,
        True,
    ),
    r"Internal (compiler )?error": Failure(
        "internal-error",
        "The compiler stopped with an internal error, as it does on some large tensors.",
        SHRINK,
        True,
    ),
    r"delegate application failure": Failure(
        "delegate",
        "The compiler accepted the ops and then could not lay them out on the TPU.",
        SHRINK,
        True,
    ),
    r"Segmentation fault": CRASHED,
}


def diagnose(output: str) -> Failure:
    """Explain the output of a failed attempt."""
    for pattern, failure in SYMPTOMS.items():
        if match := re.search(pattern, output):
            op, index = map(match.groupdict().get, ("op", "index"))
            cause = match.expand(failure.cause)
            return replace(failure, cause=cause, op=op, op_index=int(index) if index else None)
    return UNEXPLAINED
