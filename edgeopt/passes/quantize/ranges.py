"""Each tensor's range: by its effects where they were measured, or else without outliers."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from edgeopt.ir.ops.names import Op
from edgeopt.passes.quantize.observed import Observed
from edgeopt.passes.quantize.outliers import behind_outputs, rare_range, robust_ranges
from edgeopt.passes.quantize.plan import Scheme
from edgeopt.passes.quantize.saturation import saturating, trim_unused
from edgeopt.passes.quantize.statistics import Range

# A gradient is blind to what keeps a unit switched off, so no side falls under this share of the
# length that most samples give it. What the rare samples reach is never cut.
_LEAST_SHARE = 0.5


def chosen_ranges(
    observed: Observed, scheme: Scheme, slack: float, rare: Sequence[int]
) -> dict[str, Range]:
    graph, seen = observed.graph, observed.seen
    ranges = trim_unused(graph, robust_ranges(graph, seen, slack, rare), seen)
    usual, limits = robust_ranges(graph, seen, 1.0, rare), saturating(graph, seen)
    whole = {value.name for value in graph.inputs} | behind_outputs(graph, seen)
    whole |= {node.input.name for node in graph.nodes if node.op == Op.SOFTMAX}
    for name in observed.effects.keys() - whole:
        # Where a reader saturates, the slope says nothing of the way back to it.
        is_settled = np.isfinite(limits.get(name, (np.inf, np.inf)))
        low, high = _LEAST_SHARE * np.array(usual[name])
        lowest, highest = rare_range(seen[name], rare)
        least = np.where(is_settled, ranges[name], (min(low, lowest), max(high, highest)))
        if best := observed.effects[name].best_range(tuple(least), scheme.target.power_of_two):
            ranges[name] = best
    return trim_unused(graph, ranges, seen)
