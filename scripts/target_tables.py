"""The docs' tables of ops and rules, written from the rules themselves.

`python scripts/target_tables.py docs/targets.md` brings the page up to date.
"""

import re
import sys
from pathlib import Path

from edgeopt.targets.catalog import get_target
from edgeopt.targets.rule import DeviceRule
from edgeopt.targets.target import Target

_SECTION = re.compile(r"(<!-- rules of (\w+) -->\n).*?(<!-- end of rules -->)", re.S)
_MOST_OPS_LISTED = 12  # a rule for more ops than this is a general one


def with_current_tables(page: str) -> str:
    return _SECTION.sub(lambda part: part[1] + tables(get_target(part[2])) + part[3], page)


def tables(target: Target) -> str:
    """Rules of single ops are left to `edgeopt analyze`, which prints those that are broken."""
    lines = [
        f"Supported ops: {', '.join(sorted(target.ops))}.",
        "",
        "| Rule | What it says | If broken | Evidence |",
        "|---|---|---|---|",
        *(
            f"| `{rule.name}` (general) | {rule.sentence} | {rule.effect} | {rule.evidence} |"
            for rule in target.rules
            if _is_general(rule)
        ),
    ]
    return "\n".join(lines) + "\n"


def _is_general(rule: DeviceRule) -> bool:
    return rule.ops is None or len(rule.ops) > _MOST_OPS_LISTED


if __name__ == "__main__":
    file = Path(sys.argv[1])
    file.write_text(with_current_tables(file.read_text()))
