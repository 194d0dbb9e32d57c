"""The state of a Keras model that is being written."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from edgeopt.ir.builder import Builder
from edgeopt.ir.graph import Graph
from edgeopt.ir.node import Array, Node, Value

Tensor = Any


class Writing:
    node: Node  # the one being written

    def __init__(self, graph: Graph, tf: Any, keras: Any, batched: bool, basic: bool) -> None:
        self.graph, self.tf, self.keras = graph, tf, keras
        self.keras3 = keras.__name__ == "keras"
        self.batched = batched  # whether the model takes any batch size
        self.basic = basic
        self.tensors: dict[Value, Tensor] = {}
        self._namer = Builder()
        self.names = {x: self._name(x.name) for x in dict.fromkeys((*graph.inputs, *graph.outputs))}
        self.named: set[Value] = set()  # the outputs that a layer has the name of

    def operand(self, value: Value) -> Tensor:
        return value.real if value.is_constant else self.tensors[value]

    @property
    def x(self) -> Tensor:
        return self.operand(self.node.input)

    def layer(
        self, kind: str, inputs: Any, weights: Sequence[Array] = (), **options: Any
    ) -> Tensor:
        """The layer that gives the node's result. It takes the user's name for it."""
        output = self.node.output
        if output in self.names:
            self.named.add(output)
        name = self.names.get(output) or self._name(self.node.layer)
        return self.helper(kind, inputs, weights, name=name, **options)

    def helper(
        self, kind: str, inputs: Any, weights: Sequence[Array] = (), **options: Any
    ) -> Tensor:
        """A layer on the way to the node's result."""
        if "name" not in options:
            options["name"] = self._name(f"{self.node.layer}_{kind.lower()}")
        layer = getattr(self.keras.layers, kind)(dtype="float32", **options)
        result = layer(inputs)
        if weights:
            layer.set_weights(weights)
        return result

    def function(self, in_keras3: str, in_tensorflow: str | None = None) -> Any:
        """The same function of tensors, under its name in `keras.ops` or in `tf`."""
        found = self.keras.ops if self.keras3 else self.tf
        for part in (in_keras3 if self.keras3 else in_tensorflow or in_keras3).split("."):
            found = getattr(found, part)
        return lambda *args, **kwargs: self._apart(found(*args, **kwargs))

    def indexed(self, index: Sequence[Any]) -> Tensor:
        return self._apart(self.x[tuple(index)])

    def _apart(self, result: Tensor) -> Tensor:
        """Keras 3 would call an operation add_1, as one of the user's layers may be called."""
        if self.keras3:
            operation = result._keras_history.operation
            operation.name = self._name(f"{self.node.layer}_{type(operation).__name__.lower()}")
        return result

    def reshaped(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        if self.batched:
            return self.helper("Reshape", x, target_shape=shape[1:])
        return self.function("reshape")(x, list(shape))

    def _name(self, wanted: str) -> str:
        plain = re.sub(r"[^\w.-]", "_", wanted, flags=re.ASCII).lstrip("_-")
        plain = re.sub(r"^tf\.", "tf_", plain)  # tf_keras names its function layers so
        return self._namer.name(plain or "layer")
