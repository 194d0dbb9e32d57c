"""What is recorded about a device: its rules, its costs, and how a model gets onto it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from edgeopt.diagnostic import Remedy
from edgeopt.ir.graph import Graph
from edgeopt.ir.node import Array, Node, Value
from edgeopt.ir.ops.names import Op
from edgeopt.ir.ops.spec import Scales
from edgeopt.ir.ops.table import OPS, WEIGHTED
from edgeopt.targets.compiler import Compiler
from edgeopt.targets.link import HOST, HOST_LABEL, Link
from edgeopt.targets.rule import DeviceRule

KIB = 2**10
MIB = 2**20

Files = dict[str, tuple[str, bytes]]  # by role: the name and the content
Samples = Iterable[Sequence[Array]]

# The lowering that every device gains from.
TIDY = (
    "pin-shapes",
    "fold-constants",
    "narrow-indices",
    "drop-dropout",
    "restore-dilation",
    "cancel-transposes",
    "fold-shuffles",
    "tile-to-resize",
    "fold-batch-norm",
)


@dataclass(frozen=True)
class Stored:
    """The bytes that one op's parameters take."""

    payload: int = 0  # in the compiled file, and on the link when they are streamed
    on_chip: int = 0  # in the cache
    cacheable: bool = True


@dataclass(frozen=True)
class Capacity:
    low: int
    estimate: int
    high: int


@dataclass(frozen=True)
class Cache:
    """The rules of an on-chip parameter cache."""

    stored: Callable[[Node], Stored]
    capacity: Callable[[Sequence[Node]], Capacity]
    regrouped: Callable[[Value, int], Stored]  # what reshaping to so many channels stores


@dataclass(frozen=True)
class Timing:
    work: Callable[[Node], Mapping[str, float]]  # how much of each kind an op takes
    ms_per_work: Mapping[str, float]
    streams: Callable[[Node], int]  # how often an op's uncached parameters cross the link
    instructions: Callable[[Node], int]  # bytes, which are sent anew for every run
    links: Mapping[str, Link]
    default_link: str

    def compute(self, node: Node) -> float:
        return sum(self.ms_per_work[kind] * amount for kind, amount in self.work(node).items())


@dataclass(frozen=True)
class FloatModel:
    """The lowered model, with the original's input."""

    as_h5: Callable[[], bytes]  # for Keras 2, in its basic layers
    tail: bytes | None  # a float TFLite file of the last ops, where the other lacks them
    has_unknown_layers: bool


@dataclass(frozen=True)
class HandOver:
    """What the device's own tools need beside the int8 file."""

    files: Callable[[str, FloatModel, Samples | None], Files]  # of a stem, with its calibration
    next_step: Callable[[Mapping[str, str]], str | None]  # for a person, from the names by role
    reads: Callable[[Node], bool] = lambda node: True  # whether they know the op's layers
    for_unknown: Remedy | None = None


@dataclass(frozen=True)
class Delegate:
    """How a TFLite interpreter on a board reaches the device."""

    libraries: Mapping[str, str]  # by sys.platform
    remedies: tuple[str, ...]  # for a person, if it does not compute what the CPU did


@dataclass(frozen=True, eq=False)
class Target:
    name: str
    label: str  # as in "12 ops on the TPU"
    full_name: str  # as in "compiled for the Edge TPU"
    lowering: tuple[str, ...]  # the exact and close passes that it needs, in the order they run
    ops: frozenset[str] = field(default=frozenset(), repr=False)  # that it can run at all
    rules: tuple[DeviceRule, ...] = field(default=(), repr=False)
    one_subgraph: bool = False  # once work has left the device, it does not return

    max_resize: int | None = None  # the longest side that one resize may yield
    max_mean_pixels: int | None = None  # the largest map that one mean may take
    max_lstm_features: int | None = None
    word: int = 1  # a pixel's channels are moved in groups of this many
    lanes: int = 1  # output channels are stored and computed in groups of this many
    input_type: type[np.integer] = np.uint8
    output_type: type[np.integer] = np.uint8
    per_channel_dense: bool = True
    power_of_two: bool = False  # scales are per-tensor, symmetric powers of two
    float_only: frozenset[str] = frozenset()  # ops whose int8 form it refuses

    cache: Cache | None = field(default=None, repr=False)
    timing: Timing | None = field(default=None, repr=False)
    operations_per_second: float | None = None  # at its peak; a multiply-add counts as two

    compiler: Compiler | None = field(default=None, repr=False)
    delegate: Delegate | None = field(default=None, repr=False)
    hand_over: HandOver | None = field(default=None, repr=False)

    @property
    def is_host(self) -> bool:
        """Whether it is this machine, which runs every op and on which latency is measured."""
        return self.name == HOST

    @property
    def placement(self) -> str:
        """Of an op that it runs."""
        return self.label.lower()

    @property
    def links(self) -> Mapping[str, Link]:
        return self.timing.links if self.timing else {}

    @property
    def link_labels(self) -> dict[str, str]:
        """For each key of a prediction's latencies."""
        if self.is_host:
            return {HOST: HOST_LABEL}
        return {name: link.label for name, link in self.links.items()}

    @property
    def default_link(self) -> str | None:
        return self.timing.default_link if self.timing else None

    def programs_in(self, graph: Graph) -> list[Node]:
        """The ops that its compiler has put in place of layers."""
        if self.compiler is None:
            return []
        code = self.compiler.custom_code
        return [node for node in graph.nodes if node.attrs.get("custom_code") == code]

    def asks_for(self, fix: str, node: Node) -> bool:
        """Whether the node violates a rule that this pass cures."""
        rules = (rule for rule in self.rules if rule.applies_to(node.op))
        return any(rule.fix(node) == fix and rule.check(node) for rule in rules)

    def lowers_with(self, fix: str | None) -> bool:
        """Whether the pass is one of its own, which a canonical graph has yet to go through."""
        return fix in self.lowering and fix not in TIDY

    def runs_in_int8(self, node: Node) -> bool:
        """For a node of a float graph. The others stay in float, or work on plain integers."""
        if node.op not in OPS or node.op in self.float_only or not node.input.is_float:
            return False
        if node.op in WEIGHTED:
            return node.only_input_varies
        return OPS[node.op].scales is not Scales.NONE or node.op == Op.ARG_MAX

    def scales_per_channel(self, node: Node) -> bool:
        """Whether a layer's weights get a scale for each output channel."""
        return not self.power_of_two and (self.per_channel_dense or node.op != Op.FULLY_CONNECTED)
