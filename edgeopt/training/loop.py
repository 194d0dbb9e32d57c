"""The one training loop. It differentiates the graph itself; techniques are hooks on it."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from edgeopt.frameworks import tensorflow
from edgeopt.ir.batching import takes_batches
from edgeopt.ir.graph import Graph
from edgeopt.ir.node import Array, Node, Value
from edgeopt.progress import track
from edgeopt.training.batches import Batch, Feed
from edgeopt.training.executor import Tensor, computable_part, execute
from edgeopt.training.hooks import Hook, TrainingStep, exported

_BETA_1, _BETA_2, _EPSILON = 0.9, 0.99, 1e-10
_WARM_UP_STEPS = 15


@dataclass(frozen=True)
class Schedule:
    """The rate falls along a cosine, and reaches zero when the steps or the seconds run out."""

    steps: int
    seconds: float = math.inf
    batch: int = 16
    checks: int = 8  # how often the judge is asked, the last time at the end


@dataclass(frozen=True)
class Trained:
    graph: Graph
    steps: int
    seconds: float
    score: float | None  # the judge's, for this graph


def train(
    graph: Graph,
    feed: Feed,
    hooks: Sequence[Hook],
    schedule: Schedule,
    judge: Callable[[Graph], float] | None = None,
    description: str = "Training",
) -> Trained:
    """The graph that the judge scored lowest; without a judge, the last."""
    started = time.monotonic()
    trainer = Trainer(graph, hooks)
    size = trainer.batch_size(schedule.batch)
    taps = dict.fromkeys(name for hook in hooks for name in hook.taps)
    batches = feed.batches(trainer.graph, taps, size, schedule.steps)
    checks = np.linspace(0, 1, schedule.checks + 1)[1:].tolist()
    best, best_score = graph, math.inf
    for batch in track(batches, description, schedule.steps):
        loss = trainer.step(batch)
        if not math.isfinite(loss):
            break
        elapsed = (time.monotonic() - started) / max(schedule.seconds, 1e-9)
        trainer.progress = min(max(trainer.steps / schedule.steps, elapsed), 1.0)
        for hook in hooks:
            hook.after_step(trainer)
        if judge and trainer.progress >= checks[0]:
            checks = [check for check in checks if check > trainer.progress]
            if (score := judge(latest := trainer.export())) <= best_score:
                best, best_score = latest, score
        if trainer.progress == 1:
            best = best if judge else trainer.export()
            break
    seconds = time.monotonic() - started
    return Trained(best, trainer.steps, seconds, best_score if best_score < math.inf else None)


class Trainer:
    """The variables of one run, and Adam on them, under the caller's distribution strategy."""

    def __init__(self, graph: Graph, hooks: Sequence[Hook]) -> None:
        self.tf = tf = tensorflow()
        self.graph = computable_part(graph)
        self.steps, self.progress = 0, 0.0
        self._whole, self._hooks = graph, hooks
        self._strategy = tf.distribute.get_strategy()
        self._trainable: list[tuple[Any, Any, Any, float]] = []  # variable, two moments, rate
        self._unfrozen: dict[Value, tuple[Any, Array]] = {}
        for hook in hooks:
            hook.start(self)
        self._step = tf.function(self._traced_step, autograph=False)

    def variable(self, initial: Any, rate: float = 0.0) -> Any:
        """A variable that moves by about `rate` a step. With no rate, only its hook changes it."""
        initial = np.asarray(initial)
        initial = initial.astype(np.float32) if initial.dtype.kind == "f" else initial
        variable = self.tf.Variable(initial, trainable=bool(rate))
        if rate:
            first, second = (self.variable(np.zeros_like(initial)) for _ in range(2))
            self._trainable.append((variable, first, second, rate))
        return variable

    def unfreeze(self, value: Value, rate: float | Array) -> None:
        """Train a constant. It moves by about `rate` a step, which broadcasts over it."""
        if value not in self._unfrozen and np.any(rate):
            # Adam's steps have one size whatever the gradient's, so the unit sets the step.
            unit = np.asarray(rate, np.float32)
            self._unfrozen[value] = self.variable(np.zeros(value.shape), 1.0), unit

    def current(self, value: Value) -> Tensor:
        """A constant as trained so far, before the hooks transform it."""
        if value not in self._unfrozen:
            return self.tf.constant(value.array)
        change, unit = self._unfrozen[value]
        return self.tf.constant(value.array) + change * unit

    def batch_size(self, wanted: int) -> int:
        replicas: int = self._strategy.num_replicas_in_sync
        return replicas * (max(wanted // replicas, 1) if takes_batches(self.graph) else 1)

    def step(self, batch: Batch) -> float:
        """Learn from one batch, and give its loss."""
        self.steps += 1
        replicas = self._strategy.num_replicas_in_sync

        def share(context: Any) -> Any:
            def part(array: Array | None) -> Tensor:
                index = context.replica_id_in_sync_group
                return None if array is None else self.tf.constant(np.split(array, replicas)[index])

            return self.tf.nest.map_structure(part, batch)

        shares = self._strategy.experimental_distribute_values_from_function(share)
        warm_up = min(self.steps / _WARM_UP_STEPS, 1.0)
        pace = warm_up * (1 + math.cos(math.pi * self.progress)) / 2
        clock = self.tf.constant([self.steps, self.progress, pace], "float32")
        return float(self._step(shares, clock))

    def export(self) -> Graph:
        """The graph with its constants as they are now."""
        latest = {value: self.current(value).numpy() for value in self._unfrozen}
        return exported(self._whole, self._hooks, latest)

    def _traced_step(self, shares: Any, clock: Tensor) -> Tensor:
        tf, strategy = self.tf, self._strategy
        steps, progress, pace = tf.unstack(clock)
        loss, gradients = strategy.run(self._gradients, (shares, progress))

        def adam(variable: Any, first: Any, second: Any, gradient: Tensor, rate: Tensor) -> None:
            tf.raw_ops.ResourceApplyAdam(
                var=variable.handle,
                m=first.handle,
                v=second.handle,
                beta1_power=decays[0],
                beta2_power=decays[1],
                lr=rate,
                beta1=_BETA_1,
                beta2=_BETA_2,
                epsilon=_EPSILON,
                grad=gradient,
            )

        decays = _BETA_1**steps, _BETA_2**steps
        for (variable, first, second, rate), gradient in zip(self._trainable, gradients):
            if gradient is not None:
                mean = strategy.extended.reduce_to("MEAN", gradient, variable)
                strategy.extended.update(variable, adam, (first, second, mean, rate * pace))
        return strategy.reduce("MEAN", loss, axis=None)

    def _gradients(self, batch: Batch, progress: Tensor) -> tuple[Tensor, list[Tensor]]:
        tf, step = self.tf, TrainingStep(batch.teacher, batch.labels, progress, {}, [])

        def constant(node: Node, value: Value) -> Tensor:
            tensor = self.current(value)
            for hook in self._hooks:
                tensor = hook.constant(node, value, tensor)
            return tensor

        def computed(value: Value, tensor: Tensor) -> Tensor:
            step.values[value.name] = tensor
            for hook in self._hooks:
                tensor = hook.value(value, tensor, step)
            return tensor

        with tf.GradientTape() as tape:
            tensors = execute(self.graph, batch.inputs, constant, computed)
            step.outputs.extend(tensors[value.name] for value in self.graph.outputs)
            loss = tf.add_n([tf.cast(hook.loss(step), "float32") for hook in self._hooks])
        gradients = tape.gradient(loss, [variable for variable, *_ in self._trainable])
        return loss, [g if g is None else self._finite(tf.convert_to_tensor(g)) for g in gradients]

    def _finite(self, gradient: Tensor) -> Tensor:
        """A root of a number that was rounded to zero has no slope, and would spoil all weights."""
        return self.tf.where(self.tf.math.is_finite(gradient), gradient, 0.0)
