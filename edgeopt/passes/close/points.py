"""The numbers on which a match's forms are tried."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from edgeopt.ir.graph import Graph
from edgeopt.ir.node import Array, Value
from edgeopt.passes.base import Context
from edgeopt.passes.close.matches import FunctionMatch
from edgeopt.runtime.litert import Runner

_NUMBERS = 2**15  # for each match
_FEWEST_ROWS = 256
_SAMPLES = 16  # an activation's are many on each. A divisor is watched on all, for its sign


def at(
    graph: Graph, matches: Sequence[FunctionMatch], context: Context
) -> dict[FunctionMatch, list[Array]]:
    """From the data, with each operand's extremes. Without it, all that an int8 tensor can hold."""
    if context.data is None:
        return {match: _every_step(match) for match in matches if match.y.quant}
    order = np.random.default_rng(context.seed).permutation(len(context.data))
    is_brief = all(len(match.operands) == 1 and match.y.size > _FEWEST_ROWS for match in matches)
    samples = context.data.subset(order[:_SAMPLES] if is_brief else order)
    operands = {
        value: None for match in matches for value in match.operands if not value.is_constant
    }
    computed = [value for value in operands if value not in graph.inputs]
    results = Runner(graph.between(graph.inputs, computed)).map(samples) if computed else None
    rows: dict[FunctionMatch, list[Array]] = {match: [] for match in matches}
    rng = np.random.default_rng(context.seed)
    for sample in samples:
        arrays = dict(zip((*graph.inputs, *computed), (*sample, *next(results or iter([()])))))
        for match in matches:
            count = max(_NUMBERS // match.y.channels, _FEWEST_ROWS) // len(samples) + 1
            rows[match].append(_some_rows(match, arrays, count, rng))
    return {match: list(np.concatenate(parts, axis=1)) for match, parts in rows.items()}


def _some_rows(
    match: FunctionMatch, arrays: dict[Value, Array], count: int, rng: np.random.Generator
) -> Array:
    """For each operand, the same pixels: some at random, and those with the extremes."""
    y = match.y
    whole = (v.real if v.is_constant else np.reshape(arrays[v], v.shape) for v in match.operands)
    tables = [np.broadcast_to(each, y.shape).reshape(-1, y.channels) for each in whole]
    picks = rng.permutation(len(tables[0]))[:count].tolist()
    picks += [int(end) // y.channels for each in tables for end in (each.argmin(), each.argmax())]
    return np.array([each[sorted(set(picks))] for each in tables], np.float32)


def _every_step(match: FunctionMatch) -> list[Array]:
    grids = np.meshgrid(*(np.unique(each) for each in _possible(match)))
    return [each.reshape(-1, 1).astype(np.float32) for each in grids]


def _possible(match: FunctionMatch) -> Iterator[Array]:
    for value in match.operands:
        if value.is_constant or not value.quant:
            yield value.real
        else:
            limits = np.iinfo(value.dtype)
            yield value.quant.dequantize(np.arange(limits.min, limits.max + 1))
