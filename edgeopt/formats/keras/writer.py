"""A float graph as a trainable Keras model that needs no custom objects."""

from __future__ import annotations

import importlib
import re
from dataclasses import replace
from typing import Any

import numpy as np

from edgeopt.errors import ModelError
from edgeopt.formats.keras import write_basic, write_functions, write_layers
from edgeopt.formats.keras.writing import Tensor, Writing
from edgeopt.frameworks import tensorflow
from edgeopt.ir.batching import takes_batches
from edgeopt.ir.constants import evaluate
from edgeopt.ir.graph import Graph, substitute
from edgeopt.ir.node import Node, Value
from edgeopt.ir.ops.names import Op
from edgeopt.ir.ops.table import WEIGHTED

_ACTIVATION_OPTIONS = {
    Op.ELU: "elu",
    Op.LOGISTIC: "sigmoid",
    Op.RELU: "relu",
    Op.SOFTMAX: "softmax",
    Op.TANH: "tanh",
}


def to_keras(graph: Graph, flavour: str | None = None, basic: bool = False) -> Any:
    """A Keras 3 or tf_keras model: by default, the kind that the graph was read from.

    `basic` is for a device's own tools, which know fewer layers.
    """
    if graph.is_quantized:
        raise ModelError("A quantized model cannot become a Keras model. Start from the float one.")
    graph = _with_constants_folded(graph)
    tf = tensorflow()
    keras = importlib.import_module(flavour or graph.source.flavour)
    w = Writing(graph, tf, keras, batched=takes_batches(graph), basic=basic)
    inputs = [
        keras.Input(
            x.shape[1:], None if w.batched else x.shape[0], name=w.names[x], dtype=x.dtype.name
        )
        for x in graph.inputs
    ]
    w.tensors.update(zip(graph.inputs, inputs))
    for node in graph.nodes:
        if not node.outputs or node.output not in w.tensors:
            _write(w, node)
    outputs = [_named_output(w, value) for value in graph.outputs]
    name = re.sub(r"^\W+|[^\w.-]", "_", graph.source.name, flags=re.ASCII).lstrip("_") or "model"
    return keras.Model(_lone(inputs), _lone(outputs), name=name)


def _lone(tensors: list[Tensor]) -> Any:
    return tensors[0] if len(tensors) == 1 else tensors


def _with_constants_folded(graph: Graph) -> Graph:
    """A TFLite file may compute its weights, from float16 ones say."""
    folded: dict[Value, Value] = {}
    nodes = []
    for node in (substitute(node, folded) for node in graph.nodes):
        if node.outputs and (results := evaluate(node)):
            folded.update(zip(node.outputs, results))
        else:
            nodes.append(node)
    return graph.with_nodes(nodes).without_dead_nodes()


def _write(w: Writing, node: Node) -> None:
    if node.activation != "NONE":
        linear = Value(node.layer, node.output.shape)
        _write(w, replace(node.without_activation(), outputs=(linear,)))
        return _write(w, Node(node.activation, (linear,), node.outputs, layer=node.layer))

    options = {}
    if follower := _own_activation(w.graph, node):
        options["activation"] = _ACTIVATION_OPTIONS[Op(follower.op)]
        node = replace(node, outputs=follower.outputs)
    w.node = node
    try:
        result = None
        if w.basic and node.op in write_basic.BASIC:
            result = write_basic.BASIC[node.op](w, node)
        if result is None and node.op in write_layers.LAYERS:
            result = write_layers.LAYERS[node.op](w, node, **options)
        if result is None and node.op in write_functions.FUNCTIONS:
            result = write_functions.FUNCTIONS[node.op](w, node)
    except ValueError as error:
        raise ModelError(f"Keras cannot build {node}: {error}") from error
    if result is None:
        raise ModelError(
            f"Keras has no standard layer for {node}. Convert the model to .tflite instead."
        )
    results = result if isinstance(result, list | tuple) else [result]
    w.tensors.update(zip(node.outputs, results, strict=True))


def _own_activation(graph: Graph, node: Node) -> Node | None:
    """The activation that was an option of this layer, and can be one again."""
    if node.op not in WEIGHTED or node.op == Op.TRANSPOSE_CONV or node.output in graph.outputs:
        return None
    match graph.consumers(node.output):
        case [follower] if follower.op in _ACTIVATION_OPTIONS and follower.layer == node.layer:
            return follower if np.isclose(follower.attrs.get("beta", 1), 1) else None
    return None


def _named_output(w: Writing, value: Value) -> Tensor:
    if value not in w.tensors:
        raise ModelError(f"The output {value.name!r} is a constant, which Keras does not allow.")
    if value in w.named or value in w.graph.inputs:
        return w.tensors[value]
    w.named.add(value)
    w.tensors[value] = w.keras.layers.Identity(name=w.names[value])(w.tensors[value])
    return w.tensors[value]
