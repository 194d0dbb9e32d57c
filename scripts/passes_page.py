"""The manual's page on passes: python scripts/passes_page.py > docs/passes.md"""

from edgeopt.passes.catalog import PASSES

_INTRODUCTION = """\
# Passes

`edgeopt passes NAME` draws a pass and explains its options, which follow a colon:
`--passes remove-se,prune-weights:sparsity=0.8`. `scripts/passes_page.py` makes this page.
"""
_KINDS = {
    True: "## Lossy passes\n\nThese [run only when asked for](lossy.md).\n",
    False: "## Exact passes\n\nThese keep the float function. A target runs those that it needs.\n",
}


def page() -> str:
    lines = [_INTRODUCTION]
    for lossy, heading in _KINDS.items():
        lines += [heading, "| Pass | What it does |", "|---|---|"]
        for each in (each for _, each in sorted(PASSES.items()) if each.lossy == lossy):
            lines.append(f"| `{each.usage}` | {each.doc.splitlines()[0]} |")
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    print(page(), end="")
