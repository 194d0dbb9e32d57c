"""Makes the int8 file take camera bytes, whatever preprocessing the float model was trained on."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from math import floor

import numpy as np

from edgeopt.data.dataset import Dataset
from edgeopt.data.layout import Layout
from edgeopt.data.preprocess import Preprocess
from edgeopt.ir.builder import Builder
from edgeopt.ir.graph import Graph
from edgeopt.ir.node import Array, Quant, Value
from edgeopt.ir.ops.names import Op

_LAYER = "edgeopt_preprocessing"  # that is added, and by which a file is known to have it


@dataclass(frozen=True)
class PixelInput:
    number: int
    layout: Layout
    preprocess: Preprocess


class Folding:
    """Each image input's preprocessing goes into its uint8 scale, or else into the graph."""

    def __init__(self, images: Mapping[str, PixelInput]) -> None:
        self._images = images
        scales = {name: pixel_scale(each.preprocess) for name, each in images.items()}
        self.in_graph = {name: images[name] for name, scale in scales.items() if not scale}
        self.scales = {name: scale or Quant.of(1.0) for name, scale in scales.items()}

    def graph(self, graph: Graph) -> Graph:
        graph = _without_casts(graph, self._images)
        return _taking_pixels(graph, self.in_graph) if self.in_graph else graph

    def prepared(self, data: Dataset) -> Dataset:
        """The original's samples, for such a graph."""
        left = list(data.preprocessing)
        for each in self.in_graph.values():
            left[each.number] = replace(each.preprocess.unscaled, bgr=False)
        return data.with_preprocess(tuple(left))

    def camera_bytes(self, data: Dataset, file: Graph) -> Dataset:
        """What the device will be given. The file's own scales play no part in it."""
        numbers = (each.number for each in self._images.values())
        unsigned = (n for n in numbers if file.inputs[n].dtype == np.uint8)
        return self.prepared(data).as_camera_bytes(unsigned)


def pixel_scale(preprocess: Preprocess) -> Quant | None:
    """The uint8 scale under which each pixel stands for what the model took, if there is one."""
    zero_point = floor(preprocess.mean[0] + 0.5)
    if preprocess.per_channel or preprocess.bgr or not 0 <= zero_point <= 255:
        return None
    return Quant.of(1 / preprocess.std[0], zero_point)


def _taking_pixels(graph: Graph, images: Mapping[str, PixelInput]) -> Graph:
    """With the scaling and the channel order at its front, so that its input is the RGB pixel."""
    b = Builder(graph.values)
    b.layer = _LAYER
    pixels = {value: replace(value) for value in graph.inputs if value.name in images}
    scaled = {old: _scaled(b, new, images[old.name]) for old, new in pixels.items()}
    rest = graph.substitute(scaled)
    inputs = tuple(pixels.get(value, value) for value in graph.inputs)
    # A range that was learned for an input is not the pixel's.
    ranges = {name: bounds for name, bounds in graph.source.ranges.items() if name not in images}
    source = replace(graph.source, ranges=ranges)
    return Graph((*b.nodes, *rest.nodes), inputs, rest.outputs, source)


def holds_preprocessing(graph: Graph) -> bool:
    """Whether it has been folded, and so orders the channels itself."""
    return any(node.layer.startswith(_LAYER) for node in graph.nodes)


def _without_casts(graph: Graph, images: Mapping[str, PixelInput]) -> Graph:
    """An image that comes as bytes, only to be cast, comes as floats: a cast stays on the CPU."""
    for value in graph.inputs:
        casts = graph.consumers(value)
        only_cast = all(node.op == Op.CAST and node.output.is_float for node in casts)
        if value.name in images and value.dtype == np.uint8 and only_cast:
            floats = Value(value.name, value.shape)
            same = dict.fromkeys((value, *(node.output for node in casts)), floats)
            graph = graph.with_nodes(n for n in graph.nodes if n not in casts).substitute(same)
    return graph


def _scaled(b: Builder, x: Value, image: PixelInput) -> Value:
    """A 1x1 convolution does it all with one rounding: its bias is finer than an int8 constant."""
    preprocess, layout = image.preprocess, image.layout
    # The preprocessing is affine, so black and the pure colours tell all of it.
    colours: Array = preprocess.apply(np.eye(layout.channels + 1, layout.channels, k=-1)[None])[0]
    bias, weights = colours[0], (colours[1:] - colours[0]).T
    if layout.channels == 1:
        return b.add(b.mul(x, weights.item()), bias.item())
    x = b.transpose(x, (0, 2, 3, 1)) if layout.channels_first else x
    x = b.conv(x, weights[:, None, None], bias)
    return b.transpose(x, (0, 3, 1, 2)) if layout.channels_first else x
