from collections.abc import Iterable
from itertools import pairwise

from edgeopt.ir.builder import Builder
from edgeopt.ir.graph import Graph
from edgeopt.ir.node import ACTIVATION, Node, Value
from edgeopt.ir.operands import has_fixed_weights
from edgeopt.ir.ops.names import Op
from edgeopt.ir.rewrite import apply_rules, require, rule
from edgeopt.passes.base import Context, exact
from edgeopt.passes.exact.cutting import cut
from edgeopt.passes.exact.requirements import require_float
from edgeopt.targets.rule import round_up

_WIDEST_SEEN_CACHED = 6272
_MOST_PARTS = 8  # each sum is rounded to int8 on its own


@exact("split-wide-dense")
def split_wide_dense(graph: Graph, context: Context) -> Graph:
    """Write a dense layer that is too wide for the Edge TPU's cache as a sum of narrower ones.

        FULLY_CONNECTED(12,544 inputs)      becomes      SLICE -> FULLY_CONNECTED, twice -> ADD

    The wide one is streamed on every run, however empty the cache is. It is left alone in a model
    that would overflow the cache anyway.
    """
    cache, word = context.target.cache, context.target.word
    if cache is None:
        return graph

    @rule(Op.FULLY_CONNECTED)
    def split(b: Builder, node: Node) -> Value | None:
        if not has_fixed_weights(node) or cache.stored(node).cacheable:
            return None
        require_float(node)
        needed = sum(cache.stored(each).on_chip for each in graph.nodes if has_fixed_weights(each))
        require(needed <= cache.capacity(graph.nodes).estimate, "the cache would overflow anyway")
        return _in_parts(b, node, word)

    return apply_rules(graph, split)


def _in_parts(b: Builder, node: Node, word: int) -> Value:
    width = node.weights.channels
    count = -(-width // _WIDEST_SEEN_CACHED)
    require(count <= _MOST_PARTS, f"it would take {count} parts, each rounded on its own")
    require(node.input.size == width, "it works on several rows")
    x = b.reshaped(node.input, (1, width))
    edges = [min(round_up(width * index // count, word), width) for index in range(count + 1)]
    return sum_of_parts(b, node, ((cut(b, x, 1, *span), span) for span in pairwise(edges)))


def sum_of_parts(b: Builder, node: Node, parts: Iterable[tuple[Value, tuple[int, int]]]) -> Value:
    """A dense layer on two or more parts of its input, each with where it starts and stops."""
    total, *others, last = (
        b.dense(x, node.weights.array[:, start:stop], None if start else node.bias)
        for x, (start, stop) in parts
    )
    for part in others:
        total = b.add(total, part)
    return b.reshaped(b.add(total, last, **{ACTIVATION: node.activation}), node.output.shape)
