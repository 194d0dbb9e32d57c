"""What a peer's int8 file does that the Edge TPU could not, read from the file."""

from collections import Counter, defaultdict

import onnx
import tflite

import edgeopt

# ONNX ops that only pick or move values: what was rounded stays so, and it may be rounded after.
MOVES = {"Flatten", "Identity", "MaxPool", "Reshape", "Squeeze", "Transpose", "Unsqueeze"}
# The chip applies these to a sum before it rounds.
CLAMPS = {"Clip", "Relu"}
NOT_ON_THE_CHIP = {"HardSwish"}


def liberties(file):
    """For each kind of liberty, how many ops of each type take it."""
    found = of_onnx(file) if file.suffix == ".onnx" else of_tflite(file.read_bytes())
    return {kind: dict(Counter(ops).most_common()) for kind, ops in found.items() if ops}


def of_tflite(content):
    model = tflite.Model.GetRootAs(content)
    graph, floats = model.Subgraphs(0), []
    for op in map(graph.Operators, range(graph.OperatorsLength())):
        name = tflite.opcode2name(model.OperatorCodes(op.OpcodeIndex()).BuiltinCode())
        if (
            name != "DEQUANTIZE"
            and graph.Tensors(op.Outputs(0)).Type() == tflite.TensorType.FLOAT32
        ):
            floats.append(name)
    culprits = edgeopt.analyze(content).report["culprits"]
    return {"in float": floats, "not on the chip": [each["op"] for each in culprits]}


def of_onnx(file):
    """An op counts as int8 if all its readers get its result through a QuantizeLinear."""
    graph = onnx.load(file).graph
    makers = {name: node for node in graph.node for name in node.output}
    readers = defaultdict(list)
    for node in graph.node:
        for name in node.input:
            readers[name].append(node)
    sizes = {each.name: max(each.dims, default=1) for each in graph.initializer}
    outputs = {each.name for each in graph.output}

    def is_rounded(name):
        return name not in outputs and all(
            node.op_type == "QuantizeLinear"
            or (node.op_type in MOVES | CLAMPS and is_rounded(node.output[0]))
            for node in readers[name]
        )

    plumbing = {"Constant", "QuantizeLinear", "DequantizeLinear", *MOVES, *CLAMPS}
    ops = [node for node in graph.node if node.op_type not in plumbing]
    by_channel = [
        makers[node.input[0]].op_type
        for node in graph.node
        if node.op_type == "QuantizeLinear" and node.input[0] in makers and sizes[node.input[1]] > 1
    ]
    return {
        "result left in float": [node.op_type for node in ops if not is_rounded(node.output[0])],
        "result rounded by channel": by_channel,
        "not on the chip": [node.op_type for node in ops if node.op_type in NOT_ON_THE_CHIP],
    }
