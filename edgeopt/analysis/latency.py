"""How long one run takes: predicted for a device behind a link, measured for this CPU."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import median
from time import perf_counter

import numpy as np

from edgeopt.analysis.cost import multiply_adds
from edgeopt.ir.graph import Graph
from edgeopt.ir.node import Node, Value
from edgeopt.ir.ops.names import CUTS, MOVES, Op
from edgeopt.targets.link import Link
from edgeopt.targets.rule import tensors
from edgeopt.targets.target import MIB, Target, Timing

NOTICEABLY_SLOWER = 1.1  # less is within the prediction's error

# A host between a desktop and a Cortex-A53 board. benchmarks/host_ops.py times each kind of op.
HOST_MS_PER_MULTIPLY_ADD = 0.2e-6
HOST_MS_PER_ELEMENT = 2e-6
HOST_MS_PER_SIGMOID_ELEMENT = 0.7e-6
HOST_MS_PER_COPIED_ELEMENT = 0.2e-6
HOST_RANGE = (0.4, 5.0)  # times the estimate: down to the desktop, and up to the board
DEVICE_RANGE = (0.65, 1.6)  # times the estimate, for the error of a device's timing model
MEASURING_SECONDS = 0.2  # short, since every analysis for the host waits for it
LEAST_RUNS = 3  # the fewest that have a median

# Memory is all that limits these, even in old runtimes.
COPIES = (*MOVES, Op.PAD, Op.DEQUANTIZE)
COPIES_IN_FLOAT = (Op.ADD, Op.SUB, Op.MUL)


@dataclass(frozen=True)
class Latency:
    """In milliseconds. The parts add up to the estimate."""

    low: float
    estimate: float
    high: float
    compute: float = 0.0
    streaming: float = 0.0
    input: float = 0.0  # with the instructions, and the fixed price of each call
    output: float = 0.0
    cpu: float = 0.0

    @property
    def parts(self) -> tuple[float, ...]:
        return self.compute, self.streaming, self.input, self.output, self.cpu

    def with_more_streaming(self, more: float) -> Latency:
        more = max(more, -self.streaming)
        return replace(
            self,
            low=max(self.low + more * DEVICE_RANGE[0], 0),
            estimate=self.estimate + more,
            high=self.high + more * DEVICE_RANGE[1],
            streaming=self.streaming + more,
        )


class Workload:
    """What one run asks of the device, the host and whichever link joins them.

    `streamed` has each uncached layer's bytes, with the largest, likeliest and smallest cache.
    """

    def __init__(
        self,
        graph: Graph,
        subgraphs: Sequence[Sequence[Node]],
        streamed: Sequence[Mapping[Node, int]],
        timing: Timing,
    ) -> None:
        self.graph, self.subgraphs, self.links = graph, subgraphs, timing.links
        self.device_ms = {node: timing.compute(node) for nodes in subgraphs for node in nodes}
        self.host_ms = {node: on_host(node) for node in graph.nodes if node not in self.device_ms}
        self.instruction_bytes = sum(map(timing.instructions, self.device_ms))
        self.traffic = [
            {node: size * timing.streams(node) for node, size in case.items() if size}
            for case in streamed
        ]

    def totals(self) -> dict[str, Latency]:
        return {name: self._total(link) for name, link in self.links.items()}

    def layer(self, node: Node) -> dict[str, float]:
        if node in self.host_ms:
            return dict.fromkeys(self.links, self.host_ms[node])
        streamed_mib = self.traffic[1].get(node, 0) / MIB
        return {
            name: self.device_ms[node] + streamed_mib * link.per_streamed_mib
            for name, link in self.links.items()
        }

    def _total(self, link: Link) -> Latency:
        least, likely, most = (
            sum(traffic.values()) / MIB * link.per_streamed_mib for traffic in self.traffic
        )
        sent, received = self._transfers(link)
        compute, cpu = sum(self.device_ms.values(), 0.0), sum(self.host_ms.values(), 0.0)
        device = compute + sent + received
        return Latency(
            low=(device + min(least, likely)) * DEVICE_RANGE[0] + cpu * HOST_RANGE[0],
            estimate=device + likely + cpu,
            high=(device + max(most, likely)) * DEVICE_RANGE[1] + cpu * HOST_RANGE[1],
            compute=compute,
            streaming=likely,
            input=sent,
            output=received,
            cpu=cpu,
        )

    def _transfers(self, link: Link) -> tuple[float, float]:
        """Each crossing between host and device pays for its call and its tensors."""
        sent, received = _sending(self.instruction_bytes, link), 0.0
        for nodes in self.subgraphs:
            inside = set(nodes)
            read = dict.fromkeys(value for node in nodes for value in node.variables)
            entering = (v for v in read if self.graph.producer(v) not in inside and not v.variable)
            sent += link.call + _sending(sum(value.size for value in entering), link)
            received += sum(
                _receiving(value, link)
                for node in nodes
                for value in node.outputs
                if value in self.graph.outputs or not inside.issuperset(self.graph.consumers(value))
            )
        return sent, received


class Prices:
    """What one op or tensor adds to a run, on a link of a target that has a timing model."""

    def __init__(self, target: Target, link: str | None) -> None:
        assert target.timing
        self._cache, self._timing = target.cache, target.timing
        self._link = target.links.get(link or "") or target.links[target.timing.default_link]

    def on_device(self, node: Node) -> float:
        stored = self._cache.stored(node) if self._cache else None
        streamed = stored.payload if stored and not stored.cacheable else 0
        sending = _sending(self._timing.instructions(node), self._link)
        return self._timing.compute(node) + sending + streamed / MIB * self._link.per_streamed_mib

    def fetching(self, value: Value) -> float:
        return _receiving(value, self._link)


def dequantizing(value: Value) -> float:
    return on_host(Node(Op.DEQUANTIZE, (value,), (value,)))


def _sending(size: int, link: Link) -> float:
    return link.per_input_mib * size / MIB


def _receiving(value: Value, link: Link) -> float:
    pixels = value.size / max(value.channels, 1)
    return link.per_output_mib * value.size / MIB + link.per_output_megapixel * pixels / 1e6


def on_host(node: Node) -> float:
    per_element = HOST_MS_PER_SIGMOID_ELEMENT if node.op == Op.LOGISTIC else HOST_MS_PER_ELEMENT
    if node.op in COPIES or (node.op in COPIES_IN_FLOAT and node.output.is_float):
        per_element = HOST_MS_PER_COPIED_ELEMENT
    touched = node.outputs * 2 if node.op in CUTS else tensors(node)
    elements = sum(value.size for value in touched)
    return multiply_adds(node) * HOST_MS_PER_MULTIPLY_ADD + elements * per_element


def measure(graph: Graph) -> Latency:
    """The fastest, median and slowest run in LiteRT on one core of this machine."""
    from edgeopt.runtime.litert import Runner

    runner = Runner(graph)
    inputs = [np.zeros(value.shape, np.float32) for value in graph.inputs]
    runner(*inputs)  # the first run packs the weights
    times: list[float] = []
    while len(times) < LEAST_RUNS or sum(times) < 1000 * MEASURING_SECONDS:
        start = perf_counter()
        runner(*inputs)
        times.append(1000 * (perf_counter() - start))
    return Latency(min(times), median(times), max(times), cpu=median(times))
