"""The TFLite Support metadata, which tells apps how to prepare a model's inputs.

Its schema is in no package that we depend on. What changes in int8 is a few vectors of floats, so
they are found by their field numbers and overwritten, and all else stays byte for byte.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from flatbuffers.number_types import Uint8Flags

from edgeopt.errors import ModelError
from edgeopt.flatbuffer import DAMAGED, Fields
from edgeopt.ir.graph import Graph
from edgeopt.ir.node import Array, Value

METADATA = "TFLITE_METADATA"
_DAMAGED = f"The model's {METADATA} is damaged. Download or export the file again."
# They describe the conversion that made the original.
_STALE = ("min_runtime_version", "CONVERSION_METADATA", "reduced_precision_support")

# Field numbers in metadata_schema.fbs.
_SUBGRAPHS = 3
_INPUTS, _OUTPUTS = 2, 3
_PROCESS_UNITS, _STATS = 4, 5
_OPTIONS_TYPE, _OPTIONS = 0, 1
_MEAN, _STD = 0, 1
_MAX, _MIN = 0, 1
NORMALIZATION = 1  # among the kinds of options


def stated_normalization(graph: Graph) -> tuple[tuple[float, ...], tuple[float, ...]] | None:
    """The mean and deviation that the file gives for its first input, in pixel units."""
    if METADATA not in graph.source.metadata:
        return None
    try:
        for tensor in _tensors(bytearray(graph.source.metadata[METADATA]), _INPUTS)[:1]:
            for mean, std in _normalizations(tensor):
                if np.isfinite([*mean, *std]).all() and (std > 0).all():
                    return tuple(mean.tolist()), tuple(std.tolist())
    except DAMAGED as error:
        raise ModelError(_DAMAGED) from error
    return None


def with_updated_metadata(graph: Graph, takes_pixels: bool = True) -> Graph:
    """The rewritten graph, with a signature and metadata that are true of it.

    With `takes_pixels`, each uint8 input's bytes are the camera's, so its normalization is stated
    as what its scale and zero point make of them.
    """
    source = graph.source
    metadata = {name: data for name, data in source.metadata.items() if name not in _STALE}
    counts = len(graph.inputs), len(graph.outputs)
    signature = source.signature
    if signature and (len(signature.inputs), len(signature.outputs)) != counts:
        inputs, outputs = (tuple(v.name for v in ends) for ends in (graph.inputs, graph.outputs))
        signature = replace(signature, inputs=inputs, outputs=outputs)
    if METADATA in metadata:
        content = bytearray(metadata.pop(METADATA))
        try:
            described = _tensors(content, _INPUTS), _tensors(content, _OUTPUTS)
            # Metadata for other inputs or outputs would make the Task Library refuse the file.
            if all(len(tensors) in (0, count) for tensors, count in zip(described, counts)):
                for tensor, value in zip(described[0], graph.inputs):
                    _update(tensor, value, takes_pixels)
                for tensor, value in zip(described[1], graph.outputs):
                    _update(tensor, value, is_pixels=False)
                metadata[METADATA] = bytes(content)
        except DAMAGED as error:
            raise ModelError(_DAMAGED) from error
    return replace(graph, source=replace(source, metadata=metadata, signature=signature))


def _update(tensor: Fields, value: Value, is_pixels: bool) -> None:
    if not value.quant:
        return
    if stats := tensor.child(_STATS):
        ends = np.iinfo(value.dtype)
        stats.floats(_MAX)[:], stats.floats(_MIN)[:] = ends.max, ends.min
    if is_pixels and value.dtype == np.uint8 and value.quant.scale[0] > 1e-30:
        (scale,), (zero_point,) = value.quant.scale, value.quant.zero_point
        for mean, std in _normalizations(tensor):
            # A zero point is a whole number, so a mean of 127.5 stays as it is.
            if (abs(mean - zero_point) > 0.5).any() or not np.allclose(std, 1 / scale):
                mean[:], std[:] = zero_point, 1 / scale


def _tensors(content: bytearray, field: int) -> list[Fields]:
    subgraphs = Fields.of_root(content).children(_SUBGRAPHS)
    return subgraphs[0].children(field) if subgraphs else []


def _normalizations(tensor: Fields) -> Iterator[tuple[Array, Array]]:
    for unit in tensor.children(_PROCESS_UNITS):
        kind = unit.number(_OPTIONS_TYPE, Uint8Flags)
        if kind == NORMALIZATION and (options := unit.child(_OPTIONS)):
            mean, std = options.floats(_MEAN), options.floats(_STD)
            if mean.size and std.size:
                yield mean, std
