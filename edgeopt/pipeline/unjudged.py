"""How to feed and read a file that came quantized, when no data shows it."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from edgeopt.bundle.probes import drawn_samples
from edgeopt.bundle.usage import Usage
from edgeopt.data.layout import IMAGE_CHANNELS, Layout
from edgeopt.errors import DataError
from edgeopt.evaluation.detection.heads.custom import load_decoder
from edgeopt.evaluation.tasks import find_task
from edgeopt.evaluation.tasks.base import Task
from edgeopt.ir.graph import Graph
from edgeopt.ir.node import Array, Value
from edgeopt.ir.states import own_inputs
from edgeopt.options import Options
from edgeopt.pipeline.samples import open_for
from edgeopt.preprocessing.choice import choose_preprocess
from edgeopt.runtime.litert import Runner

_SAMPLES = 8


def usage_of(graph: Graph, options: Options) -> Usage:
    """By what the file and the options say, and its outputs for made-up samples."""
    inputs = own_inputs(graph)
    levels = list(map(np.array, zip(*drawn_samples(inputs, _SAMPLES))))
    given = [_as_data(x, each) for x, each in zip(inputs, levels)]
    decode = None if options.decode is None else load_decoder(options.decode)
    try:
        data = open_for(graph, _as_source(given), options)
        data = choose_preprocess(options.preprocess, graph, graph, data, decode).apply(data)
        return Usage(data, find_task(graph, Runner(graph), data), is_judged=False)
    except DataError:  # nothing tells how pixels become its input
        floats = [each.reshape(-1, *x.shape[1:]) for x, each in zip(inputs, levels)]
        data = open_for(graph, _as_source(floats), replace(options, task=None))
        return Usage(data, Task(), is_judged=False)


def _as_data(x: Value, levels: Array) -> Array:
    layout, levels = Layout.of(x.shape[1:]), levels.reshape(-1, *x.shape[1:])
    is_image = layout and x.rank == 4 and layout.channels in IMAGE_CHANNELS
    return (255 * levels).astype(np.uint8) if is_image else levels


def _as_source(arrays: list[Array]) -> object:
    return arrays[0] if len(arrays) == 1 else (tuple(arrays), None)
