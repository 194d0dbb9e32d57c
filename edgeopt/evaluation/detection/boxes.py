"""Boxes as rows: left, top, right and bottom as shares of the frame, the class, and the score."""

from __future__ import annotations

from typing import Any

import numpy as np

from edgeopt.ir.node import Array

CLASS, SCORE = 4, 5
CROWD = SCORE  # a true box has no score, and says there whether it is a crowd

LOWEST_SCORE, MOST_BOXES = 0.001, 100  # as COCO's scores are taken
_MOST_CANDIDATES = 3000
_BLOCK = 250  # suppressed at a time: the first few blocks usually fill the list


def ranked(corners: Array, scores: Array) -> Array:
    """A row for each box and each class that it may be, best first. Scores are (boxes, classes)."""
    flat = scores.ravel()
    found = np.flatnonzero(flat > LOWEST_SCORE)
    if len(found) > _MOST_CANDIDATES:
        found = np.sort(found[np.argpartition(-flat[found], _MOST_CANDIDATES)[:_MOST_CANDIDATES]])
    boxes, classes = np.divmod(found, scores.shape[1])
    return best_first(corners[boxes], classes, flat[found])


def best_first(corners: Array, classes: Array, scores: Array) -> Array:
    rows = np.column_stack([np.nan_to_num(corners), classes, scores]).astype(np.float32)
    rows = rows[scores > LOWEST_SCORE]
    return np.asarray(rows[np.argsort(-rows[:, SCORE], kind="stable")])


def from_centres(centres: Array, sizes: Array) -> Array:
    return np.concatenate([centres - sizes / 2, centres + sizes / 2], axis=-1)


def overlaps(one: Array, other: Array) -> Array:
    """The intersection over the union, of each pair."""
    a, b = one.T[:4, :, None], other.T[:4, None].copy()
    width = np.maximum(np.minimum(a[2], b[2]) - np.maximum(a[0], b[0]), 0)
    height = np.maximum(np.minimum(a[3], b[3]) - np.maximum(a[1], b[1]), 0)
    areas = (a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1])
    return np.asarray(width * height / np.maximum(areas - width * height, 1e-12))


def class_overlaps(one: Array, other: Array) -> Array:
    """Boxes of two classes do not overlap."""
    return np.asarray(overlaps(one, other) * (one[:, CLASS, None] == other[:, CLASS]))


def survivors(rows: Array, overlap: float) -> Array:
    """The positions that greedy non-maximum suppression keeps, class by class."""
    kept = np.zeros(0, np.intp)
    for start in range(0, len(rows), _BLOCK):
        block = np.arange(start, min(start + _BLOCK, len(rows)))
        block = block[~(class_overlaps(rows[kept], rows[block]) > overlap).any(axis=0)]
        beats = np.triu(class_overlaps(rows[block], rows[block]) > overlap, 1)
        alive: Any = np.ones(len(block), bool)
        before = None
        # Cluster-NMS: each round settles at least one more box, and it ends as a greedy loop does.
        while before is None or (alive != before).any():
            before, alive = alive, ~beats[alive].any(axis=0)
        kept = np.concatenate([kept, block[alive]])
        if len(kept) >= MOST_BOXES:
            break
    return kept[:MOST_BOXES]


def paired(overlap: Array, least: float) -> Array:
    """For each row in turn, the free column that it overlaps most; -1 if none by `least`."""
    partners, taken = np.full(len(overlap), -1), np.zeros(overlap.shape[1], bool)
    for row in np.flatnonzero((overlap >= least).any(axis=1)):
        free = np.where(taken, 0, overlap[row])
        if free[best := free.argmax()] >= least:
            partners[row], taken[best] = best, True
    return partners


def softmax(logits: Array) -> Array:
    powers = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return np.asarray(powers / powers.sum(axis=-1, keepdims=True))
