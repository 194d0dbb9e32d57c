"""The docs' tables of ops and rules, written from the rules themselves.

`python scripts/target_tables.py docs/targets.md` brings the page up to date.
"""

import re
import sys
from collections import defaultdict
from pathlib import Path

from edgeopt.targets.catalog import get_target
from edgeopt.targets.rule import DeviceRule
from edgeopt.targets.target import Target

_SECTION = re.compile(r"(<!-- rules of (\w+) -->\n).*?(<!-- end of rules -->)", re.S)
_MOST_OPS_LISTED = 12  # a rule for more ops than this is a general one


def with_current_tables(page: str) -> str:
    return _SECTION.sub(lambda part: part[1] + tables(get_target(part[2])) + part[3], page)


def tables(target: Target) -> str:
    alike = defaultdict(list)
    for op in sorted(target.ops):
        own = (rule for rule in target.rules if rule.applies_to(op) and not _is_general(rule))
        alike[", ".join(f"`{rule.name}`" for rule in own) or "none"].append(op)
    lines = [
        "| Supported ops | Rules of their own |",
        "|---|---|",
        *(f"| {', '.join(ops)} | {rules} |" for rules, ops in alike.items()),
        "",
        "| Rule | What it says | If broken | Evidence |",
        "|---|---|---|---|",
        *(
            f"| `{rule.name}`{' (general)' if _is_general(rule) else ''} | {rule.sentence} "
            f"| {rule.effect} | {rule.evidence} |"
            for rule in target.rules
        ),
    ]
    return "\n".join(lines) + "\n"


def _is_general(rule: DeviceRule) -> bool:
    return rule.ops is None or len(rule.ops) > _MOST_OPS_LISTED


if __name__ == "__main__":
    file = Path(sys.argv[1])
    file.write_text(with_current_tables(file.read_text()))
