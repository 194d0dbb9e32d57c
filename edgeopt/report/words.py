"""Figures and names as people read them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from edgeopt.targets.target import KIB, MIB
from edgeopt.text import printable

NOTHING = "-"
DEVICES = {"edgetpu": "TPU", "dpu": "DPU", "cpu": "CPU"}
LINKS = {"usb2": "USB 2", "usb3": "USB 3", "pcie": "PCIe", "cpu": "this CPU"}
SEEN_IN_TRAINING = "from --data, so possibly seen in training"


def size(count: float | None) -> str:
    if count is None:
        return NOTHING
    if count >= MIB:
        return f"{count / MIB:.2f} MiB"
    return f"{count / KIB:.1f} KiB" if count >= KIB else f"{count:.0f} B"


def capacity(interval: Sequence[int]) -> str:
    ends = dict.fromkeys(f"{end / MIB:.1f}" for end in interval)
    return f"{'-'.join(ends)} MiB"


def amount(count: float) -> str:
    for unit, symbol in ((1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")):
        if count >= 0.9995 * unit:
            return f"{count / unit:.3g}{symbol}"
    return f"{count:.0f}"


def latency(figures: Mapping[str, float]) -> str:
    estimate, low, high = (_milliseconds(figures[key]) for key in ("estimate", "low", "high"))
    return f"{estimate} ms ({low} to {high})"


def _milliseconds(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:.1f}" if value >= 0.995 else f"{value:.2f}"


def number(value: float | None, digits: int = 1) -> str:
    return NOTHING if value is None else f"{round(value, digits) + 0.0:.{digits}f}"


def with_interval(value: float | None, interval: Sequence[float | None] | None) -> str:
    spread = f" ({number(interval[0])} to {number(interval[1])})" if interval else ""
    return number(value, 2) + spread


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 'es' if noun.endswith('s') else 's'}"


def some(names: Sequence[str], limit: int = 3) -> str:
    rest = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + rest


def form(prediction: Mapping[str, Any]) -> str:
    if prediction["compiled"]:
        return "compiled"
    quantization: str = prediction["quantization"]
    return "float, judged as if quantized" if is_imagined(prediction) else quantization


def is_imagined(prediction: Mapping[str, Any]) -> bool:
    """Whether it is about an int8 model that does not exist yet."""
    is_float = prediction["quantization"] == "float" and not prediction["compiled"]
    return is_float and prediction["target"] != "cpu"


def check_result(analysis: Mapping[str, Any], strict: bool) -> str:
    """The last lines of `analyze --check`."""
    models = analysis.get("models", [analysis])
    floats = some([each["model"] for each in models if is_imagined(each)])
    compiled = some([each["model"] for each in models if each["compiled"]])
    passed = analysis["ready_to_compile" if strict else "maps_and_fits"]
    lines = ["Check passed." if passed else "Check failed."]
    if floats and strict:
        lines.append(f"The compiler cannot take a float model: {floats}.")
    elif floats:
        lines.append(f"Judged as if quantized, not as it is: {floats}.")
    if compiled and strict:
        lines.append(f"The compiler cannot take a file that is already compiled: {compiled}.")
    return printable(" ".join(lines)) + "\n"


def capitalized(text: str) -> str:
    return text[:1].upper() + text[1:]
