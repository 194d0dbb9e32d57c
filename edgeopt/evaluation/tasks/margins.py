"""What an error in a head's logits costs: how far it moves each answer against its rivals."""

from __future__ import annotations

import numpy as np

from edgeopt.evaluation.tasks.base import signs
from edgeopt.ir.node import Array

# A margin this wide counts half. Sure answers still count, or their causes would be clipped.
_WIDE = 4.0


def margin_directions(logits: Array, exclusive: bool, rng: np.random.Generator) -> Array:
    """Both are [sample, place, unit]. Classes count alike, so a rare one's places count most."""
    shape = logits.shape
    if is_binary := not exclusive or shape[-1] == 1:
        rows = np.stack([np.zeros_like(logits), logits], axis=-1)
    else:
        rows = logits[:, :, None]
    # From here on [sample, place, decision, class].
    first = rows.argmax(axis=-1, keepdims=True)
    is_first = first == np.arange(rows.shape[-1])
    rivals = np.where(is_first, -np.inf, rows)
    second = rivals.max(axis=-1, keepdims=True)
    chances = np.exp(rivals - second)
    chances /= chances.sum(axis=-1, keepdims=True)
    rarity = 1 / np.maximum(is_first.sum(axis=(0, 1), dtype=np.float32), 1)
    rarity = np.where(is_first.any(axis=(0, 1)), rarity, 0)
    own = (rarity * is_first).sum(axis=-1, keepdims=True)
    margins = np.take_along_axis(rows, first, axis=-1) - second
    weights = chances * np.maximum(own, rarity) / (1 + np.square(margins / _WIDE))
    against = signs(rng, rows.shape) * np.sqrt(weights * (len(rows) / weights.sum()))
    directions = is_first * against.sum(axis=-1, keepdims=True) - against
    return np.asarray(directions[..., 1] if is_binary else directions, np.float32).reshape(shape)
