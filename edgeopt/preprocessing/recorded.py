"""The host's steps, in a written file's metadata: nothing else in it shows its letterbox."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import replace

from edgeopt.data.preprocess import Preprocess
from edgeopt.errors import DataError, ModelError
from edgeopt.ir.graph import Graph

_METADATA = "edgeopt_host_steps"  # JSON: by an input's number, the words of --preprocess


def recording_steps(graph: Graph, images: Mapping[int, Preprocess]) -> Graph:
    texts = {n: ",".join(own.host_words) or "resize=bilinear" for n, own in images.items()}
    metadata = {**graph.source.metadata, _METADATA: json.dumps(texts).encode()}
    return replace(graph, source=replace(graph.source, metadata=metadata)) if texts else graph


def recorded_steps(graph: Graph) -> dict[int, Preprocess]:
    try:
        texts = json.loads(graph.source.metadata.get(_METADATA, b"{}"))
        return {int(number): Preprocess.parse(text) for number, text in texts.items()}
    except (AttributeError, DataError, ValueError) as error:
        raise ModelError(f"The model's {_METADATA} is damaged. Rewrite it again.") from error


def with_steps_of(asked: Preprocess, recorded: Preprocess | None) -> Preprocess:
    """The file's filter unless the option names one, and its other steps unless that names any."""
    if recorded and not asked.steps and not asked.window:
        asked = replace(asked, steps=recorded.steps, window=recorded.window).framed_as(recorded)
    return asked.resized_by(recorded.resize) if recorded and asked.may_choose_filter else asked
