"""The options of a rewrite. The command line and the Python API share them, defaults and checks."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

from edgeopt.budget import Budget
from edgeopt.errors import EdgeoptError
from edgeopt.targets.catalog import DEFAULT_TARGET, LINKS, get_target

if TYPE_CHECKING:
    from edgeopt.data.preprocess import Preprocess
    from edgeopt.passes.base import Pass

METHODS = ("auto", "minmax", "tuned", "finetune", "qat")
SYNTHETIC = "synthetic"

# For every image input, or for each by its name.
PreprocessOption: TypeAlias = (
    "str | Preprocess | Sequence[str] | Mapping[str, str | Preprocess] | None"
)


@dataclass(frozen=True)
class Options:
    target: str = DEFAULT_TARGET
    data: Any = None  # a path, arrays, an iterable, a tf.data.Dataset, or "synthetic"
    eval_data: Any = None
    labels: Any = None  # the class names in output order, or a file of them
    ignore_label: int | None = None
    preprocess: PreprocessOption = None
    task: str | None = None
    decode: str | Callable[..., Any] | None = None  # a detector's, or FILE.py:FUNCTION
    for_: str | None = None  # the program that is to read the file
    passes: str | Sequence[str | Pass] = ()
    skip_passes: str | Sequence[str] = ()
    optimize: str | None = None
    link: str | None = None  # by whose latency to cut and optimize; None for the target's default
    quantize: str = "auto"
    max_drop: float = Budget.max_drop
    min_snr: float = Budget.min_snr
    samples: int | None = None  # 200, or fewer large images
    balance: float | None = None
    time_budget: float = 240.0  # seconds, for each of recovery and quantization that trains
    split_outputs: bool = False
    architecture_only: bool = False
    saliency: int = 0  # how many samples the page shows saliency maps of
    pictures: int = 0  # and how many with both detectors' boxes
    metric: Callable[..., float] | None = None
    loss: Callable[..., Any] | None = None
    seed: int = 0

    @property
    def is_synthetic(self) -> bool:
        return isinstance(self.data, str) and self.data == SYNTHETIC

    @property
    def skipped(self) -> list[str]:
        texts = [self.skip_passes] if isinstance(self.skip_passes, str) else self.skip_passes
        return [name for text in texts for name in text.replace(",", " ").split()]

    @property
    def budget(self) -> Budget:
        return Budget(self.max_drop, self.min_snr)

    @property
    def trains_in_int8(self) -> bool:
        return self.quantize in ("qat", "finetune")  # two names of one method

    @property
    def untrained_method(self) -> str:
        return "minmax" if self.quantize == "minmax" else "tuned"

    def __post_init__(self) -> None:
        Budget(self.max_drop, self.min_snr)  # it checks its own limits
        links = list(dict.fromkeys((*LINKS, *get_target(self.target).links)))
        shows = "saliency" if self.saliency else "pictures" if self.pictures else None
        is_other_task = self.task not in (None, "detection")
        for holds, message in (
            (self.quantize in METHODS, f"--quantize takes one of {', '.join(METHODS)}"),
            (self.optimize in (None, "latency"), "--optimize takes latency"),
            (self.link in (None, *links), f"--link takes one of {', '.join(links)}"),
            (self.balance is None or 0 <= self.balance <= 1, "--balance runs from 0 to 1"),
            (0 < self.time_budget < math.inf, "--time-budget takes seconds, more than 0"),
            (not self.decode or self.task in (None, "detection"), "--decode is for detectors"),
            (self.for_ in (None, "frigate"), "--for takes frigate"),
            (
                not (self.for_ and (self.decode or self.split_outputs or is_other_task)),
                "--for settles the outputs, so leave out --decode, --split-outputs and --task",
            ),
            (self.seed >= 0, "--seed takes a whole number, 0 or more"),
            (
                not shows or (self.data is not None and not self.architecture_only),
                f"--{shows} needs --data, and a model with its weights recovered",
            ),
        ):
            if not holds:
                raise EdgeoptError(f"{message}.")
