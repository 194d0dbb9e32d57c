from collections.abc import Sequence

import numpy as np

from edgeopt.ir.builder import Builder
from edgeopt.ir.graph import Graph
from edgeopt.ir.node import Array, Node, Value
from edgeopt.ir.operands import WIDEST_SELECTOR
from edgeopt.ir.ops.names import CUTS, Op
from edgeopt.ir.rewrite import require, rule
from edgeopt.passes.base import Context, exact
from edgeopt.passes.exact.cutting import even_step, picks_of
from edgeopt.passes.exact.requirements import require_only_moves
from edgeopt.passes.exact.sparing import apply_to_the_body


@exact("slices-to-conv")
def slices_to_conv(graph: Graph, context: Context) -> Graph:
    """Write a slice or a split as convolutions whose weights are 0 and 1.

        SPLIT(channels)      becomes      CONV_2D(1x1) for each part
        SLICE(a crop)        becomes      DEPTHWISE_CONV_2D(one tap, VALID) for each axis

    It is for tools that read only layers. A model's ending is left for the host.
    """
    return apply_to_the_body(graph, [_picks])


@rule((*CUTS, Op.GATHER))
def _picks(b: Builder, node: Node) -> list[Value]:
    require_only_moves(node)
    x = node.input
    require(2 <= x.rank <= 4 and x.shape[0] == 1, "it works on no map of one sample")
    lacking = 4 - x.rank
    on_a_map = b.reshaped(x, (*[1] * lacking, *x.shape))
    parts = ([*[np.arange(1)] * lacking, *picks] for picks in picks_of(node))
    return [b.reshaped(_taken(b, on_a_map, p), y.shape) for p, y in zip(parts, node.outputs)]


def _taken(b: Builder, x: Value, picks: Sequence[Array]) -> Value:
    require(all(map(len, picks)), "its output is empty")
    samples, *places, channels = picks
    require(len(samples) == 1, "it repeats the sample")
    if not np.array_equal(channels, np.arange(x.channels)):
        require(x.channels <= WIDEST_SELECTOR, "it picks among too many channels")
        x = b.conv(x, np.eye(x.channels)[channels, None, None])
    steps = list(map(even_step, places))
    require(all(steps), "its rows or columns are not evenly spaced")
    # With no padding, the window's extent beyond its one tap is what gets cut off.
    windows = [side - int(i[-1] - i[0]) for side, i in zip(x.shape[1:3], places)]
    down, across = (np.eye(size)[i[0]] for size, i in zip(windows, places))
    if steps != [1, 1]:
        return _tapped(b, x, np.outer(down, across), steps)
    return _tapped(b, _tapped(b, x, down[:, None], steps), across[None], steps)


def _tapped(b: Builder, x: Value, taps: Array, steps: Sequence[int]) -> Value:
    if taps.size == 1 and max(steps) == 1:
        return x
    weights = np.repeat(taps[None, ..., None], x.channels, axis=3)
    return b.depthwise(x, weights, stride=steps, padding="VALID")
