"""The ways to quantize, from the cheapest up."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from threadpoolctl import threadpool_limits

from edgeopt.budget import Budget
from edgeopt.data.split import Splits
from edgeopt.evaluation.fidelity import output_error
from edgeopt.evaluation.recording import Recording
from edgeopt.evaluation.resolution import unresolved_outputs
from edgeopt.ir.graph import Graph
from edgeopt.ir.node import Array, Node
from edgeopt.passes.quantize.finer_outputs import with_finer_outputs
from edgeopt.passes.quantize.memories import with_finer_memories
from edgeopt.passes.quantize.parts import joined
from edgeopt.passes.quantize.plan import Scheme
from edgeopt.passes.quantize.search import Trial, tune
from edgeopt.passes.quantize.trained import qat
from edgeopt.passes.quantize.tuned import Calibrator, QuantConfig, Recipe

# A few samples hold most of an easy model's error, so steps are compared on as many as are cheap:
# so many numbers of input, in so many samples. Fewer do if each gives many numbers, as a mask does.
_TRIAL_INPUT, _TRIAL_SAMPLES = 80 * 3 * 224**2, (80, 250)
_TRIAL_OUTPUT, _FEWEST_TRIAL_SAMPLES = 2_000_000, 16


@dataclass(frozen=True)
class QuantJob:
    """What the original gives is worked out once, however many graphs are quantized."""

    scheme: Scheme
    original: Graph  # runnable; every method answers to it
    splits: Splits
    budget: Budget
    seed: int
    amounts: Array | None = None  # of each class, in each calibration sample

    @cached_property
    def trial(self) -> Recording:
        ends = self.original.inputs, self.original.outputs
        taken, given = (sum(value.size for value in each) for each in ends)
        cheap = int(np.clip(_TRIAL_INPUT // taken, *_TRIAL_SAMPLES))
        count = min(cheap, max(_TRIAL_OUTPUT // given, _FEWEST_TRIAL_SAMPLES))
        return Recording(self.original, (self.splits.validation or self.splits.calibration)[:count])

    @property
    def slight_error(self) -> float:
        """One that leaves most of the budget, and of the default budget, unused."""
        task, budget = self.trial.task, self.budget
        strictness = min(1, budget.max_drop, 10 ** ((Budget.min_snr - budget.min_snr) / 10))
        dilution = 1 if self.amounts is None else task.dilution(self.amounts)
        return task.slight_error * strictness / dilution

    def error_of(self, candidate: Graph) -> float:
        return output_error(self.trial, candidate)


@dataclass(frozen=True)
class MethodRun:
    name: str
    seconds: float
    output_error: float | None = None  # on the validation samples
    # In the final check, if it got that far.
    drop: float | None = field(default=None, metadata={"heading": "Points lost"})


@dataclass(frozen=True)
class QuantRecord:
    method: str  # the one whose result was kept
    rungs: list[MethodRun] = field(metadata={"heading": "Methods tried"})
    steps: list[Trial] = field(default_factory=list)  # what `tuned` tried


class Quantizer:
    """Starts at `tuned`, or at `minmax`. Training starts from the best so far."""

    def __init__(
        self, graph: Graph, job: QuantJob, tuned: bool = True, floats: Collection[Node] = ()
    ) -> None:
        """`floats` are the graph's tail."""
        self._job, self.recipe, self.steps = job, Recipe(), list[Trial]()
        if tuned:
            self.calibrator = self._tuned_calibrator(graph, floats)
            with threadpool_limits(1, "blas"):  # its threads would spin beside the steps' own
                self.recipe, self.steps = tune(self.calibrator, job.error_of, job.slight_error)
        else:
            self.calibrator = Calibrator(graph, job.scheme, job.splits.calibration, floats=floats)
        self.best = self.calibrator.config(self.recipe)
        self.lowest = min((step.output_error for step in self.steps if step.kept), default=None)

    def train(self, seconds: float) -> tuple[float, QuantConfig | None]:
        """The result's output error, and the result if that is the lowest so far."""
        job = self._job
        config = qat(self.best, job.splits.training, job.error_of, seconds, job.seed, job.trial)
        error = job.error_of(config.quantized())
        if self.lowest is not None and error >= self.lowest:
            return error, None
        self.best, self.lowest = config, error
        return error, config

    def _tuned_calibrator(self, graph: Graph, floats: Collection[Node]) -> Calibrator:
        job = self._job

        def calibrator(graph: Graph, floats: Collection[Node]) -> Calibrator:
            given = job.splits.calibration, job.amounts, floats, job.trial.task
            return Calibrator(graph, job.scheme, *given).without_runaways()

        found = calibrator(graph, floats)
        plain = found.config(Recipe())
        if (body := with_finer_memories(plain.graph, plain.seen)) is not plain.graph:
            graph = joined(body, plain.tail) if plain.tail else body
            found = calibrator(graph, floats := graph.nodes[len(body.nodes) :])
        graph, finishing = self._with_finer_outputs(graph, floats, found.config(Recipe()))
        return calibrator(graph, {*floats, *finishing}) if finishing else found

    def _with_finer_outputs(
        self, graph: Graph, floats: Collection[Node], plain: QuantConfig
    ) -> tuple[Graph, set[Node]]:
        job = self._job
        if job.scheme.target.power_of_two:  # its own tools quantize again, and would not follow
            return graph, set()
        outputs, quants = graph.outputs, plain.plan.quants(plain.graph)
        steps = {n: quants[value.name] for n, value in enumerate(outputs) if value.name in quants}
        coarse = [outputs[n] for n in unresolved_outputs(job.trial, steps, job.budget)]
        float_anyway = [value for value in outputs if graph.producer(value) in floats]
        return with_finer_outputs(graph, [*coarse, *float_anyway], plain.seen)
