"""Where the lossy passes apply, and the options that they share."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from fnmatch import fnmatchcase
from typing import TypeVar

from edgeopt.errors import EdgeoptError
from edgeopt.ir.graph import Graph
from edgeopt.ir.node import Node
from edgeopt.ir.ops.table import WEIGHTED

Layers = str | Sequence[str] | None
T = TypeVar("T")


def chosen(matches: Iterable[T], layers: Layers, nodes: Callable[[T], Iterable[Node]]) -> list[T]:
    """The matches with one of the named layers. Names may hold wildcards, or be joined by +."""
    matches = list(matches)
    if layers is None:
        return matches
    names = [{node.layer for node in nodes(match)} for match in matches]
    found: set[int] = set()
    for pattern in layers if isinstance(layers, list | tuple) else str(layers).split("+"):
        matching = {
            index
            for index, own in enumerate(names)
            if any(name == pattern or fnmatchcase(name, pattern) for name in own)
        }
        if not matching:
            examples = ", ".join(map(min, names[:5]))
            hint = f"Some that it can: {examples}." if examples else "This model has none."
            raise EdgeoptError(f"layers={pattern} names no layer that the pass can change. {hint}")
        found |= matching
    return [matches[index] for index in sorted(found)]


def hidden_part(graph: Graph) -> Graph:
    """All that feeds a layer with weights. What comes after gives the outputs their meaning."""
    return graph.between(graph.inputs, [n.input for n in graph.nodes if n.op in WEIGHTED])


def require_whole(name: str, number: object, least: int, most: int) -> None:
    if isinstance(number, bool) or not isinstance(number, int) or not least <= number <= most:
        raise EdgeoptError(f"{name} is a whole number from {least} to {most}, not {number}.")


def require_share(name: str, share: object) -> float:
    if isinstance(share, bool) or not isinstance(share, int | float) or not 0 <= share < 1:
        raise EdgeoptError(f"{name} is a share from 0 up to 1, such as 0.5, not {share}.")
    return share
