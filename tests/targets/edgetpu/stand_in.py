"""A stand-in for edgetpu_compiler, which cannot be installed where the tests run.

It compiles nothing. The text of the "model", or STAND_IN_OUTCOME, names what to act out, and the
figures that it prints are made up. Its calls are recorded in calls.txt beside the first model.
"""

import argparse
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

BANNER = "Edge TPU Compiler version"
TIMER = "Started a compilation timeout timer of 180 seconds."
FAILURES = {
    "version": "ERROR: Didn't find op for builtin opcode 'TILE' version '3'.\nInvalid model: m",
    "float": "Invalid model: m\nModel not quantized",
    "overflow": (
        f"{TIMER}\nERROR: :12 no_integer_overflow_from_quantization was not true.\n"
        "ERROR: Node number 4 (CONV_2D) failed to prepare.\n"
        "Compilation failed: Model failed in Tflite interpreter.\nCompilation failed! "
    ),
    "large": f"{TIMER}\nCompilation failed: large activations.\nCompilation failed! ",
}
FAILURES["hopeless"] = FAILURES["slow-search"] = FAILURES["large"]


def succeed(stem, folder, on_tpu=9, write=True):
    output, log = folder / f"{stem}_edgetpu.tflite", folder / f"{stem}_edgetpu.log"
    print(f"\nInput model: {stem}.tflite\nOutput model: {output}")
    print("On-chip memory used for caching model parameters: 1.50MiB")
    print("On-chip memory remaining for caching model parameters: 6.25MiB")
    print("Off-chip memory used for streaming uncached model parameters: 2.00KiB")
    print(f"Number of Edge TPU subgraphs: {min(on_tpu, 1)}\nTotal number of operations: 9")
    rows = [("CONV_2D", on_tpu, "Mapped to Edge TPU")]
    if on_tpu < 9:
        print(f"Number of operations that will run on CPU: {9 - on_tpu}")
        rows.append(("RESHAPE", 9 - on_tpu, "More than one subgraph is not supported"))
    if write:
        output.write_text("made by the stand-in")
        log.write_text("".join(f"{op:<31}{count:<11}{status}\n" for op, count, status in rows))


def hang(folder):
    child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(60)"])
    (folder / "child.txt").write_text(str(child.pid))
    time.sleep(60)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--version", action="version", version=f"{BANNER} 16.0.stand-in")
    parser.add_argument("-o", type=Path, default=Path())
    parser.add_argument("-n", "--num_segments", type=int, default=1)
    parser.add_argument("-t", "--timeout_sec")
    for switch in "sad":
        parser.add_argument(f"-{switch}", action="store_true")
    args = parser.parse_args()
    first = args.models[0]
    with (first.parent / "calls.txt").open("a") as calls:
        print(*sys.argv[1:], file=calls)
    outcome = os.environ.get("STAND_IN_OUTCOME") or first.read_bytes().decode(errors="replace")

    print(f"{BANNER} {15 if outcome == 'old' else 16}.0.stand-in", flush=True)
    if outcome == "old":
        sys.exit("Internal compiler error. Aborting! ")
    if outcome == "crash":
        os.kill(os.getpid(), signal.SIGKILL)
    if outcome == "hang" or (outcome == "slow-search" and args.d):
        hang(first.parent)
    on_tpu = 0 if outcome == "unmapped" else 9
    if outcome == "large" and args.d:
        print("Searching for valid delegate with step 1")
        for ops in (9, 8):
            print(f"Try to compile segment with {ops} ops\n{FAILURES['large']}")
        print(
            "Try to compile segment with 7 ops\nIntermediate tensors: head/conv;head/bias,boxes:0"
        )
        on_tpu = 7
    elif outcome in FAILURES:
        sys.exit(FAILURES[outcome])

    for segment in range(args.num_segments):
        if outcome == "second-segment" and segment == 1:
            print(FAILURES["large"])
            return  # with status 0: the verdict alone must give it away
        suffix = f"_segment_{segment}_of_{args.num_segments}" if args.num_segments > 1 else ""
        print(f"{TIMER}\n\nModel compiled successfully in 5 ms.")
        for model in args.models:
            succeed(model.stem + suffix, args.o, on_tpu, write=outcome != "no-file")
        print("Compilation succeeded! ")


if __name__ == "__main__":
    main()
