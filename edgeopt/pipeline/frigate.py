"""--for frigate: what the stages do differently. Without it, each leaves the state alone."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from flatbuffers.flexbuffers import Loads

from edgeopt.data.classes import class_list
from edgeopt.data.preprocess import Preprocess
from edgeopt.errors import DataError, EdgeoptError
from edgeopt.evaluation.detection.heads.frigate import FRAMING, LOGITS
from edgeopt.evaluation.detection.numbering import names_of
from edgeopt.ir.graph import Graph
from edgeopt.options import Options
from edgeopt.passes.quantize.plan import Scheme
from edgeopt.pipeline.frigate_form import both_in_frigates_form, postprocess_of, refusal, yolo_head
from edgeopt.pipeline.state import State
from edgeopt.preprocessing.option import for_each_input


def take_its_form(state: State) -> State:
    """The original takes it too, so that both are read by Frigate's decoding."""
    options = state.options
    if not options.for_:
        return state
    if state.target.compiler is None:
        raise EdgeoptError(f"--for frigate is not for --target {state.target.name}.")
    graph, reference = both_in_frigates_form(state.original, state.reference)
    if graph.is_quantized:
        _require_bytes(graph)
    elif options.data is None:
        raise EdgeoptError("--for frigate needs --data: Frigate runs only a quantized file.")
    state = replace(state, original=graph, reference=reference, rewritten=graph, final=graph)
    return replace(state, options=framed(options, graph))


def framed(options: Options, graph: Graph) -> Options:
    """With images as Frigate feeds them, whatever the model was trained on."""
    (asked,) = for_each_input(options.preprocess, [graph.inputs[0].name]).values()
    own = asked.framed_as(framing := Preprocess.parse(FRAMING))
    steps = replace(asked, bgr=False).host_steps
    if steps and steps != framing.host_steps:
        raise EdgeoptError(
            f"Frigate will not {steps[0]}. With --for frigate, --preprocess gives only the scaling "
            "and the order of the channels."
        )
    return replace(options, preprocess=own.resized_by("bilinear"), task="detection")


def name_classes(state: State) -> State:
    """Frigate tracks objects by name."""
    graph, samples = state.original, state.samples
    if not state.options.for_:
        return state
    if samples and not samples.choice.images[0].preprocess:
        raise DataError("--for frigate needs images, or --preprocess to say how arrays were made.")
    count, names = _classes(graph), class_list(state.options.labels).names or graph.source.classes
    names = names_of(count, names)
    if samples and (detector := samples.choice.detector) and detector.numbers:
        names = detector.names
    if not names:
        raise DataError(
            f"Frigate knows objects by name, and nothing names the {count} classes of "
            f"{graph.source.name}, one for one. Give {count} names in its order with --labels."
        )
    return replace(state, frigate_labels=names)


def decodes_bytes(state: State) -> bool:
    """Whether Frigate takes the body's int8 outputs as they are, so that there is no tail."""
    return bool(state.options.for_ and yolo_head(state.original))


def with_its_outputs(scheme: Scheme) -> Scheme:
    """Signed, since Frigate subtracts the zero point in the output's own type."""
    return replace(scheme, target=replace(scheme.target, output_type=np.int8), logit_range=LOGITS)


def require_readable(state: State) -> State:
    if state.options.for_ and not state.options.architecture_only:
        _require_bytes(state.final)
    return state


def _require_bytes(graph: Graph) -> None:
    if graph.inputs[0].dtype not in (np.uint8, np.int8):
        raise refusal(graph, "its input is not 8-bit. Name the float model.")
    if head := yolo_head(graph):
        logits = graph.outputs[1 - head.bins]
        if not (logits.quant and graph.outputs[head.bins].quant):
            raise refusal(graph, "its outputs are not 8-bit. Name the float model.")
        if logits.dtype != np.int8 or logits.quant.zero_point[0] < 0:
            raise refusal(graph, "its scores would wrap round in 8 bits. Name the float model.")


def _classes(graph: Graph) -> int:
    if node := postprocess_of(graph):
        return int(Loads(node.attrs["custom_options"])["num_classes"])
    head = yolo_head(graph)
    assert head
    return head.classes
