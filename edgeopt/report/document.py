"""What every report has, and its one way into plain data. Nothing reads that data back."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, is_dataclass
from typing import Any, ClassVar

from edgeopt.analysis.findings import SCHEMA
from edgeopt.diagnostic import Diagnostic
from edgeopt.version import __version__

Json = dict[str, Any]

INLINE = {"inline": True}  # marks a field whose own fields stand in its place in the JSON


@dataclass(frozen=True)
class NextStep:
    text: str
    command: str | None = None


@dataclass(kw_only=True)
class Document:
    kind: ClassVar[str]

    diagnostics: list[Diagnostic] = field(default_factory=list)
    next_step: NextStep | None = None


@dataclass(kw_only=True)
class ErrorReport(Document):
    kind = "error"

    error: str


def plain(value: Any) -> Any:
    """Only what strict JSON has. A number that is not finite becomes None."""
    if value is None or type(value) in (str, int, bool):
        return value
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, Document):
        heading = {"schema": SCHEMA, "edgeopt": __version__, "kind": value.kind}
        return heading | _fields_of(value) | {"notes": [*map(str, value.diagnostics)]}
    if is_dataclass(value):
        return _fields_of(value)
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    return plain(value.tolist()) if hasattr(value, "tolist") else str(value)


def to_json(report: Document) -> str:
    # Unindented, since only that encoder is written in C.
    return json.dumps(plain(report), allow_nan=False) + "\n"


def _fields_of(record: Any) -> Json:
    found: Json = {}
    for each in fields(record):
        value = getattr(record, each.name)
        if each.name == "notes":  # in schema 1 they are sentences
            value = [*map(str, value)]
        found |= plain(value) if each.metadata == INLINE else {each.name: plain(value)}
    return found
