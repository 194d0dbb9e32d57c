"""What an error in a head's logits costs: how far it moves each answer against its rivals."""

from __future__ import annotations

import numpy as np

from edgeopt.evaluation.tasks.base import signs
from edgeopt.ir.node import Array

# A margin this wide counts half. Sure answers still count, or their causes would be clipped.
_WIDE = 4.0


def margin_directions(
    logits: list[Array], exclusive: bool, rng: np.random.Generator
) -> list[Array]:
    """Each sample's are [place, unit]. Classes count alike, so a rare one's places count most."""
    is_binary = not exclusive or logits[0].shape[-1] == 1

    def decisions(rows: Array) -> Array:
        """As [place, decision, class]."""
        return np.stack([np.zeros_like(rows), rows], axis=-1) if is_binary else rows[:, None]

    places = np.asarray(sum(_is_first(decisions(each)).sum(axis=0) for each in logits), np.float32)
    rarity = (places > 0) / np.maximum(places, 1)
    found = [_against_rivals(decisions(each), rarity, rng) for each in logits]
    scale = (len(found) / sum(weight for _, weight in found)) ** 0.5
    return [scale * (each[..., 1] if is_binary else each[:, 0]) for each, _ in found]


def _against_rivals(rows: Array, rarity: Array, rng: np.random.Generator) -> tuple[Array, float]:
    """One sample's directions, and their weight."""
    is_first = _is_first(rows)
    rivals = np.where(is_first, -np.inf, rows)
    second = rivals.max(axis=-1, keepdims=True)
    chances = np.exp(rivals - second)
    chances /= chances.sum(axis=-1, keepdims=True)
    own = (rarity * is_first).sum(axis=-1, keepdims=True)
    margins = rows.max(axis=-1, keepdims=True) - second
    weights = chances * np.maximum(own, rarity) / (1 + np.square(margins / _WIDE))
    against = signs(rng, rows.shape) * np.sqrt(weights)
    directions = is_first * against.sum(axis=-1, keepdims=True) - against
    return directions.astype(np.float32), float(weights.sum())


def _is_first(rows: Array) -> Array:
    return np.asarray(rows.argmax(axis=-1, keepdims=True) == np.arange(rows.shape[-1]))
