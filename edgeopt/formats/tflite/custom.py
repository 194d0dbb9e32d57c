"""The output shapes of LiteRT's own custom ops, which converters leave out of the file."""

from __future__ import annotations

from flatbuffers import flexbuffers

from edgeopt.ir.node import Node, Shape


def custom_shapes(node: Node) -> list[Shape] | None:
    """None for any other op."""
    if node.attrs.get("custom_code") != "TFLite_Detection_PostProcess":
        return None
    options = flexbuffers.GetRoot(node.attrs["custom_options"]).AsMap
    count = options["max_detections"].AsInt * options["max_classes_per_detection"].AsInt
    return [(1, count, 4), (1, count), (1, count), (1,)]  # boxes, classes, scores, their number
