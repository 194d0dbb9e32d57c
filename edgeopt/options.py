"""The options of a rewrite. The command line and the Python API share them, defaults and checks."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, get_args

from edgeopt.errors import EdgeoptError

if TYPE_CHECKING:
    from edgeopt.data.preprocess import Preprocess
    from edgeopt.passes.base import Pass

METHODS = ("auto", "minmax", "tuned", "finetune", "qat")
LINKS = ("usb2", "usb3", "pcie")
SYNTHETIC = "synthetic"

TaskName = Literal["classes", "multilabel", "masks", "other"]
TASKS = get_args(TaskName)
# For every image input, or for each by its name.
PreprocessOption: TypeAlias = (
    "str | Preprocess | Sequence[str] | Mapping[str, str | Preprocess] | None"
)


@dataclass(frozen=True)
class Options:
    target: str = "edgetpu"
    data: Any = None  # a path, arrays, an iterable, a tf.data.Dataset, or "synthetic"
    eval_data: Any = None
    labels: Any = None  # the class names in output order, or a file of them
    ignore_label: int | None = None
    preprocess: PreprocessOption = None
    task: TaskName | None = None
    passes: str | Sequence[str | Pass] = ()
    optimize: str | None = None
    link: str = "usb3"  # by whose predicted latency the optimizer ranks
    quantize: str = "auto"
    max_drop: float = 1.0
    min_snr: float = 20.0  # in dB, for outputs that are judged by their noise
    samples: int = 200
    balance: float | None = None
    time_budget: float = 240.0  # seconds, for each of recovery and the rungs that train
    split_outputs: bool = False
    architecture_only: bool = False
    metric: Callable[..., float] | None = None
    loss: Callable[..., Any] | None = None
    seed: int = 0

    @property
    def is_synthetic(self) -> bool:
        return isinstance(self.data, str) and self.data == SYNTHETIC

    def __post_init__(self) -> None:
        for holds, message in (
            (self.quantize in METHODS, f"--quantize takes one of {', '.join(METHODS)}"),
            (self.optimize in (None, "latency"), "--optimize takes latency"),
            (self.link in LINKS, f"--link takes one of {', '.join(LINKS)}"),
            (self.task in (None, *TASKS), f"--task takes one of {', '.join(TASKS)}"),
            (0 <= self.max_drop < math.inf, "--max-drop takes points, 0 or more"),
            (math.isfinite(self.min_snr), "--min-snr takes decibels"),
            (self.balance is None or 0 <= self.balance <= 1, "--balance runs from 0 to 1"),
            (0 < self.time_budget < math.inf, "--time-budget takes seconds, more than 0"),
            (self.seed >= 0, "--seed takes a whole number, 0 or more"),
        ):
            if not holds:
                raise EdgeoptError(f"{message}.")
