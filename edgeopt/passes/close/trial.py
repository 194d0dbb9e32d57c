"""Tries forms in int8: each is quantized as a model of its own, and run in LiteRT.

The form that is nearest in float is often not the nearest here, as each of its ops rounds.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from edgeopt.ir.builder import Builder
from edgeopt.ir.graph import Graph
from edgeopt.ir.node import Array, Quant, Value
from edgeopt.ir.operands import constant_like
from edgeopt.ir.rewrite import require
from edgeopt.passes.close.matches import FunctionMatch
from edgeopt.passes.quantize.apply import apply
from edgeopt.passes.quantize.plan import Scheme, bounds_of, make_plan
from edgeopt.passes.quantize.saturation import trim_unused
from edgeopt.passes.quantize.statistics import collect
from edgeopt.runtime.litert import Runner
from edgeopt.targets.target import Target

# In the next layer's sums, rounding averages out and a steady error does not.
_STEADY_WEIGHT = 16
_OP_PRICE = 1.03  # an op more must lower the error by this factor
# A form does harm if it is this much worse than the exact op on rounded numbers...
_WORSE = 4.0
# ...and off by this share: of the result's spread, or of the typical result itself.
_OF_SPREAD, _OF_TYPICAL = 0.03, 0.1
# The int8 steps by which a repaired file may differ: at any input, and as a root mean square.
_MOST_STEPS, _USUAL_STEPS = 8, 2


@dataclass(frozen=True)
class Tried:
    form: Callable[..., Value]
    graph: Graph  # from int8 to int8
    error: float
    harm: str  # why it should not be used; empty if there is no such reason


def best_form(
    match: FunctionMatch,
    forms: Sequence[Callable[..., Value]],
    points: Sequence[Array],
    target: Target,
) -> Tried:
    require(match.y.dtype != np.uint8, "the ops of its close form need int8, not uint8")
    exact = match.exactly(*points)
    if match.y.quant:
        exact = np.clip(exact, *bounds_of(match.y.quant))
    is_defined = np.isfinite(exact).all(axis=1)
    require(is_defined.any() and (match.y.quant or is_defined.all()), "its result is not finite")
    points, exact = [each[is_defined] for each in points], exact[is_defined]
    if len(points) == 1 and any(node.output.quant for node in match.nodes[:-1]):
        require(
            _is_sound((_as_it_stands(match, points[0]) - exact) / _step(match)),
            "the file's own int8 ops are far from the function, so start from the float model",
        )
    tried = [_try(match, form, points, exact, Scheme(target)) for form in forms]
    return min(tried, key=lambda t: (bool(t.harm), t.error * _OP_PRICE ** len(t.graph.nodes)))


def _try(
    match: FunctionMatch,
    form: Callable[..., Value],
    points: Sequence[Array],
    exact: Array,
    scheme: Scheme,
) -> Tried:
    graph = _quantized(match, form, points, scheme)
    errors = Runner(graph)(*points)[0] - exact
    if match.y.quant:
        steps = np.abs(errors) / _step(match)
        harm = (
            "" if _is_sound(steps) else f"its close form is up to {steps.max():.0f} int8 steps off"
        )
        return Tried(form, graph, _rms(errors), harm)
    rounded = match.exactly(*(_rounded(v.quant, each) for v, each in zip(graph.inputs, points)))
    unavoidable = np.nan_to_num(rounded, posinf=exact.max(), neginf=exact.min()) - exact
    steady = _rms(errors.mean(axis=0)) * _STEADY_WEIGHT**0.5
    error = float(np.hypot(_rms(errors), steady))
    return Tried(form, graph, error, _harm(match, exact, errors, unavoidable))


def _as_it_stands(match: FunctionMatch, points: Array) -> Array:
    """What the match's own nodes give. An int8 EXP can make that another function altogether."""
    (x,) = match.operands
    runner = Runner(Graph(match.nodes, (x,), (match.y,)))
    batches = np.resize(points, (-(-points.size // x.size), *x.shape))
    return np.resize([runner(batch)[0] for batch in batches], points.shape)


def _step(match: FunctionMatch) -> float:
    assert match.y.quant
    return match.y.quant.scale[0]


def _is_sound(steps: Array) -> bool:
    return bool(np.abs(steps).max() <= _MOST_STEPS and _rms(steps) <= _USUAL_STEPS)


def _harm(match: FunctionMatch, exact: Array, errors: Array, unavoidable: Array) -> str:
    step = np.ptp(np.append(exact, 0)) / 255
    least = np.hypot(_rms(unavoidable), step / 12**0.5)
    if _rms(errors) > max(_WORSE * least, _OF_SPREAD * exact.std()):
        return (
            f"in int8 its close form is off by {_rms(errors):.2g}, where rounding costs {least:.2g}"
        )
    if match.function == "division":  # a few large quotients leave no steps for the others
        typical, off, least = (np.median(np.abs(each)) for each in (exact, errors, unavoidable))
        if off > max(_WORSE * least, _OF_TYPICAL * typical):
            return f"in int8 its typical result, {typical:.2g}, would be off by {off:.2g}"
    return ""


def _quantized(
    match: FunctionMatch, form: Callable[..., Value], points: Sequence[Array], scheme: Scheme
) -> Graph:
    b = Builder()
    graph = b.graph(form(b, *(b.input(each.shape) for each in points)))
    seen = collect(graph, [points])
    ranges = trim_unused(graph, {name: each.range() for name, each in seen.items()}, seen)
    fixed = {}
    if match.y.quant:
        given = (v if v.quant else constant_like(b, match.y, v.array) for v in match.operands)
        edges = zip((*graph.inputs, *graph.outputs), (*given, match.y))
        fixed = {value.name: own.quant for value, own in edges if own.quant}
        ranges |= {name: bounds_of(quant) for name, quant in fixed.items()}
    plan = make_plan(graph, scheme, ranges)
    free = {name: bounds for name, bounds in plan.ranges.items() if name not in fixed}
    whole = apply(graph, replace(plan, ranges=free, fixed={**plan.fixed, **fixed}))
    # Without the QUANTIZEs to and from the device's own type.
    entries = [whole.consumers(value)[0].output for value in whole.inputs]
    return whole.between(entries, [whole.nodes[-1].input])


def _rounded(quant: Quant | None, numbers: Array) -> Array:
    return quant.dequantize(quant.quantize(numbers, np.int8)) if quant else numbers


def _rms(errors: Array) -> float:
    return float(np.sqrt(np.square(errors).mean()))
