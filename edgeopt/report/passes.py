"""The catalog of passes as a report."""

from __future__ import annotations

from collections.abc import Sequence

from edgeopt.passes.catalog import PASSES, choose_passes
from edgeopt.report.document import Json, document
from edgeopt.targets.catalog import TARGETS


def describe_passes(names: Sequence[str] = ()) -> Json:
    chosen = choose_passes(names) or sorted(PASSES.values(), key=lambda p: (not p.lossy, p.name))
    entries = [
        {
            "name": each.name,
            "lossy": each.lossy,
            "usage": each.usage,
            "options": each.defaults,
            "targets": [name for name, target in TARGETS.items() if each.name in target.lowering],
            "doc": each.doc,
        }
        for each in chosen
    ]
    return document("passes", passes=entries)
