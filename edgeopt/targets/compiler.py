"""What is recorded about a device's compiler, and what a run of one gives."""

from __future__ import annotations

import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from edgeopt.targets.package import Package, data_folder

if TYPE_CHECKING:
    from edgeopt.ir.node import Node

TIME_LIMIT = 600.0


@dataclass(frozen=True)
class Invocation:
    """How the user wants a compiler run."""

    program: Path | None = None  # None where there is none to run
    flags: Sequence[str] = ()
    time_limit: float = TIME_LIMIT  # in seconds, for all tries together
    search: bool = True  # after a failure, try to end the device's part earlier
    search_share: float = 1.0  # of the time that is left then


@dataclass(frozen=True)
class Failure:
    kind: str
    cause: str
    next_step: str
    search_may_cure: bool = False  # whether ending the device's part earlier can help
    rewrite_may_cure: bool = False  # then `next_step` is of no use to a file that `rewrite` made
    op: str | None = None  # the kind of op that the compiler named
    op_index: int | None = None  # and which of the file's ops it is


@dataclass(frozen=True)
class OpStatus:
    """A row of the compiler's table. It counts ops by kind and names no layer."""

    op: str
    count: int
    status: str

    @property
    def is_mapped(self) -> bool:
        return self.status.startswith("Mapped")

    @property
    def is_refused(self) -> bool:
        """For a fault of its own: not for lying behind the cut, nor for being in float."""
        is_bystander = self.status.startswith("More than one") or self.status.endswith("data type")
        return not (self.is_mapped or is_bystander)


@dataclass(frozen=True)
class CompiledModel:
    """The compiler's figures for one model or segment. It prints sizes to two decimals."""

    input: str
    output: str
    on_chip_bytes: int
    remaining_bytes: int
    streamed_bytes: int
    subgraphs: int
    tpu_ops: int
    cpu_ops: int
    statuses: tuple[OpStatus, ...]


@dataclass(frozen=True)
class Compilation:
    ok: bool
    command: str
    version: str | None
    models: tuple[CompiledModel, ...]  # one for each model or segment; with files only when `ok`
    failure: Failure | None
    retried_after: Failure | None  # the first attempt's, when the search was tried for it
    dropped_ops: int
    cut_tensors: tuple[str, ...]
    output: str


@dataclass(frozen=True)
class Parameters:
    """What one program in a compiled model holds."""

    cached_bytes: int
    streamed_bytes: int


@dataclass(frozen=True)
class Compiler:
    name: str  # of the program on PATH
    command: Callable[[Sequence[Path], Path, Invocation], str]  # the line to paste into a shell
    run: Callable[[Sequence[Path], Path, Invocation], Compilation]  # for models and a folder
    cut_flags: Callable[[Sequence[str]], list[str]]  # that end the device's part at these tensors
    has_cut: Callable[[Sequence[str]], bool]  # whether the user's flags say where it ends
    file_ending: str  # a pattern for what follows a model's stem in the files that it writes
    model_ending: str  # what follows it in the compiled model's name
    custom_code: str  # of the op that holds a compiled program
    read_parameters: Callable[[Node], Parameters]  # of such an op
    next_step: str  # for a person, once a model is compiled
    package: Package

    @property
    def installed(self) -> Path:
        """Where `install-compiler` puts the program."""
        return data_folder() / self.name

    def find(self) -> Path | None:
        """The one on PATH, else the installed one."""
        found = shutil.which(self.name) or shutil.which(self.installed)
        return Path(found).absolute() if found else None


def as_argument(path: Path) -> str:
    """Never to be taken for a flag."""
    return f"./{path}" if str(path).startswith("-") else str(path)
