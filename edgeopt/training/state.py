"""What hooks may see and change of a training run."""

from __future__ import annotations

from typing import Any

import numpy as np

from edgeopt.frameworks import tensorflow
from edgeopt.ir.graph import Graph
from edgeopt.ir.node import Array, Value
from edgeopt.training.executor import Tensor, computable_part


class TrainingState:
    """The variables of one run, and how far it has got."""

    def __init__(self, graph: Graph) -> None:
        self.tf = tensorflow()
        self.graph = computable_part(graph)
        self.steps, self.progress = 0, 0.0
        self.trainable: list[tuple[Any, Any, Any, float]] = []  # variable, two moments, rate
        self.unfrozen: dict[Value, tuple[Any, Array]] = {}

    def variable(self, initial: Any, rate: float = 0.0) -> Any:
        """A variable that moves by about `rate` a step. With no rate, only its hook changes it."""
        initial = np.asarray(initial)
        initial = initial.astype(np.float32) if initial.dtype.kind == "f" else initial
        variable = self.tf.Variable(initial, trainable=bool(rate))
        if rate:
            first, second = (self.variable(np.zeros_like(initial)) for _ in range(2))
            self.trainable.append((variable, first, second, rate))
        return variable

    def unfreeze(self, value: Value, rate: float | Array) -> None:
        """Train a constant. It moves by about `rate` a step, which broadcasts over it."""
        if value not in self.unfrozen and np.any(rate):
            # Adam's steps have one size whatever the gradient's, so the unit sets the step.
            unit = np.asarray(rate, np.float32)
            self.unfrozen[value] = self.variable(np.zeros(value.shape), 1.0), unit

    def current(self, value: Value) -> Tensor:
        """A constant as trained so far, before the hooks transform it."""
        if value not in self.unfrozen:
            return self.tf.constant(value.array)
        change, unit = self.unfrozen[value]
        return self.tf.constant(value.array) + change * unit
