"""From a graph as it was read, to the canonical form, to the form that a target runs."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from edgeopt.diagnostic import Diagnostic
from edgeopt.errors import EdgeoptError, ModelError
from edgeopt.ir.graph import Graph
from edgeopt.ir.shapes import open_input, require_static
from edgeopt.passes.base import Context, Pass
from edgeopt.passes.close.catalog import CLOSE
from edgeopt.passes.exact.catalog import EXACT
from edgeopt.passes.learned_ranges import keep_learned_ranges
from edgeopt.passes.manager import PassResult, run_passes, run_to_fixed_point
from edgeopt.targets.catalog import compiled_for, get_target
from edgeopt.targets.link import HOST
from edgeopt.targets.target import Target

if TYPE_CHECKING:
    from edgeopt.data.dataset import Dataset

_BY_NAME = {each.name: each for each in (*EXACT, *CLOSE)}

_CANONICAL = (
    "pin-shapes",
    "fold-constants",
    "narrow-indices",
    "dequantize-weights",
    "standardize-ops",
    "name-activations",  # before any transpose has moved in among a function's ops
    "tile-to-resize",  # while the detour's last reshape still gives a map
    "merge-reshapes",
    "restore-dilation",
    "cancel-transposes",
    "fold-shuffles",
    "unfuse-activations",
    "merge-arithmetic",
    "name-norms",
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
# These make layers of what folding has left, so they wait until it is done.
_LATE = ("arithmetic-to-depthwise", "slices-to-conv", "anchor-activations")
# A fused activation hides what is in front of it from the other passes.
_LAST = ("fuse-activations",)

_MANY_OPS = 32  # for one layer


def canonicalize(graph: Graph) -> Graph:
    """Static shapes, float32 weights, activations as nodes of their own with one spelling each."""
    return canonicalize_with_log(graph).graph


def runnable(graph: Graph) -> Graph:
    """Only the folding and fusing that every target needs: BatchNorm and Dropout are gone."""
    return _run(graph, get_target(HOST), _named(_FOLDING), _named(_LAST)).graph


def as_judged(graph: Graph) -> Graph:
    """What a prediction of the model as it stands is about. A float16 file is a float model."""
    is_halved = graph.has_float16 and not graph.is_quantized
    return graph if graph.is_from_tflite and not is_halved else runnable(canonicalize(graph))


def lower(graph: Graph, target: Target, skip: Collection[str] = ()) -> Graph:
    """A canonical graph as the target will run it, by its exact and its close passes.

    A quantized one is repaired where it can be.
    """
    return lower_with_log(graph, target, skip).graph


def canonicalize_with_log(graph: Graph) -> PassResult:
    _refuse_compiled(graph)
    # Lowering fuses these again, so they are not worth a line in the log.
    separate = replace(
        _BY_NAME["unfuse-activations"], name="separate-activations", options={"everywhere": True}
    )
    result = _run(graph, get_target(HOST), [*_named(_CANONICAL), keep_learned_ranges, separate])
    return replace(result, runs=[run for run in result.runs if run.name != separate.name])


def lower_with_log(
    graph: Graph, target: Target, skip: Collection[str] = (), data: Dataset | None = None
) -> PassResult:
    """With `data`, the close passes choose their forms on it."""
    _refuse_compiled(graph)
    require_static(graph)
    target = skipping(target, skip)
    late = [name for name in target.lowering if name in _LATE]
    names = [n for n in dict.fromkeys((*_FOLDING, *target.lowering)) if n not in (*late, *_LAST)]
    exact, close = ([p for p in _named(names) if p.kind == kind] for kind in ("exact", "close"))
    result = _run(graph, target, exact)  # so that only what they cannot map is approximated
    for each in close:
        closer = run_passes(result.graph, [each], Context(target, data))
        result = result.then(closer)
        if closer.changes:
            result = result.then(_run(result.graph, target, exact))
    result = result.then(_run(result.graph, target, _named(late), _named(_LAST)))
    return replace(result, notes=[*_growth_warnings(graph, result.graph), *_lost_states(result)])


def skipping(target: Target, skip: Collection[str]) -> Target:
    """The target without these passes in its lowering."""
    essential = {*_CANONICAL, *_FOLDING, *_LAST}
    optional = [name for name in target.lowering if name not in essential]
    for name in skip:
        if name in essential:
            raise EdgeoptError(f"{name} cannot be skipped: every model needs it, on any target.")
        if name not in optional:
            raise EdgeoptError(
                f"The target {target.name} runs no pass named {name!r}. "
                f"It can skip: {', '.join(optional) or 'none'}."
            )
    kept = tuple(name for name in target.lowering if name not in skip)
    return replace(target, lowering=kept) if skip else target


def _refuse_compiled(graph: Graph) -> None:
    if target := compiled_for(graph):
        raise ModelError(
            f"{graph.source.name} is already compiled for the {target.full_name}: its layers "
            "cannot be read back, and only the device runs them. Name the .tflite file that it was "
            "compiled from, or the Keras model. `edgeopt analyze` does take this one."
        )


def _named(names: Iterable[str]) -> list[Pass]:
    return [_BY_NAME[name] for name in names]


@np.errstate(all="ignore")  # weights that are not finite are reported where they are quantized
def _run(graph: Graph, target: Target, *stages: list[Pass]) -> PassResult:
    result = PassResult(graph)
    if not open_input(graph):  # no pass can tell what holds for every size
        for passes in filter(None, stages):
            result = result.then(run_to_fixed_point(result.graph, passes, Context(target)))
    return result


def _growth_warnings(before: Graph, after: Graph) -> Iterable[Diagnostic]:
    old, new = (Counter(node.layer for node in graph.nodes) for graph in (before, after))
    grown = {layer: count for layer, count in new.items() if count - old[layer] > _MANY_OPS}
    if grown:
        worst = max(grown, key=grown.__getitem__)
        others = f", and {len(grown) - 1} more layers grew likewise" if len(grown) > 1 else ""
        yield Diagnostic(
            "many-ops",
            "note",
            f"Layer {worst!r} became {grown[worst]} ops{others}: the model now has "
            f"{len(after.nodes)}. Each costs time to compile and to run; fewer groups, frames or "
            "steps, or a smaller resize, would need fewer.",
        )


def _lost_states(result: PassResult) -> Iterable[Diagnostic]:
    for layer in result.changes.get("unroll-lstm", ()):
        yield Diagnostic(
            "unrolled-lstm",
            "warning",
            f"The fused LSTM {layer!r} was unrolled, and now starts from zero on every run. If you "
            "carry its state from run to run, rewrite the Keras model with stateful=True.",
        )
