"""Writes several files so that a crash, Ctrl-C or a full disk leaves each one old or new, whole."""

from __future__ import annotations

import os
import re
import shutil
import signal
import threading
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile

from filelock import FileLock

from edgeopt.errors import EdgeoptError

StrPath = str | os.PathLike[str]
Moves = dict[str, str | None]  # within a folder: each file's new name, or None to remove it

_UNSAFE = re.compile(r'[\x00-\x1f\x7f/\\<>:"|?*]' if os.name == "nt" else r"[\x00-\x1f\x7f/\\]")
_LOCK = ".edgeopt.lock"
_SCRATCH = re.compile(r"\.(edgeopt|compiling)-\w{8}")
_LONGEST_STEM = 200  # bytes, which leaves room for every ending within the usual 255


def safe_stem(name: str) -> str:
    """The start of a file name that stays in its folder, whatever the model is called."""
    stem = _UNSAFE.sub("_", name).encode(errors="replace")[:_LONGEST_STEM]
    return stem.decode(errors="ignore").lstrip(". ") or "model"


def prepare_folder(folder: Path) -> None:
    """Make it and try it, so that a long run does not end at a folder that takes no files."""
    with _writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=folder).close()


@contextmanager
def alone_in(folder: Path) -> Iterator[None]:
    """Other runs wait to write here meanwhile, so any scratch folder is a killed run's."""
    with _writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder.resolve() / _LOCK, is_singleton=True)
        lock.acquire()
    try:
        for path in folder.glob(".*"):
            if _SCRATCH.fullmatch(path.name):
                shutil.rmtree(path, ignore_errors=True)
        yield
    finally:
        if lock.lock_counter == 1:
            with suppress(OSError):  # a run that waits on the removed file locks a new one
                Path(lock.lock_file).unlink()
        lock.release()


def write_file(path: Path, content: bytes, inputs: Collection[Path] = ()) -> None:
    write_files(path.parent, {path.name: content}, inputs)


def write_files(
    folder: Path,
    files: Mapping[str, bytes],
    inputs: Collection[Path] = (),
    moves: Moves | None = None,
) -> None:
    """Nothing in the folder changes until every new file is on the disk.

    Then come the moves, and last the files, in order.
    """
    with alone_in(folder), _writing(folder):
        for path in (folder / name for name in files):
            if is_among(path, inputs):
                raise EdgeoptError(f"Writing {path} would replace an input. Choose another place.")
            if path.exists() and not path.is_file():
                raise EdgeoptError(f"Cannot write {path}: something that is not a file is there.")
        with TemporaryDirectory(dir=folder, prefix=".edgeopt-") as scratch:
            # What a kill leaves behind must not be named like a model.
            staged = {name: Path(scratch, f"{n}.part") for n, name in enumerate(files)}
            for name, path in staged.items():
                _write_through(path, files[name])
            with _uninterrupted():
                for old, new in (moves or {}).items():
                    if new:
                        (folder / old).rename(folder / new)
                    else:
                        (folder / old).unlink()
                for name, path in staged.items():
                    path.replace(folder / name)


def is_among(path: Path, others: Iterable[Path]) -> bool:
    return path.exists() and any(other.exists() and path.samefile(other) for other in others)


def _write_through(path: Path, content: bytes) -> None:
    with path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


@contextmanager
def _writing(folder: Path) -> Iterator[None]:
    try:
        yield
    except FileExistsError as error:
        raise EdgeoptError(f"Cannot write to {folder}: it is a file, not a folder.") from error
    except OSError as error:
        raise EdgeoptError(f"Cannot write to {folder}: {error.strerror or error}.") from error


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """Holds back Ctrl-C and a polite kill for the moment that the renames take."""
    in_main = threading.current_thread() is threading.main_thread()
    held = [
        each
        for each in (signal.SIGINT, signal.SIGTERM)
        if in_main and signal.getsignal(each) is not None
    ]
    caught: list[int] = []
    before = [signal.signal(each, lambda number, _: caught.append(number)) for each in held]
    try:
        yield
    finally:
        for each, handler in zip(held, before):
            signal.signal(each, handler)
        for number in caught:
            signal.raise_signal(number)
