"""The manual's page on passes: python scripts/passes_page.py > docs/passes.md"""

import textwrap

from edgeopt.passes.catalog import PASSES

_PAGE = """\
# Passes

`edgeopt passes` says what every pass does, and `edgeopt passes NAME` draws one and explains its
options. These follow a colon: `--passes remove-se,prune-weights:sparsity=0.8`.

## Lossy passes

These [run only when asked for](lossy.md).

| Pass | What it does |
|---|---|
{lossy}

## Close passes

These replace a function that the device lacks, need no training, and run by default. With
`--data` each tries its forms in int8, on what the layer receives, and takes the best. An op stays
as it was if int8 would ruin it, or if it follows one that stays on the CPU anyway. The budget
judges the result against the original. If it fails, and passes with those ops on the CPU, they stay
there.

Without data nothing measures the effect, and the run warns of that. An int8 file is repaired only
where no input comes out more than 8 steps off. `--skip-passes` leaves any of them out.

| Pass | What it does | Error of each result |
|---|---|---|
{close}

## Exact passes

These keep the float function, and a target runs those that it needs. `--skip-passes` leaves any
out, except those that every model needs.

{exact}
"""


def page() -> str:
    passes = [each for _, each in sorted(PASSES.items())]
    rows = {each.name: f"| `{each.usage}` | {each.doc.splitlines()[0]} |" for each in passes}
    lossy = "\n".join(rows[each.name] for each in passes if each.lossy)
    close = "\n".join(f"{rows[each.name]} {each.error} |" for each in passes if each.error)
    names = ", ".join(f"`{each.usage}`" for each in passes if each.kind == "exact") + "."
    exact = textwrap.fill(names, width=120, break_on_hyphens=False)
    return _PAGE.format(lossy=lossy, close=close, exact=exact)


if __name__ == "__main__":
    print(page(), end="")
