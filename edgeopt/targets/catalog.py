"""The targets by name. Listing them imports none, so that `edgeopt --help` stays instant."""

from __future__ import annotations

from collections import UserDict
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from edgeopt.errors import EdgeoptError
from edgeopt.targets.edgetpu import links

if TYPE_CHECKING:
    from edgeopt.ir.graph import Graph
    from edgeopt.targets.target import Target


class _Registry(UserDict[str, Any]):
    """An entry is a target, or says where to import one from."""

    def __getitem__(self, name: str) -> Target:
        entry = self.data[name]
        target: Target = resolve_name(entry) if isinstance(entry, str) else entry
        return target


TARGETS = _Registry(
    edgetpu="edgeopt.targets.edgetpu.target:EDGETPU",
    cpu="edgeopt.targets.cpu:CPU",
    dpu="edgeopt.targets.dpu:DPU",
)
DEFAULT_TARGET = "edgetpu"
LINKS, DEFAULT_LINK = tuple(links.LINKS), links.DEFAULT_LINK  # those that `--link` offers


def get_target(name: str) -> Target:
    if name not in TARGETS:
        raise EdgeoptError(f"There is no target named {name!r}. Choose from: {', '.join(TARGETS)}.")
    return TARGETS[name]


def compiled_for(graph: Graph) -> Target | None:
    """The target whose compiler wrote this model, if one did."""
    return next((each for each in TARGETS.values() if each.programs_in(graph)), None)
