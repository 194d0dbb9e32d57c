"""The temporary folder, which is named as the cause when it fills up."""

from __future__ import annotations

import errno
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from edgeopt.errors import EdgeoptError

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def writing_scratch() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in _NO_ROOM:
            raise
        raise EdgeoptError(
            f"The temporary folder {tempfile.gettempdir()} is full ({error.strerror}). "
            "Make room there, or set TMPDIR to a folder that has some."
        ) from error


@contextmanager
def scratch_folder() -> Iterator[Path]:
    with (
        writing_scratch(),
        tempfile.TemporaryDirectory(prefix="edgeopt-", ignore_cleanup_errors=True) as name,
    ):
        yield Path(name)
