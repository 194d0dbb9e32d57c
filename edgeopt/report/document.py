"""A report as plain data: what report.json holds, and all that the other views read."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from dataclasses import is_dataclass
from typing import Any

from edgeopt.analysis.findings import SCHEMA
from edgeopt.version import __version__

Json = dict[str, Any]


def document(kind: str, *parts: Any, **fields: Any) -> Json:
    """The fields of these dataclasses, and then the named ones, under the common heading."""
    merged: Json = {"schema": SCHEMA, "edgeopt": __version__, "kind": kind}
    for part in (*parts, fields):
        merged |= plain(part)
    return merged


def plain(value: Any) -> Any:
    """Only what strict JSON has. A number that is not finite becomes None."""
    if value is None or type(value) in (str, int, bool):
        return value
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if is_dataclass(value):
        found = {name: plain(getattr(value, name)) for name in value.__dataclass_fields__}
        if "notes" in found:  # in schema 1, sentences
            found["notes"] = [getattr(note, "message", note) for note in vars(value)["notes"]]
        return found
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    return plain(value.tolist()) if hasattr(value, "tolist") else str(value)


def to_json(report: Json) -> str:
    # Unindented, since only that encoder is written in C.
    return json.dumps(report, allow_nan=False) + "\n"
