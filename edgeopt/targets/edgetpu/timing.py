"""How long the Edge TPU takes."""

from __future__ import annotations

from math import ceil, prod

from edgeopt.ir.node import Node, Value
from edgeopt.ir.ops.names import LSTM, POOLS, RESHAPES, Op
from edgeopt.ir.ops.spatial import has_constant_first, kernel
from edgeopt.targets.edgetpu.chip import ACTIVATION_MEMORY, GRID, LANES, WORD, held, pixels
from edgeopt.targets.edgetpu.links import DEFAULT_LINK, LINKS
from edgeopt.targets.edgetpu.storage import stored
from edgeopt.targets.rule import round_up, tensors
from edgeopt.targets.target import Timing

# These become part of the op before them, or only change where the next op reads.
FREE = (Op.QUANTIZE, Op.PAD)

MS_PER_WORK = {"multiply": 0.974, "move": 0.0624}  # fitted by benchmarks/prediction.py
INSTRUCTION_BYTES = 2600  # for an op on a map, as is usual in deep compiled image models
# What squeeze-excite's product adds to that, by two compiled detectors: 2 and 8 kB a gate.
GATE_INSTRUCTION_BYTES = 5000


def work(node: Node) -> dict[str, float]:
    """Billions of multiply-adds with the idle lanes and tiles counted in, and megabytes moved."""
    if node.op in FREE:
        return {}
    moved = sum(map(held, tensors(node)))
    if node.op in (*RESHAPES, Op.TRANSPOSE):
        moved *= GRID * GRID if node.op == Op.TRANSPOSE else GRID  # few tiles share the work
    return {"multiply": _slots(node) / 1e9, "move": moved / 1e6}


def streams(node: Node) -> int:
    """A layer whose maps outgrow the chip runs in strips, and each strip needs all its weights."""
    if not stored(node).cacheable or (size := sum(map(held, tensors(node)))) <= ACTIVATION_MEMORY:
        return 1
    return ceil(2 * size / ACTIVATION_MEMORY)


def instructions(node: Node) -> int:
    if gates_a_map(node):
        return INSTRUCTION_BYTES + GATE_INSTRUCTION_BYTES
    return 0 if node.op in FREE or pixels(node.input) == 1 else INSTRUCTION_BYTES


def gates_a_map(node: Node) -> bool:
    """Whether it multiplies a map by a vector that is known only at run time."""
    is_on_map = node.op == Op.MUL and pixels(node.output) > 1
    return is_on_map and any(pixels(value) == 1 for value in node.variables)


def _slots(node: Node) -> int:
    if node.op in (Op.DEPTHWISE_CONV_2D, *POOLS):
        taps = WORD * prod(kernel(node))  # a lane reads a whole word to use one channel of it
        return _positions(node.output) * round_up(node.output.channels, LANES) * taps
    size = stored(node).on_chip
    if node.op == Op.CONV_2D:
        return _positions(node.output) * size
    if node.op == Op.TRANSPOSE_CONV:
        return _positions(node.input) * size
    if has_constant_first(node):
        return pixels(node.weights) * size
    return pixels(node.output) * size if node.op in (Op.FULLY_CONNECTED, LSTM) else size


def _positions(value: Value) -> int:
    """Pixels, with those that tiles at the edge of a map idle through."""
    return prod(round_up(side, GRID) if side > 1 else 1 for side in value.shape[:-1])


TIMING = Timing(work, MS_PER_WORK, streams, instructions, LINKS, DEFAULT_LINK)
