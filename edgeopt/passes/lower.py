"""From a graph as it was read, to the canonical form, to the form that a target runs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field, replace

import numpy as np

from edgeopt.errors import ModelError
from edgeopt.ir.check import BrokenGraphError
from edgeopt.ir.graph import Graph
from edgeopt.ir.node import Node
from edgeopt.ir.shapes import open_input, require_static
from edgeopt.passes.base import Context, Pass
from edgeopt.passes.exact.catalog import EXACT
from edgeopt.passes.learned_ranges import keep_learned_ranges
from edgeopt.targets.catalog import get_target
from edgeopt.targets.edgetpu.executable import is_compiled
from edgeopt.targets.target import Target

_BY_NAME = {each.name: each for each in EXACT}

_CANONICAL = (
    "pin-shapes",
    "fold-constants",
    "narrow-indices",
    "dequantize-weights",
    "standardize-ops",
    "tile-to-resize",  # while the detour's last reshape still gives a map
    "merge-reshapes",
    "restore-dilation",
    "cancel-transposes",
    "unfuse-activations",
    "merge-arithmetic",
    "name-activations",
    "lowest-versions",
)
_FOLDING = (
    "fold-constants",
    "drop-dropout",
    "merge-reshapes",
    "fold-batch-norm",
    "merge-arithmetic",
    "fold-arithmetic",
    "carry-factors",
)
# A fused activation hides what is in front of it from the other passes.
_LAST = ("fuse-activations",)

_MAX_ROUNDS = 20
_MANY_OPS = 32  # for one layer


@dataclass(frozen=True)
class Rewritten:
    graph: Graph
    # For each pass that changed something, in the order that they first did: the layers.
    changes: dict[str, tuple[str, ...]] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()


def canonicalize(graph: Graph) -> Graph:
    """Static shapes, float32 weights, activations as nodes of their own with one spelling each."""
    return canonicalize_with_log(graph).graph


def runnable(graph: Graph) -> Graph:
    """Only the folding and fusing that every target needs: BatchNorm and Dropout are gone."""
    return _run(graph, get_target("cpu"), _named(_FOLDING), _named(_LAST)).graph


def as_judged(graph: Graph) -> Graph:
    """What a prediction of the model as it stands is about. A float16 file is a float model."""
    is_halved = graph.has_float16 and not graph.is_quantized
    return graph if graph.is_from_tflite and not is_halved else runnable(canonicalize(graph))


def lower(graph: Graph, target: Target) -> Graph:
    """A canonical graph as the target will run it. A quantized one is repaired where it can be."""
    return lower_with_log(graph, target).graph


def canonicalize_with_log(graph: Graph) -> Rewritten:
    _refuse_compiled(graph)
    # Lowering fuses these again, so they are not worth a line in the log.
    separate = replace(
        _BY_NAME["unfuse-activations"], name="separate-activations", options={"everywhere": True}
    )
    result = _run(graph, get_target("cpu"), [*_named(_CANONICAL), keep_learned_ranges, separate])
    result.changes.pop(separate.name, None)
    return result


def lower_with_log(graph: Graph, target: Target) -> Rewritten:
    _refuse_compiled(graph)
    require_static(graph)
    names = [name for name in dict.fromkeys((*_FOLDING, *target.lowering)) if name not in _LAST]
    result = _run(graph, target, _named(names), _named(_LAST))
    return Rewritten(result.graph, result.changes, tuple(_growth_warnings(graph, result.graph)))


def _refuse_compiled(graph: Graph) -> None:
    if any(map(is_compiled, graph.nodes)):
        raise ModelError(
            f"{graph.source.name} is already compiled for the Edge TPU: its layers cannot be read "
            "back, and only the device runs them. Name the .tflite file that it was compiled "
            "from, or the Keras model. `edgeopt analyze` does take this one."
        )


def _named(names: Iterable[str]) -> list[Pass]:
    return [_BY_NAME[name] for name in names]


@np.errstate(all="ignore")  # weights that are not finite are reported where they are quantized
def _run(graph: Graph, target: Target, *stages: list[Pass]) -> Rewritten:
    """Each stage's passes in turn, round and round until none of them has anything to do."""
    if open_input(graph):
        return Rewritten(graph)  # no pass can tell what holds for every size
    context = Context(target)
    changes: dict[str, tuple[str, ...]] = {}
    for passes in stages:
        idle = 0
        for step in passes * _MAX_ROUNDS:
            before, graph = graph, step(graph, context)
            idle = idle + 1 if graph is before else 0
            if idle == len(passes):
                break
            if not idle:
                layers = (*changes.get(step.name, ()), *_changed_layers(before, graph))
                changes[step.name] = tuple(dict.fromkeys(layers))
        else:
            raise BrokenGraphError("the passes never stop rewriting one another's results")
    return Rewritten(graph, changes)


def _changed_layers(before: Graph, after: Graph) -> list[str]:
    """Where a rewrite ends: a convolution that takes in its BatchNorm is not counted as well."""
    same = set(after.nodes)
    kept = {_essence(node) for node in same.difference(before.nodes)}
    changed = {node for node in before.nodes if node not in same and _essence(node) not in kept}
    return [
        node.layer
        for node in before.nodes
        if node in changed
        and any(
            value.name in after.values or not changed.issuperset(before.consumers(value))
            for value in node.outputs
        )
    ]


def _essence(node: Node) -> Hashable:
    """What stays the same when a node is only wired to another input."""
    constants = tuple(value for value in node.inputs if value.is_constant)
    return node.op, node.outputs, node.activation, constants


def _growth_warnings(before: Graph, after: Graph) -> Iterable[str]:
    old, new = (Counter(node.layer for node in graph.nodes) for graph in (before, after))
    grown = {layer: count for layer, count in new.items() if count - old[layer] > _MANY_OPS}
    if grown:
        worst = max(grown, key=grown.__getitem__)
        others = f", and {len(grown) - 1} more layers grew likewise" if len(grown) > 1 else ""
        yield (
            f"Layer {worst!r} became {grown[worst]} ops{others}: the model now has "
            f"{len(after.nodes)}. Each costs time to compile and to run; fewer groups or a smaller "
            "resize would need fewer."
        )
