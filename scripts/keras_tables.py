"""The tables of docs/models.md, from the reader's rules: python scripts/keras_tables.py"""

from __future__ import annotations

import inspect
from collections import defaultdict
from collections.abc import Iterable

from edgeopt.formats.keras.activations import ACTIVATIONS
from edgeopt.formats.keras.reader import RULES

_FUNCTION_KINDS = {
    "ops.": "`keras.ops`, by the class that Keras 3 saves",
    "tf.": "`tf` functions (`TFOpLambda`, `SlicingOpLambda`)",
    "raw.": "TensorFlow ops (`TensorFlowOpLayer`)",
}


def tables() -> str:
    by_options = defaultdict(list)
    for kind in sorted(RULES):
        if not kind.startswith(tuple(_FUNCTION_KINDS)):
            by_options[_options(kind)].append(kind)
    lines = ["| Layers | Options that are read |", "|---|---|"]
    lines += [f"| {_listed(kinds)} | {options} |" for options, kinds in by_options.items()]
    lines += ["", "| Functions | Names |", "|---|---|", f"| Activations | {_listed(ACTIVATIONS)} |"]
    for prefix, title in _FUNCTION_KINDS.items():
        names = sorted(kind.removeprefix(prefix) for kind in RULES if kind.startswith(prefix))
        lines.append(f"| {title} | {_listed(names)} |")
    return "\n".join(lines)


def _options(kind: str) -> str:
    if RULES[kind].options is None:
        return "any: they matter only in training"
    _call, _input, *options = inspect.signature(RULES[kind].build).parameters
    return ", ".join(options) or "none"


def _listed(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


if __name__ == "__main__":
    print(tables())
