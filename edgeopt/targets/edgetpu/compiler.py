"""Run edgetpu_compiler under a time limit, and believe only what it leaves behind."""

import argparse
import os
import re
import shlex
import signal
import subprocess
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile

from edgeopt.errors import EdgeoptError
from edgeopt.progress import say
from edgeopt.targets.compiler import (
    Compilation,
    CompiledModel,
    Compiler,
    Failure,
    Invocation,
    as_argument,
)
from edgeopt.targets.edgetpu import diagnosis, executable
from edgeopt.targets.edgetpu.package import PACKAGE, PROGRAM
from edgeopt.targets.edgetpu.transcript import Transcript, parse_statuses, parse_transcript

_MODEL_ENDING = "_edgetpu.tflite"
FIRST_VERSION_WITH_SEARCH = 16


def compile_command(models: Sequence[Path], out_dir: Path, asked: Invocation) -> str:
    paths = map(as_argument, (out_dir, *models))
    return shlex.join([str(asked.program or PROGRAM), *asked.flags, "-o", *paths])


def compile_models(models: Sequence[Path], out_dir: Path, asked: Invocation) -> Compilation:
    """Compile the models together, so that they share the cache, first served first."""
    options = _parse_flags(asked.flags)
    _check_paths(models, out_dir)
    deadline = time.monotonic() + asked.time_limit
    expected = len(models) * options.num_segments

    first = _attempt(models, out_dir, asked, expected, deadline)
    curable = first.failure is not None and first.failure.search_may_cure
    if not (asked.search and curable and _can_search(first.version)) or options.search_delegate:
        return first
    say("The compiler failed; trying again with its delegate search")
    searching = replace(asked, flags=[*asked.flags, "-d"])
    deadline -= (1 - asked.search_share) * (deadline - time.monotonic())
    second = _attempt(models, out_dir, searching, expected, deadline)
    return replace(second, retried_after=first.failure, output=first.output + second.output)


def _attempt(
    models: Sequence[Path], out_dir: Path, asked: Invocation, expected: int, deadline: float
) -> Compilation:
    # In a fresh folder, no file of an earlier run can pass for this run's.
    with TemporaryDirectory(dir=out_dir.absolute(), prefix=".compiling-") as name:
        scratch = Path(name)
        paths = (str(model.absolute()) for model in models)
        arguments = [str(asked.program), *asked.flags, "-o", name, *paths]
        status, output = _run(arguments, scratch, deadline)
        transcript = parse_transcript(output)
        failure = _judge(transcript, status, scratch, expected)
        compiled = tuple(_with_log(model, scratch, out_dir) for model in transcript.models)
        if failure is None:
            for file in [*scratch.glob("*_edgetpu.tflite"), *scratch.glob("*_edgetpu.log")]:
                file.replace(out_dir / file.name)
    return Compilation(
        ok=failure is None,
        command=compile_command(models, out_dir, asked),
        version=transcript.version,
        models=compiled,
        failure=failure,
        retried_after=None,
        dropped_ops=transcript.dropped_ops,
        cut_tensors=transcript.cut_tensors,
        output=output.replace(name, str(out_dir)),
    )


def _run(arguments: list[str], folder: Path, deadline: float) -> tuple[int | None, str]:
    """The exit status, or None at the deadline, and everything that was printed."""
    with TemporaryFile("w+", errors="replace") as output:
        try:
            process = subprocess.Popen(
                arguments,
                cwd=folder,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        except OSError as error:
            raise EdgeoptError(
                f"Cannot start {arguments[0]}: {error.strerror}. {PACKAGE.remedy}"
            ) from error
        try:
            status = process.wait(max(deadline - time.monotonic(), 0))
        except subprocess.TimeoutExpired:
            status = None
        finally:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)  # the real work is in a child of it
                process.wait()
        output.seek(0)
        return status, output.read()


def _judge(
    transcript: Transcript, status: int | None, folder: Path, expected: int
) -> Failure | None:
    if status is None:
        return diagnosis.OUT_OF_TIME
    if status != 0 or transcript.failure is not None:
        failure = diagnosis.diagnose(transcript.failure or "")
        return diagnosis.CRASHED if status < 0 and failure == diagnosis.UNEXPLAINED else failure
    if any(model.tpu_ops == 0 for model in transcript.models):
        return diagnosis.NOTHING_MAPPED
    files = [folder / Path(model.output).name for model in transcript.models]
    if sum(file.is_file() and file.stat().st_size > 0 for file in files) < expected:
        return diagnosis.NO_OUTPUT
    return None


def _with_log(model: CompiledModel, scratch: Path, out_dir: Path) -> CompiledModel:
    name = Path(model.output).name
    log = scratch / f"{Path(name).stem}.log"
    statuses = parse_statuses(log.read_text(errors="replace")) if log.is_file() else model.statuses
    return replace(model, output=str(out_dir / name), statuses=statuses)


def _can_search(version: str | None) -> bool:
    major = (version or "").partition(".")[0]
    return major.isdigit() and int(major) >= FIRST_VERSION_WITH_SEARCH


def _parse_flags(flags: Sequence[str]) -> argparse.Namespace:
    """The compiler's flags that change what to expect of it. All are passed on as they are."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("-o", "--out_dir")
    parser.add_argument("-n", "--num_segments", type=int, default=1)
    parser.add_argument("-d", "--search_delegate", action="store_true")
    # Declared so that combined flags, such as -sad or -dk10, are taken apart rightly.
    for switch in "sa":
        parser.add_argument(f"-{switch}", action="store_true")
    for option in "mikt":
        parser.add_argument(f"-{option}")
    try:
        options, _ = parser.parse_known_args(flags)
    except argparse.ArgumentError as error:
        raise EdgeoptError(f"Bad compiler flag: {error}.") from error
    if options.out_dir is not None:
        raise EdgeoptError("Give the output folder to edgeopt, not as a flag of the compiler.")
    return options


def _cut_flags(tensors: Sequence[str]) -> list[str]:
    names = [name for name in tensors if "," not in name]  # the flag cannot spell these
    return [f"--intermediate_tensors={','.join(names)}"] if names else []


def _has_cut(flags: Sequence[str]) -> bool:
    return any(re.match(r"--intermediate_tensors|-[sad]*i", flag) for flag in flags)


def _check_paths(models: Sequence[Path], out_dir: Path) -> None:
    if not models:
        raise EdgeoptError("Name at least one .tflite file to compile.")
    inputs = {model.resolve() for model in models}
    for model in models:
        if not model.is_file():
            raise EdgeoptError(f"There is no file {model} to compile.")
        if (output := out_dir / f"{model.stem}{_MODEL_ENDING}").resolve() in inputs:
            raise EdgeoptError(f"Compiling would replace the input {output}. Use another folder.")
    if len({model.stem for model in models}) < len(models):
        raise EdgeoptError("Two models have the same name, and so would their outputs. Rename one.")
    try:
        out_dir.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise EdgeoptError(f"Cannot make the folder {out_dir}: {error.strerror}.") from error
    if not os.access(out_dir, os.W_OK):
        raise EdgeoptError(f"Cannot write to the folder {out_dir}.")


COMPILER = Compiler(
    PROGRAM,
    command=compile_command,
    run=compile_models,
    cut_flags=_cut_flags,
    has_cut=_has_cut,
    file_ending=r"(_segment_\d+_of_\d+)?_edgetpu\.(tflite|log)",
    model_ending=_MODEL_ENDING,
    custom_code=executable.CUSTOM_CODE,
    read_parameters=executable.read_parameters,
    next_step="copy the _edgetpu.tflite file to the Coral device, and measure it there.",
    package=PACKAGE,
)
