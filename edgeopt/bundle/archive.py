"""Gets an archive, checks it, and takes one folder's files out of it."""

from __future__ import annotations

import hashlib
import io
import tarfile
import zlib
from http.client import HTTPException, IncompleteRead
from pathlib import Path, PurePosixPath
from urllib.request import urlopen

from edgeopt.errors import EdgeoptError
from edgeopt.targets.package import INSTALL

_MOST_BYTES = 2**28  # packed or not. Many times a compiler's size, and it still fits in memory
_SILENT_SECONDS = 60


def is_address(source: str) -> bool:
    return source.startswith(("https://", "http://"))


def checked_archive(source: str, sha256: str) -> bytes:
    """In memory, so that the bytes that were checked are the ones that are unpacked."""
    content = _download(source) if is_address(source) else _read(Path(source).expanduser())
    if len(content) > _MOST_BYTES:
        raise EdgeoptError(f"{source} is far too large to be the compiler's archive.")
    if (found := hashlib.sha256(content).hexdigest()) != sha256:
        raise EdgeoptError(
            f"{source} is not the expected archive, so nothing was installed. Its SHA-256 is "
            f"{found}, not {sha256}."
        )
    return content


def files_in(archive: bytes, folder: str) -> dict[str, bytes]:
    """By bare name. No path, link, owner or mode of the archive ever reaches the disk."""
    try:
        with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
            files: dict[str, bytes] = {}
            for member in tar:
                path = PurePosixPath(member.name)
                if path.is_absolute() or ".." in path.parts:
                    raise EdgeoptError(f"The archive's entry {member.name!r} points outside it.")
                if path.parent.name == folder and not member.isdir():
                    files[path.name] = _content(tar, member, sum(map(len, files.values())))
    except (tarfile.TarError, EOFError, OSError, zlib.error) as error:
        raise EdgeoptError("The archive is not a whole .tar.gz file.") from error
    if not files:
        raise EdgeoptError(f"The archive has no files in a folder named {folder}.")
    return files


def _content(tar: tarfile.TarFile, member: tarfile.TarInfo, bytes_so_far: int) -> bytes:
    """A link gives the content of the entry that it names, never that of a file on this machine."""
    try:
        file = tar.extractfile(member)
    except (KeyError, RecursionError):
        file = None
    if file is None:
        raise EdgeoptError(f"The archive's entry {member.name!r} is no file, nor a link to one.")
    content = file.read(_MOST_BYTES - bytes_so_far)
    if file.read(1):
        raise EdgeoptError("The archive unpacks to far more than a compiler.")
    return content


def _download(url: str) -> bytes:
    way_out = f"Try again, or get the file some other way and run `{INSTALL} --from FILE`."
    try:
        with urlopen(url, timeout=_SILENT_SECONDS) as response:
            content: bytes = response.read(_MOST_BYTES + 1)
            if response.length and len(content) <= _MOST_BYTES:  # not every Python raises this
                raise IncompleteRead(content)
    except IncompleteRead as error:
        raise EdgeoptError(f"The download broke off. {way_out}") from error
    except (OSError, HTTPException, ValueError) as error:
        raise EdgeoptError(f"Cannot download {url}: {error}. {way_out}") from error
    return content


def _read(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(_MOST_BYTES + 1)
    except OSError as error:
        raise EdgeoptError(f"Cannot read {path}: {error.strerror}.") from error
