"""What becomes of the files that an output folder already holds when a rewrite is saved to it.

A file is edgeopt's own if a report in the folder lists it with its checksum. A model's own files
give way to those of its next run, unless that would trade a usable int8 model for none. Everything
else that is in the way, or could pass for this run's result, is renamed and kept.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
from collections.abc import Collection
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from edgeopt.bundle.files import Moves, is_among, safe_stem
from edgeopt.report.records import (
    BOARD_CHECK,
    BOARD_ENDINGS,
    BOARD_SCRIPT,
    WITHHELD,
    Report,
    SavedFile,
    mark_of,
)
from edgeopt.targets.catalog import TARGETS

REPORT, PAGE = "report.json", "report.html"
_MARKED_ENDING = rf"\.({'|'.join(WITHHELD.values())})\.tflite"


@dataclass(frozen=True)
class _EarlierRun:
    stem: str
    origin: tuple[str | None, str]  # the model's file, and the target
    usable: bool
    files: set[str]  # those that are still as it wrote them


def describe(role: str, name: str, content: bytes) -> SavedFile:
    return SavedFile(role, name, len(content), _checksum(content))


def make_way(
    folder: Path, report: Report, names: Collection[str], inputs: Collection[Path]
) -> Moves:
    """The moves that must come before this run's files, `names`, take their places."""
    stem, origin = report.stem, (report.source.path, report.target)
    endings = _compiled_ending(), _MARKED_ENDING, *map(re.escape, BOARD_ENDINGS.values())
    disposable = re.compile(rf"({'|'.join(endings)}|_report\.(json|html))$")
    present = _files_in(folder)
    marked = (f"{stem}_int8.{mark}.tflite" for mark in WITHHELD.values())
    for_a_board = (stem + BOARD_ENDINGS[role] for role in (BOARD_SCRIPT, BOARD_CHECK))
    kept = present & {*names, f"{stem}_int8.tflite", *marked, *for_a_board}
    kept |= compiled_files(folder, [f"{stem}_int8"])
    moves: Moves = {}
    for run in filter(None, (_read_run(folder, prefix) for prefix in ("", f"{stem}_"))):
        if run.stem != stem:
            # Another model's run stays whole, with its reports under that model's name.
            renamed = {name: f"{run.stem}_{name}" for name in run.files & {REPORT, PAGE}}
            moves |= {old: new for old, new in renamed.items() if new not in present}
        elif run.origin == origin and (report.is_usable or not run.usable):
            left_over = run.files.difference(names)
            moves |= dict.fromkeys(filter(disposable.search, left_over))
            kept = kept - run.files | left_over
        else:
            kept |= run.files
    moves = {old: new for old, new in moves.items() if not is_among(folder / old, inputs)}
    return moves | set_aside(folder, kept.difference(moves), inputs)


def compiled_files(folder: Path, stems: Collection[str]) -> set[str]:
    """What the compiler has made here of models of these names."""
    pattern = re.compile(f"({'|'.join(map(re.escape, stems))})({_compiled_ending()})")
    return set(filter(pattern.fullmatch, _files_in(folder)))


def set_aside(folder: Path, names: Collection[str], inputs: Collection[Path]) -> Moves:
    """The moves to names that no longer end as a model's does. An input stays where it is."""
    movable = (name for name in sorted(names) if not is_among(folder / name, inputs))
    return {name: _backup_name(folder, name) for name in movable}


def _compiled_ending() -> str:
    """Of any target, since the folder's last run may have been for another."""
    return "|".join(each.compiler.file_ending for each in TARGETS.values() if each.compiler)


def _backup_name(folder: Path, name: str) -> str:
    names = (f"{name}.{number}.bak" for number in count(1))
    return next(each for each in names if not os.path.lexists(folder / each))


def _files_in(folder: Path) -> set[str]:
    return {path.name for path in folder.glob("*") if path.is_file()}


def _read_run(folder: Path, prefix: str) -> _EarlierRun | None:
    """None where there is no report, or a file of that name that is not one of edgeopt's."""
    try:
        report = json.loads((folder / f"{prefix}{REPORT}").read_bytes())
        files = {f"{prefix}{REPORT}"}
        for entry in report["files"]:
            name = prefix + PAGE if entry["name"] == PAGE else Path(entry["name"]).name
            path = folder / name
            if path.is_file() and _checksum(path.read_bytes()) == entry["sha256"]:
                files.add(name)
        origin = report["source"]["path"], report["target"]
        form, is_refused = report["form"], report["after"]["rejected"]
        usable = form == "int8" and not mark_of(form, report["verdict"], is_refused)
        return _EarlierRun(safe_stem(report["stem"]), origin, usable, files)
    except (OSError, ValueError, LookupError, TypeError):
        return None


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
