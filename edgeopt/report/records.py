"""What a rewrite hands over. `dataclasses.asdict` of a Report is report.json."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from edgeopt.analysis.findings import SCHEMA, Prediction
from edgeopt.diagnostic import Diagnostic
from edgeopt.ir.graph import Graph
from edgeopt.ir.node import Shape, Value

if TYPE_CHECKING:
    from edgeopt.data.balance import ClassMix
    from edgeopt.data.split import Splits
    from edgeopt.evaluation.fidelity import Fidelity
    from edgeopt.passes.quantize.ladder import Climb
    from edgeopt.passes.quantize.sensitivity import LayerSensitivity

Verdict = Literal["passed", "inconclusive", "unverified", "missed", "unchecked"]
WITHHELD = ("unverified", "missed")  # such a file does not get the plain name


@dataclass(frozen=True)
class TensorSpec:
    """An input or output of the written file: it stands for scale * (q - zero_point)."""

    name: str
    shape: Shape
    dtype: str
    scale: float | None
    zero_point: int | None

    @staticmethod
    def of(value: Value) -> TensorSpec:
        quant = value.quant
        steps = (quant.scale[0], quant.zero_point[0]) if quant else (None, None)
        return TensorSpec(value.name, value.shape, value.dtype.name, *steps)


@dataclass(frozen=True)
class AppliedPass:
    name: str
    lossy: bool
    layers: tuple[str, ...]


@dataclass(frozen=True)
class Preprocessing:
    option: str | None  # as --preprocess would say it; None if the input is not an image
    reason: str
    folded: bool  # into the graph, whose input is then the plain pixel
    host_steps: list[str]  # what the program on the device must still do


@dataclass(frozen=True)
class Calibration:
    samples: int
    synthetic: bool
    mix: ClassMix | None
    by_turns: bool  # the samples were few, so they calibrated and checked by turns


@dataclass(kw_only=True)
class Report:
    """The pipeline fills it in, stage by stage."""

    schema: int = SCHEMA
    model: str
    target: str
    form: Literal["int8", "float", "architecture"] = "float"
    verdict: Verdict = "unchecked"
    reason: str = ""
    before: Prediction
    after: Prediction
    passes: list[AppliedPass] = field(default_factory=list)
    declined: list[Any] = field(default_factory=list)
    recovery: Any = None
    optimization: Any = None
    preprocessing: Preprocessing | None = None
    calibration: Calibration | None = None
    quantization: Climb | None = None
    accuracy: Fidelity | None = None
    held_out: bool = False  # otherwise the accuracy is from samples that training may have seen
    sensitivity: list[LayerSensitivity] = field(default_factory=list)
    inputs: list[TensorSpec] = field(default_factory=list)
    outputs: list[TensorSpec] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    diagnostics: list[Diagnostic] = field(default_factory=list)

    def list_pass(self, name: str, layers: Iterable[str], lossy: bool) -> None:
        """A pass that runs again keeps its one entry, which gains the layers."""
        applied = {each.name: each for each in self.passes}
        earlier = applied[name].layers if name in applied else ()
        applied[name] = AppliedPass(name, lossy, tuple(dict.fromkeys((*earlier, *layers))))
        self.passes = list(applied.values())


@dataclass(frozen=True)
class Outcome:
    report: Report
    tflite: bytes
    # Both canonical and with the original's input, which is how the samples come too.
    original: Graph
    rewritten: Graph  # after the passes that were asked for
    parts: Splits | None = None
    parts_in_file: Splits | None = None  # the same samples, as the written file takes them
