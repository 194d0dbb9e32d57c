"""For a device whose own tools take a float Keras model, and quantize it again."""

from __future__ import annotations

from edgeopt.analysis import prediction
from edgeopt.analysis.ending import ending, with_all_behind
from edgeopt.analysis.partition import Partition, partition
from edgeopt.analysis.precision import as_if_quantized
from edgeopt.bundle.keras import keras_file
from edgeopt.diagnostic import Diagnostic
from edgeopt.formats.tflite.writer import write_tflite
from edgeopt.ir.graph import Graph
from edgeopt.ir.node import Node
from edgeopt.ir.ops.names import JOINS, Op
from edgeopt.ir.ops.table import WEIGHTED
from edgeopt.passes.learned_ranges import clipped
from edgeopt.passes.lower import lower
from edgeopt.passes.quantize.parts import parted
from edgeopt.pipeline.state import State
from edgeopt.targets.target import Files, FloatModel
from edgeopt.text import listed

# In a tail, these are there to be kept from int8. The tools leave a softmax in float themselves.
_KEPT_FROM_INT8 = (*JOINS, *WEIGHTED, Op.ADD, Op.MUL)
_IN_THE_TAIL = "It is in the host's float tail."


def predict(state: State) -> State:
    """Of the model that the tools get: the int8 file has its preprocessing folded in, and more."""
    if not (hand_over := state.target.hand_over) or state.original.is_quantized:
        return state
    graph, cut = _lowered(state)
    body, _ = parted(graph, _apart(graph, cut, state))
    if state.report.form == "int8":
        graph, _ = as_if_quantized(graph, state.target, cut.floats)
    state = state.reporting(after=prediction.predict(graph, state.target, cut))
    if foreign := _foreign(body, state):
        named = listed(dict.fromkeys(f"{node.op} in {node.layer!r}" for node in foreign), 3)
        message = f"The {state.target.label}'s tools do not know {named}."
        return state.reporting(
            Diagnostic("unknown-layers", "warning", message, hand_over.for_unknown)
        )
    return state


def files(state: State, stem: str) -> Files:
    assert state.target.hand_over
    graph, cut = _lowered(state)
    body, tail = parted(graph, _apart(graph, cut, state))
    model = FloatModel(
        as_h5=lambda: keras_file(body, "tf_keras", ".h5", basic=True),
        tail=write_tflite(tail) if tail else None,
        has_unknown_layers=bool(_foreign(body, state)),
    )
    calibration = state.samples.splits.calibration if state.samples else None
    return state.target.hand_over.files(stem, model, calibration)


def _lowered(state: State) -> tuple[Graph, Partition]:
    """With the original's input, and with the cut that was found for the int8 file."""
    graph, cut = lower(clipped(state.rewritten), state.target), state.cut or Partition()
    reasons = {node.output.name: cut.causes.get(node, _IN_THE_TAIL) for node in cut.floats}
    ruined = {n: reasons[n.output.name] for n in ending(graph) if n.output.name in reasons}
    return graph, partition(graph, state.target, ruined=ruined)


def _apart(graph: Graph, cut: Partition, state: State) -> set[Node]:
    """The tail, if the tools would stop at it or spoil it."""
    foreign = ending(graph).intersection(_foreign(graph, state))
    is_delicate = any(node.op in _KEPT_FROM_INT8 for node in cut.floats)
    return with_all_behind(graph, cut.floats | foreign) if foreign or is_delicate else set()


def _foreign(graph: Graph, state: State) -> list[Node]:
    assert state.target.hand_over
    return [node for node in graph.nodes if not state.target.hand_over.reads(node)]
