"""The file of class names, for the programs that read one."""

from __future__ import annotations

import re
from collections.abc import Sequence

from edgeopt.text import as_lines, on_one_line

# Readers take "10 euro" for class 10, and pass over a comment or an empty line.
_MISREAD = re.compile(r"\d+[\s:,;]|#|$")


def labels_file(names: Sequence[str], numbered: bool = False) -> bytes:
    """A name a line, behind its number if that is asked for or a name would be misread."""
    lines = [on_one_line(name) for name in names]
    if numbered or any(map(_MISREAD.match, lines)):
        lines = [f"{number} {name or number}" for number, name in enumerate(lines)]
    return as_lines(lines)
