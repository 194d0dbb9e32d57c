"""What the target's compiler will do with a graph, and what the result will cost."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from edgeopt.analysis import latency, memory
from edgeopt.analysis.cost import layer_costs, total_cost
from edgeopt.analysis.findings import (
    SCHEMA,
    Basis,
    Cause,
    Crossing,
    Finding,
    OpPrediction,
    Prediction,
    Subgraphs,
    Tail,
)
from edgeopt.analysis.latency import Latency, Workload
from edgeopt.analysis.mapping import Violation, place, trailing_reshapes
from edgeopt.analysis.memory import Memory
from edgeopt.analysis.partition import Causes, Partition, partition
from edgeopt.analysis.precision import as_if_quantized, float_tensors, is_edge, quantization_of
from edgeopt.diagnostic import Diagnostic
from edgeopt.errors import EdgeoptError, ModelError
from edgeopt.ir.graph import Graph
from edgeopt.ir.node import Node
from edgeopt.ir.ops.names import Op
from edgeopt.ir.shapes import open_input
from edgeopt.targets.catalog import compiled_for
from edgeopt.targets.compiler import CompiledModel
from edgeopt.targets.link import HOST
from edgeopt.targets.rule import Effect, sides
from edgeopt.targets.target import MIB, Capacity, Stored, Target


def predict(graph: Graph, target: Target, cut: Partition | None = None) -> Prediction:
    """For a quantized graph as it stands, or a float one as edgeopt would cut and quantize it.

    `ops` follows `graph.nodes`. `cut` is the graph's own, or that of the float one it came from.
    """
    return _Predictor(graph, target, cut).prediction()


def predict_lowered(graph: Graph, target: Target, link: str | None = None) -> Prediction:
    """What a rewrite makes of a lowered graph, with the tail that is fastest on this link."""
    return predict(graph, target, None if graph.is_quantized else partition(graph, target, link))


def predict_together(graphs: Sequence[Graph], target: Target) -> list[Prediction]:
    """For models compiled in one command. They share one cache, and the first is served first."""
    predictors = [_Predictor(graph, target) for graph in graphs]
    if target.cache and predictors:
        left = min((each.capacity for each in predictors), key=lambda capacity: capacity.estimate)
        for each in predictors:
            each.capacity, left = left, memory.left_over(each.sizes, left)
    return [each.prediction() for each in predictors]


def with_compiler_figures(prediction: Prediction, actual: CompiledModel) -> Prediction:
    """The compiler's own memory figures in place of the estimate, and the latency that follows."""
    if prediction.memory is None:
        return prediction
    real = memory.from_compiler(prediction.memory, actual)
    links = prediction.device.links
    more = real.streamed_bytes - prediction.memory.streamed_bytes
    latencies = {
        name: before.with_more_streaming(more / MIB * links[name].per_streamed_mib)
        for name, before in prediction.latency_ms.items()
    }
    return replace(prediction, memory=real, latency_ms=latencies, may_fail=False)


class _Predictor:
    def __init__(self, given: Graph, target: Target, cut: Partition | None = None) -> None:
        self.given, self.target = given, target
        if (other := compiled_for(given)) and other.name != target.name:
            raise EdgeoptError(
                f"{given.source.name} is compiled for the {other.full_name}. Analyze it for that "
                "target, or give the model that it was compiled from."
            )
        self.programs = {
            node: target.compiler.read_parameters(node)
            for node in target.programs_in(given)
            if target.compiler
        }
        self.compiled = bool(self.programs)
        self.quantization = quantization_of(given)
        self.graph, self.shown = given, list(given.nodes)
        if self.quantization == "float" and target.rules and not self.compiled:
            cut = cut or partition(given, target, lowered=False)
            self.graph, self.shown = as_if_quantized(given, target, cut.floats)
        self.causes: Causes = cut.causes if cut else {}
        self.index = {node: index for index, node in enumerate(self.shown)}
        self.given_index = {node: index for index, node in enumerate(given.nodes)}
        self.placement = place(self.graph, target)
        self.mapped = [node for nodes in self.placement.subgraphs for node in nodes]
        self.on_device = set(self.mapped)
        self.sizes = self._sizes(self.mapped)
        self.capacity = target.cache.capacity(self.mapped) if target.cache else Capacity(0, 0, 0)
        self.costs = layer_costs(self.graph)
        fallback = self.placement.cpu_fallback
        self.ops_behind = Counter(fallback[node] for node in self.shown if node in fallback)
        self.notes: list[Diagnostic] = []

    def prediction(self) -> Prediction:
        placement, blocker = self.placement, self.placement.blocker
        latencies = self._latencies()
        off_device = (
            node
            for node in self.graph.nodes
            if node not in self.on_device and node not in placement.tail
        )
        return Prediction(
            schema=SCHEMA,
            model=self.given.source.name,
            target=self.target.name,
            quantization=self.quantization,
            float_tensors=[] if self.quantization == "float" else float_tensors(self.given),
            compiled=self.compiled,
            rejected=self.rejected,
            may_fail=self._may_fail(),
            maps=bool(self.mapped) and all(is_edge(self.graph, node) for node in off_device),
            mapped_ops=len(self.on_device & self.index.keys()),
            subgraphs=len(placement.subgraphs),
            tail=self._tail(latencies),
            blocker=self._finding(blocker) if blocker and blocker.node in self.index else None,
            rejections=self._findings(placement.rejections),
            culprits=self._findings(placement.unsupported),
            risks=self._findings(placement.risks),
            ops=[self._op(node) for node in self.shown],
            cost=total_cost(self.costs),
            memory=self._memory(),
            latency_ms=latencies,
            latency_basis=self._basis() if latencies else None,
            with_multiple_subgraphs=self._with_multiple_subgraphs(),
            compiler_flags=self._compiler_flags(),
            max_fps=self._max_fps(),
            notes=self.notes,
        )

    @cached_property
    def rejected(self) -> bool:
        return any(violation.rule.certain for violation in self.placement.rejections)

    @cached_property
    def cached(self) -> set[Node]:
        return memory.fill(self.sizes, self.capacity.estimate)

    @cached_property
    def workload(self) -> Workload | None:
        return self._workload(self.placement.subgraphs, self.sizes)

    def _warn(self, code: str, message: str) -> None:
        self.notes.append(Diagnostic(code, "warning", message))

    def _may_fail(self) -> bool:
        if self.target.rules and (value := open_input(self.given)):
            self._warn(
                "open-input",
                f"The input {value.name!r} has no fixed size, which the compiler needs. These "
                f"figures are for the stored {sides(value.shape)}: give the real one with "
                "--input-shape.",
            )
            return True
        return any(risk.rule.effect is Effect.RISK for risk in self.placement.risks)

    def _sizes(self, nodes: Sequence[Node]) -> dict[Node, Stored]:
        cache = self.target.cache
        return {node: cache.stored(node) for node in nodes} if cache else {}

    def _workload(
        self, subgraphs: Sequence[Sequence[Node]], sizes: dict[Node, Stored]
    ) -> Workload | None:
        if self.target.timing is None:
            return None
        capacities = (self.capacity.high, self.capacity.estimate, self.capacity.low)
        streamed = [memory.streamed(sizes, capacity) for capacity in capacities]
        if self.compiled:
            streamed = [{node: each.streamed_bytes for node, each in self.programs.items()}] * 3
        return Workload(self.graph, subgraphs, streamed, self.target.timing)

    def _latencies(self) -> dict[str, Latency]:
        if self.compiled:
            self._warn(
                "layers-hidden",
                "A compiled file does not show its layers, so the latency leaves out the "
                f"{self.target.label}'s own computing. Analyze the model that it was compiled from "
                "for that.",
            )
        if not self.target.is_host:
            return self.workload.totals() if self.workload else {}
        try:
            return {HOST: latency.measure(self.graph)}
        except ModelError as error:
            self._warn("not-measured", f"The latency was not measured. {error}")
            return {}

    def _basis(self) -> Basis:
        return "lower bound" if self.compiled else "predicted" if self.workload else "measured"

    def _memory(self) -> Memory | None:
        if self.target.cache is None:
            return None
        if self.compiled:
            return memory.from_file(list(self.programs.values()), self.capacity)
        return memory.summarize(self.sizes, self.capacity)

    def _tail(self, latencies: dict[str, Latency]) -> Tail | None:
        nodes = [node for node in self.graph.nodes if node in self.placement.tail]
        if self.rejected or all(is_edge(self.graph, node) for node in nodes):
            return None
        read = dict.fromkeys(value for node in nodes for value in node.variables)
        crossing = [v for v in read if self.graph.producer(v) not in self.placement.tail]
        causes = self.causes or self._causes_in_the_file(nodes)
        tail_ms = sum(map(latency.on_host, nodes))
        return Tail(
            ops=sum(node in self.index for node in nodes),
            crossing=[Crossing(v.name, v.shape, v.size * v.dtype.itemsize) for v in crossing],
            causes=[Cause(node.kind, node.layer, why) for node, why in causes.items()],
            body_ms={link: each.estimate - tail_ms for link, each in latencies.items()},
            tail_ms=tail_ms if latencies else None,
        )

    def _causes_in_the_file(self, tail: Sequence[Node]) -> Causes:
        """The tail's first ops that do more than convert."""
        tail = [node for node in tail if node.op != Op.DEQUANTIZE]
        made = {value for node in tail for value in node.outputs}
        return {node: self._why_in_tail(node) for node in tail if made.isdisjoint(node.inputs)}

    def _why_in_tail(self, node: Node) -> str:
        is_float = any(value.is_float for value in node.outputs)
        own = [each for each in self.placement.violations.get(node, ()) if each.rule.blocks]
        if is_float and (node.op in self.target.ops or node.op == Op.DEQUANTIZE):
            return "It is in the host's float tail."
        return own[0].reason if own else "It is in the host's tail."

    def _with_multiple_subgraphs(self) -> Subgraphs | None:
        islands = self.placement.islands
        more = (node for island in islands[len(self.placement.subgraphs) :] for node in island)
        if self.placement.tail.issuperset(more):
            return None
        nodes = [node for island in islands for node in island]
        workload = self._workload(islands, self._sizes(nodes))
        latencies = workload.totals() if workload else {}
        return Subgraphs(len(islands), sum(node in self.index for node in nodes), latencies)

    def _compiler_flags(self) -> list[str]:
        names = [node.input.name for node in trailing_reshapes(self.graph, self.placement)]
        return self.target.compiler.cut_flags(names) if self.target.compiler else []

    def _max_fps(self) -> float | None:
        peak = self.target.operations_per_second
        operations = 2 * sum(self.costs[node].multiply_adds for node in self.mapped)
        return peak / operations if peak and operations else None

    def _findings(self, violations: Sequence[Violation]) -> list[Finding]:
        return [self._finding(each) for each in violations if each.node in self.index]

    def _finding(self, violation: Violation) -> Finding:
        index, rule = self.index[violation.node], violation.rule
        node = self.given.nodes[index]
        return Finding(
            index=index,
            op=str(node.op),
            layer=node.layer,
            tensor=next((value.name for value in node.variables), node.layer),
            rule=rule.name,
            reason=violation.reason,
            fix=rule.fix(node),
            advice=rule.advice(node),
            evidence=str(rule.evidence),
            certain=rule.certain,
            stranded=self.ops_behind[violation],
        )

    def _why(self, node: Node) -> tuple[str | None, str | None]:
        """The reason for an op's placement, where it needs one, and the pass that changes it."""
        if node in self.placement.tail and not self.rejected:
            return self._why_in_tail(node), None
        violations = self.placement.violations.get(node, ())
        own = [each for each in violations if each.rule.effect is not Effect.COST]
        if own and (node in self.on_device or own[0].rule.blocks):
            given = self.given.nodes[self.index[node]]  # some fixes need it to be in float
            fixes = (violation.rule.fix(given) for violation in own)
            return own[0].reason, next(filter(None, fixes), None)
        if node in self.on_device:
            doubtful = node in self.placement.uncertain
            return "It lies behind an op that may not map." if doubtful else None, None
        if self.compiled:
            return "The compiler left it on the CPU.", None
        if self.rejected:
            cause, words = self.placement.blocker, "The compiler rejects the whole file for"
        else:
            cause, words = self.placement.cpu_fallback.get(node), "It falls back to the CPU behind"
        if cause is None:
            return "It is not ready when the device's one subgraph runs.", None
        return f"{words} {cause.node.op} in {cause.node.layer!r}.", cause.rule.fix(cause.node)

    def _op(self, node: Node) -> OpPrediction:
        index, cost, size = self.index[node], self.costs[node], self.sizes.get(node, Stored())
        given = self.given.nodes[index]
        feeding = (self.given.producer(value) for value in given.inputs)
        reason, fix = self._why(node)
        return OpPrediction(
            index=index,
            op=str(node.attrs["custom_code"] if node in self.programs else node.op),
            layer=node.layer,
            placement=self.target.placement if node in self.on_device else HOST,
            certain=node not in self.placement.uncertain,
            reason=reason,
            fix=fix,
            inputs=sorted({self.given_index[before] for before in feeding if before}),
            shape=node.output.shape if node.outputs else (),
            parameters=cost.parameters,
            multiply_adds=cost.multiply_adds,
            peak_activation_bytes=cost.peak_activation_bytes,
            payload_bytes=size.payload,
            on_chip_bytes=size.on_chip,
            padding_bytes=memory.padding(node, size),
            cached=node in self.cached if size.payload else None,
            latency_ms=self.workload.layer(node) if self.workload else {},
        )
