"""The manual's page on passes: python scripts/passes_page.py > docs/passes.md"""

from edgeopt.passes.catalog import PASSES

_INTRODUCTION = """\
# Passes

This page is made from the passes' docstrings: `python scripts/passes_page.py > docs/passes.md`.

`--passes` adds to what the target needs. Separate passes with commas, and give options after a
colon: `--passes remove-se,prune-weights:sparsity=0.8`. [python.md](python.md) shows how to write
your own.
"""
_KINDS = {
    True: """\
## Lossy passes

These change what the model computes. They run only when asked for, are followed by recovery on
`--data`, and answer to `--max-drop` against the original model.
""",
    False: """\
## Exact passes

These keep the model's function, in float. Each runs by itself wherever it is needed.
""",
}


def page() -> str:
    blocks = [_INTRODUCTION]
    for lossy, heading in _KINDS.items():
        blocks.append(heading)
        for each in (each for _, each in sorted(PASSES.items()) if each.lossy == lossy):
            blocks.append(f"### {each.name}\n")
            if each.defaults:
                blocks.append(f"`{each.usage}`\n")
            # The docstrings draw with characters that Markdown would take for its own.
            blocks.append(f"```text\n{each.doc}\n```\n")
    return "\n".join(blocks)


if __name__ == "__main__":
    print(page(), end="")
