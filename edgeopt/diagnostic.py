"""Something that a person should know about a run, and what can be done about it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

# A note is detail, which the end of a rewrite leaves to the page. A warning tells of something
# assumed, unseen or left to do. An error keeps the file from being of use.
Severity = Literal["note", "warning", "error"]


@dataclass(frozen=True)
class Remedy:
    """Offered only where it can work on this model."""

    text: str  # an instruction, such as "give each part an output of its own"
    flags: tuple[str, ...] = ()  # which do that, when added to the same command


@dataclass(frozen=True)
class Diagnostic:
    code: str  # such as "unseen-class". Programs go by this, never by the message
    severity: Severity
    message: str
    remedy: Remedy | None = None

    def __str__(self) -> str:
        return self.message
