"""A mock of edgetpu_compiler that reads the model, and objects to ops of its own choosing.

It compiles nothing: what it writes is the model itself, which no Coral would accelerate. It shares
no code with edgeopt. CHOOSY is a list of [what to do, an int8 op, which one of that kind or null].
Each call is recorded in the file that CHOOSY_CALLS names.
"""

import json
import os
import sys
import time
from collections import Counter
from pathlib import Path

import tflite

TIMER = "Started a compilation timeout timer of 180 seconds."
FAILURES = {
    "version": "ERROR: Didn't find op for builtin opcode '{op}' version '2'.\nInvalid model: m",
    "prepare": f"{TIMER}\nERROR: Node number {{index}} ({{op}}) failed to prepare.\n"
    "Compilation failed! ",
    "large": f"{TIMER}\nCompilation failed: large activation tensors.\nCompilation failed! ",
}
MAPPED, BEHIND = "Mapped to Edge TPU", "More than one subgraph is not supported"
REFUSED = "Operation is otherwise supported, but not mapped due to some unspecified limitation"


def ops_of(content):
    """Each one's name, inputs and outputs, and whether it works on integers alone."""
    model = tflite.Model.GetRootAs(content)
    graph = model.Subgraphs(0)
    for op in map(graph.Operators, range(graph.OperatorsLength())):
        inputs, outputs = set(op.InputsAsNumpy()) - {-1}, set(op.OutputsAsNumpy())
        types = {graph.Tensors(each).Type() for each in inputs | outputs}
        name = tflite.opcode2name(model.OperatorCodes(op.OpcodeIndex()).BuiltinCode())
        yield name, inputs, outputs, tflite.TensorType.FLOAT32 not in types


def main():
    *flags, _, folder, path = sys.argv[1:]
    with open(os.environ["CHOOSY_CALLS"], "a") as calls:  # noqa: PTH123
        print(*flags, file=calls)
    print("Edge TPU Compiler version 16.0.stand-in", flush=True)
    content = Path(path).read_bytes()
    objections, seen, rows, on_cpu = json.loads(os.environ["CHOOSY"]), Counter(), Counter(), set()
    for index, (op, inputs, outputs, is_int8) in enumerate(ops_of(content)):
        acts = [act for act, kind, nth in objections if kind == op and nth in (None, seen[op])]
        act = acts[0] if acts and is_int8 else None
        seen[op] += 1
        if act == "slow-search" and "-d" in flags:
            time.sleep(60)
        if act and act != "leave":
            sys.exit(FAILURES.get(act, FAILURES["large"]).format(op=op, index=index))
        status = REFUSED if act else BEHIND if inputs & on_cpu else MAPPED
        status = status if is_int8 else "Operation is working on an unsupported data type"
        on_cpu |= set() if status == MAPPED else outputs
        rows[op, status] += 1

    output = Path(folder, f"{Path(path).stem}_edgetpu.tflite")
    output.write_bytes(content)
    log = "".join(f"{op:<31}{count:<11}{status}\n" for (op, status), count in rows.items())
    output.with_suffix(".log").write_text(log)
    left = sum(count for (_, status), count in rows.items() if status != MAPPED)
    print(f"{TIMER}\nModel compiled successfully in 5 ms.\n\nInput model: {path}")
    print(f"Output model: {output}\nNumber of Edge TPU subgraphs: 1")
    print("On-chip memory remaining for caching model parameters: 7.00MiB")
    print(f"Total number of operations: {rows.total()}")
    print(f"Number of operations that will run on CPU: {left}\nCompilation succeeded! ")


if __name__ == "__main__":
    main()
