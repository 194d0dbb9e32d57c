"""The close passes."""

from edgeopt.passes.close.activations import (
    approximate_elu,
    approximate_gelu,
    approximate_mish,
    approximate_softplus,
)
from edgeopt.passes.close.roots import approximate_division, approximate_sqrt
from edgeopt.passes.close.slopes import round_leaky_slope

CLOSE = [
    approximate_division,
    approximate_elu,
    approximate_gelu,
    approximate_mish,
    approximate_softplus,
    approximate_sqrt,
    round_leaky_slope,
]
