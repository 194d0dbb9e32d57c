"""GPTQ's error compensation (Frantar et al., 2022), for any set of allowed weights."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from edgeopt.ir.node import Array


def rounded_in_turn(
    weights: Array, covariance: Array, nearest: Callable[[Array, int], Array]
) -> Array:
    """The weights still to be rounded make up for the error so far.

    `weights` are [group, output, input], and `covariance` is that of each group's inputs.
    `nearest` rounds the weights of one input, whose number it is given.
    """
    order = np.argsort(-np.einsum("gii->i", covariance))
    factor = np.linalg.cholesky(np.linalg.inv(covariance[:, order][:, :, order]))
    factor = factor.astype(weights.dtype)
    rounded = np.zeros_like(weights)
    errors = np.zeros_like(weights.swapaxes(1, 2), order="C")
    for turn, column in enumerate(order):
        wanted = weights[..., column] - (factor[:, turn, None, :turn] @ errors[:, :turn])[:, 0]
        rounded[..., column] = nearest(wanted, column)
        errors[:, turn] = (wanted - rounded[..., column]) / factor[:, turn, turn, None]
    return rounded
