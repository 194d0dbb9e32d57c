"""What is recorded about a device: its rules and its costs."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from edgeopt.ir.node import Node, Value
from edgeopt.ir.ops.names import Op
from edgeopt.ir.ops.spec import Scales
from edgeopt.ir.ops.table import OPS, WEIGHTED
from edgeopt.targets.rule import Rule

KIB = 2**10
MIB = 2**20

# The lowering that every device gains from.
TIDY = (
    "pin-shapes",
    "fold-constants",
    "narrow-indices",
    "drop-dropout",
    "restore-dilation",
    "cancel-transposes",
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


@dataclass(frozen=True)
class Link:
    """The price of moving things between host and device, in milliseconds."""

    call: float
    per_streamed_mib: float
    per_input_mib: float
    per_output_mib: float
    per_output_megapixel: float

    def send(self, size: int) -> float:
        return self.per_input_mib * size / MIB

    def receive(self, value: Value) -> float:
        pixels = value.size / max(value.channels, 1)
        return self.per_output_mib * value.size / MIB + self.per_output_megapixel * pixels / 1e6


@dataclass(frozen=True)
class Timing:
    work: Callable[[Node], Mapping[str, float]]  # how much of each kind an op takes
    ms_per_work: Mapping[str, float]
    streams: Callable[[Node], int]  # how often an op's uncached parameters cross the link
    instructions: Callable[[Node], int]  # bytes, which are sent anew for every run
    links: Mapping[str, Link]

    def compute(self, node: Node) -> float:
        return sum(self.ms_per_work[kind] * amount for kind, amount in self.work(node).items())


@dataclass(frozen=True, eq=False)
class Target:
    name: str
    device: str  # the placement of an op that it runs
    lowering: tuple[str, ...]  # the exact passes that it needs, in the order they run
    ops: frozenset[str] = field(default=frozenset(), repr=False)  # that it can run at all
    rules: tuple[Rule, ...] = field(default=(), repr=False)
    one_subgraph: bool = False  # once work has left the device, it does not return

    max_resize: int | None = None  # the longest side that one resize may yield
    lanes: int = 1  # output channels are stored and computed in groups of this many
    per_channel_dense: bool = True
    power_of_two: bool = False  # scales are per-tensor, symmetric powers of two
    float_only: frozenset[str] = frozenset()  # ops whose int8 form it refuses

    cache: Cache | None = field(default=None, repr=False)
    timing: Timing | None = field(default=None, repr=False)
    operations_per_second: float | None = None  # at its peak; a multiply-add counts as two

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
