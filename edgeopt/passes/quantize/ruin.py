"""Finds the ops of a model's ending that int8 would ruin, whatever the outputs mean.

Noise of one step's width is added to each result in turn. An op is ruinous where, in some channel
of some part of an output, that adds much more error than rounding the last layers already does.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from edgeopt.analysis.ending import ending, subgraph_of
from edgeopt.analysis.partition import Partition, partition
from edgeopt.budget import Budget
from edgeopt.data.dataset import Dataset
from edgeopt.evaluation.branches import branches
from edgeopt.evaluation.heads import channel_axis
from edgeopt.ir.builder import Builder
from edgeopt.ir.graph import Graph
from edgeopt.ir.node import Array, Node, Quant, Value
from edgeopt.ir.ops.names import JOINS, REDUCTIONS, SQUASHES, Op
from edgeopt.ir.ops.table import OPS, WEIGHTED
from edgeopt.passes.quantize.logits import logit_channels, useful_ranges
from edgeopt.passes.quantize.plan import Scheme
from edgeopt.passes.quantize.statistics import makes_no_numbers
from edgeopt.runtime.litert import Runner, Sample
from edgeopt.training.executor import computable_part

_MUCH_MORE = 8.0  # in power: a tanh may join a sigmoid, but nothing wider may
_HEADROOM_DB = 10.0  # so far above the floor, a channel can afford any rounding
_LONG_SUM = 8  # of so many scores, the steps add up
_MOST_CHANNELS = 512  # more are measured as one
_SAMPLES, _FEWEST_SAMPLES, _VALUES = 16, 4, 4_000_000  # fewer where the ending holds many numbers

_PRODUCTS = (*WEIGHTED, Op.BATCH_MATMUL)
_ARITHMETIC = (*_PRODUCTS, Op.ADD, Op.SUB, Op.MUL, Op.SQUARED_DIFFERENCE, Op.RSQRT, Op.LOG)


def measured_partition(
    graph: Graph, scheme: Scheme, link: str | None, data: Dataset, budget: Budget
) -> Partition:
    """The fastest cut that leaves to the host what int8 ruins on these samples, too."""
    target = scheme.target
    cut = partition(graph, target, link, ruined={})
    last = subgraph_of(graph, ending(graph))
    suspects = [n for n in last.nodes if n not in cut.floats and _is_suspect(graph, n)]
    if not suspects:
        return cut
    last = computable_part(last)
    count = _VALUES // sum(value.size for value in last.values.values())
    samples = data[: min(max(count, _FEWEST_SAMPLES), _SAMPLES)]
    entering = list(Runner(graph.between(graph.inputs, last.inputs)).map(samples))
    logits = logit_channels(graph, scheme.score_logits, bool(cut.floats))
    trial = _Trial(last, _steps(last, entering, scheme, logits, cut.floats), suspects, entering)
    ruined = dict(trial.ruined(budget.min_snr + _HEADROOM_DB))
    return partition(graph, target, link, ruined) if ruined else cut


def _is_suspect(graph: Graph, node: Node) -> bool:
    """Activations and pools round as any layer does, and so does a score that is not summed."""
    if node.op in SQUASHES:
        return any(map(_sums_many, graph.descendants(node)))
    return node.op in (*JOINS, *_ARITHMETIC)


def _sums_many(node: Node) -> bool:
    is_sum = node.op in REDUCTIONS and node.input.size >= _LONG_SUM * node.output.size
    return is_sum or (node.op in _PRODUCTS and node.op != Op.DEPTHWISE_CONV_2D)


def _steps(
    graph: Graph,
    samples: Sequence[Sample],
    scheme: Scheme,
    logits: Mapping[str, Array],
    floats: Collection[Node],
) -> dict[Value, float]:
    """Of each tensor that int8 would round."""
    nodes = [
        n for n in graph.nodes if n not in floats and (n.op in JOINS or not makes_no_numbers(n))
    ]
    values = [v for v in (*graph.inputs, *(node.output for node in nodes)) if v.is_float]
    results = zip(*Runner(graph.between(graph.inputs, values)).map(samples))
    rows = (np.nan_to_num(np.reshape(x, (-1, v.channels))) for v, x in zip(values, results))
    extremes = {v.name: np.stack([x.min(axis=0), x.max(axis=0)]) for v, x in zip(values, rows)}
    quants = {name: scheme.activation(*r) for name, r in useful_ranges(extremes, logits).items()}
    fixed = ((node.output.name, OPS[node.op].scales) for node in nodes)
    quants |= {name: rule for name, rule in fixed if isinstance(rule, Quant)}
    return {value: quants[value.name].scale[0] for value in values}


class _Trial:
    """The ending alone, with a switch for each suspect's noise and one for all the rest."""

    def __init__(
        self,
        graph: Graph,
        steps: Mapping[Value, float],
        suspects: Sequence[Node],
        samples: Sequence[Sample],
    ) -> None:
        self._graph, self._samples = graph, samples
        self._switches = [None, *(node for node in suspects if node.output in steps)]
        self._runner = Runner(self._with_noise(steps))
        self._groups = [_groups(graph, number) for number in range(len(graph.outputs))]
        self._exact = self._outputs(np.zeros(len(self._switches)))

    def ruined(self, floor_db: float) -> Iterator[tuple[Node, str]]:
        """In running order, each judged on top of those that may stay."""
        signal = self._by_group([each.var(axis=0) for each in self._exact])
        noise = usual = self._noise_of(None)
        allowed = np.maximum(_MUCH_MORE * usual, signal / 10 ** (floor_db / 10))
        in_float: set[Node] = set()
        for node in filter(None, self._switches):
            if node in in_float:
                continue
            if ((more := noise + self._noise_of(node)) <= allowed).all():
                noise = more
                continue
            in_float |= self._graph.descendants(node)
            yield node, "In int8, it would drown part of an output in rounding noise."

    def _noise_of(self, switch: Node | None) -> Array:
        noisy = self._outputs(np.array([each is switch for each in self._switches]))
        return self._by_group([np.square(a - b).mean(axis=0) for a, b in zip(noisy, self._exact)])

    def _outputs(self, switches: Array) -> list[Array]:
        results = self._runner.map([(*sample, *switches[:, None]) for sample in self._samples])
        return [np.nan_to_num(np.array(each, float), posinf=0, neginf=0) for each in zip(*results)]

    def _by_group(self, powers: Sequence[Array]) -> Array:
        return np.concatenate(
            [np.bincount(groups, power.ravel()) for groups, power in zip(self._groups, powers)]
        )

    def _with_noise(self, steps: Mapping[Value, float]) -> Graph:
        graph, rng = self._graph, np.random.default_rng(0)
        b = Builder(graph.values)
        switches = {each: b.input((1,), "switch") for each in self._switches}
        noisy: dict[Value, Value] = {}

        def disturb(value: Value, switch: Value) -> None:
            if value in steps:
                noise = rng.choice([-1, 1], value.shape) * steps[value] / np.sqrt(12)
                noisy[value] = b.add(value, b.reshaped(b.mul(switch, noise), value.shape))

        for value in graph.inputs:
            disturb(value, switches[None])
        for node in graph.nodes:
            b.nodes.append(replace(node, inputs=tuple(noisy.get(v, v) for v in node.inputs)))
            disturb(node.output, switches.get(node, switches[None]))
        outputs = tuple(noisy.get(value, value) for value in graph.outputs)
        return Graph(tuple(b.nodes), (*graph.inputs, *b.inputs), outputs)


def _groups(graph: Graph, number: int) -> Array:
    """For each number of an output, which channel of which joined part it is in."""
    value = graph.outputs[number]
    parts = np.zeros(value.shape, np.intp)
    for place, branch in enumerate(each for each in branches(graph) if each.output == number):
        parts[branch.index] = place
    axis = channel_axis(graph, value)
    if value.rank and value.shape[axis] <= _MOST_CHANNELS:
        parts = parts * value.shape[axis] + np.indices(value.shape, sparse=True)[axis]
    return parts.ravel()
