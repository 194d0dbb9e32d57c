"""The report of each command, as types. docs/report.md describes them as JSON."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from edgeopt.analysis.findings import Finding, Prediction
from edgeopt.diagnostic import Diagnostic
from edgeopt.ir.node import Shape, Value
from edgeopt.report.document import INLINE, Document
from edgeopt.targets.compiler import Compilation

if TYPE_CHECKING:
    from edgeopt.data.balance import ClassMix
    from edgeopt.evaluation.fidelity import Fidelity
    from edgeopt.evaluation.scores import Scores
    from edgeopt.passes.base import Declined
    from edgeopt.passes.optimize.records import LatencyRecord
    from edgeopt.passes.quantize.methods import QuantRecord
    from edgeopt.passes.quantize.sensitivity import LayerSensitivity
    from edgeopt.passes.recovery.records import LossyRecord

Verdict = Literal["passed", "inconclusive", "unverified", "missed", "unchecked"]
# The verdicts that keep a model from its plain name, and the word that its name then carries.
WITHHELD: dict[Verdict, str] = {"unverified": "unverified", "missed": "rejected"}
# The roles of the files that --for frigate adds, and where in its container they go.
FRIGATE_LABELS, FRIGATE_CONFIGURATION = "frigate labels", "frigate configuration"
FRIGATE_FOLDER = "/config/model_cache"
# The roles of the files for a board, and what follows the stem in their names.
BOARD_SCRIPT, BOARD_CHECK, BOARD_LABELS, BOARD_DECODER = "script", "check", "labels", "decoder"
BOARD_ENDINGS = {
    BOARD_SCRIPT: "_run.py",
    BOARD_CHECK: "_check.npz",
    BOARD_LABELS: "_labels.txt",
    BOARD_DECODER: "_decoder.py",
}


def mark_of(form: str, verdict: Verdict, is_refused: bool) -> str | None:
    """What a model that must not be shipped carries in its name."""
    return "rejected" if form == "int8" and is_refused else WITHHELD.get(verdict)


@dataclass(frozen=True)
class ModelFile:
    path: str | None = None  # as it was given; None for a model that came from memory
    bytes: int | None = None
    sha256: str | None = None


@dataclass(frozen=True)
class DataPaths:
    """As they were given; None for data that was not, or came from memory."""

    path: str | None = None
    eval_path: str | None = None


@dataclass(frozen=True)
class SavedFile:
    role: str
    name: str
    bytes: int
    sha256: str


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
    error: str | None = None  # that a close pass states; no other has one


@dataclass(frozen=True)
class ChosenPreprocessing:
    option: str | None  # as --preprocess would say it; None if the input is not an image
    reason: str
    head: str | None = field(default=None, kw_only=True)  # how a detector's outputs were read


@dataclass(frozen=True)
class Preprocessing(ChosenPreprocessing):
    folded: bool  # into the graph, whose input is then the plain pixel
    host_steps: list[str]  # what the program on the device must still do


@dataclass(frozen=True)
class Calibration:
    samples: int
    synthetic: bool
    mix: ClassMix | None
    by_turns: bool  # the samples were few, so they calibrated and checked by turns


@dataclass(frozen=True)
class PredictedFigures:
    """Those that a compiler prints too, and the likely causes if it fails."""

    model: str
    tpu_ops: int
    cpu_ops: int
    maps: bool  # those on the CPU are meant for it
    subgraphs: int
    on_chip_bytes: int | None
    streamed_bytes: int | None
    cause: Finding | None
    risks: list[Finding]


@dataclass(frozen=True)
class Retry:
    """A move of the cut, after the compiler had disagreed with the prediction."""

    cause: str
    op: str  # the first that was to go into the tail
    layer: str
    reason: str  # for taking that one
    more_ops: int  # that were refused beside it
    verdict: Verdict | None = None  # None where the file was given up before it was compiled
    result: str = ""
    kept: bool = False

    @property
    def where(self) -> str:
        more = f" and {self.more_ops} more" if self.more_ops else ""
        return f"{self.op} in {self.layer!r}{more} ({self.reason})"


@dataclass(frozen=True)
class Compiled:
    command: str
    predicted: list[PredictedFigures]
    actual: Compilation | None  # None without a compiler
    retries: list[Retry] = field(default_factory=list)

    @property
    def left_only_the_tail(self) -> bool:
        """Whether the compiler left no more ops on the CPU than are meant for it."""
        return self._left <= sum(each.cpu_ops for each in self.predicted if each.maps)

    @property
    def left_more(self) -> bool:
        """Than was predicted."""
        return self._left > sum(each.cpu_ops for each in self.predicted)

    @property
    def _left(self) -> int:
        return sum(model.cpu_ops for model in self.actual.models) if self.actual else 0

    @property
    def files(self) -> list[Path]:
        models = self.actual.models if self.actual and self.actual.ok else ()
        paths = (
            Path(model.output).with_suffix(end) for model in models for end in (".tflite", ".log")
        )
        return [path for path in paths if path.is_file()]


@dataclass(kw_only=True)
class Report(Document):
    """Of a rewrite. The pipeline fills it in, stage by stage."""

    kind = "rewrite"

    model: str
    target: str
    form: Literal["int8", "float", "architecture"] = "float"
    verdict: Verdict = "unchecked"
    reason: str = ""
    before: Prediction
    after: Prediction
    passes: list[AppliedPass] = field(default_factory=list)
    declined: list[Declined] = field(default_factory=list)
    recovery: LossyRecord | None = None
    optimization: LatencyRecord | None = None
    preprocessing: Preprocessing | None = None
    calibration: Calibration | None = None
    quantization: QuantRecord | None = None
    accuracy: Fidelity | None = None
    held_out: bool = False  # otherwise the accuracy is from samples that training may have seen
    sensitivity: list[LayerSensitivity] = field(default_factory=list)
    inputs: list[TensorSpec] = field(default_factory=list)
    outputs: list[TensorSpec] = field(default_factory=list)
    source: ModelFile = field(default_factory=ModelFile)
    data: DataPaths = field(default_factory=DataPaths)
    command: str | None = None  # that repeats the run, if one can
    stem: str = ""
    seed: int = 0
    tflite_bytes: int = 0
    gzip_bytes: int | None = None
    files: list[SavedFile] = field(default_factory=list)
    set_aside: dict[str, str] = field(default_factory=dict)  # from the old name to the new
    compilation: Compiled | None = None

    @property
    def mark(self) -> str | None:
        return mark_of(self.form, self.verdict, self.after.rejected)

    @property
    def is_usable(self) -> bool:
        return self.form == "int8" and not self.mark

    @property
    def compiler_run(self) -> Compilation | None:
        return self.compilation.actual if self.compilation else None

    def telling(self, *more: Diagnostic) -> Report:
        """A copy with these diagnostics too, and none twice."""
        return replace(self, diagnostics=list(dict.fromkeys([*self.diagnostics, *more])))


@dataclass(kw_only=True)
class ModelReport(Document):
    kind = "model"

    model: str
    source: ModelFile
    inputs: list[TensorSpec]
    outputs: list[TensorSpec]
    files: list[SavedFile] = field(default_factory=list)


@dataclass(kw_only=True)
class AnalysisReport(Document):
    kind = "analysis"

    prediction: Prediction = field(metadata=INLINE)
    source: ModelFile
    maps_and_fits: bool
    ready_to_compile: bool
    once_rewritten: Prediction | None

    @property
    def models(self) -> list[AnalysisReport]:
        return [self]


@dataclass(kw_only=True)
class AnalysesReport(Document):
    kind = "analyses"

    together: bool
    maps_and_fits: bool
    ready_to_compile: bool
    models: list[AnalysisReport]


@dataclass(kw_only=True)
class EvaluationReport(Document):
    kind = "evaluation"

    model: str
    against: str | None
    samples: int
    preprocessing: ChosenPreprocessing
    scores: Scores | None
    accuracy: Fidelity | None


@dataclass(kw_only=True)
class CompilationReport(Document):
    kind = "compilation"

    target: str
    compiled: Compiled = field(metadata=INLINE)
