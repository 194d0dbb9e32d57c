"""The labels and the lines of configuration with which Frigate runs a compiled model."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import yaml

from edgeopt.bundle.labels import labels_file
from edgeopt.report.records import (
    BOARD_ENDINGS,
    BOARD_LABELS,
    FRIGATE_CONFIGURATION,
    FRIGATE_FOLDER,
    FRIGATE_LABELS,
    Report,
)
from edgeopt.targets.target import Files
from edgeopt.text import on_one_line

_TRACKED_ANYWAY = "person"
_HEADING = """\
# For config.yml in Frigate 0.17 or later. Copy the two files that it names to those paths.
# For an M.2 or Mini card, the device is pci.
"""


def frigate_files(report: Report, names: Sequence[str], is_bgr: bool) -> Files:
    """`is_bgr` if the file leaves the order of the channels to the host."""
    target, names = report.after.device, list(map(on_one_line, names))
    assert target.compiler
    labels, (_, height, width, _) = (
        report.stem + BOARD_ENDINGS[BOARD_LABELS],
        report.inputs[0].shape,
    )
    compiled = f"{report.stem}_{report.form}{target.compiler.model_ending}"
    lines: dict[str, Any] = {
        "detectors": {target.name: {"type": target.name, "device": "usb"}},
        "model": {
            "model_type": "yolo-generic" if len(report.outputs) == 2 else "ssd",
            "width": int(width),
            "height": int(height),
            "input_tensor": "nhwc",
            "input_pixel_format": "bgr" if is_bgr else "rgb",
            "path": f"{FRIGATE_FOLDER}/{compiled}",
            "labelmap_path": f"{FRIGATE_FOLDER}/{labels}",
        },
    }
    if _TRACKED_ANYWAY not in names:  # it would report nothing
        lines["objects"] = {"track": list(dict.fromkeys(names))}
    configuration = _HEADING + yaml.safe_dump(lines, sort_keys=False, allow_unicode=True)
    return {
        FRIGATE_LABELS: (labels, labels_file(names, numbered=True)),
        FRIGATE_CONFIGURATION: (f"{report.stem}_frigate.yml", configuration.encode()),
    }
