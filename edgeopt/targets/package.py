"""A compiler's archive: where it comes from, where it is installed, and which machines run it."""

from __future__ import annotations

import platform
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

INSTALL = "edgeopt install-compiler"
RECIPES = ("container", "notebook")


@dataclass(frozen=True)
class Package:
    url: str
    sha256: str
    whose: str  # a sentence on who made the program, and who offers this copy
    folder: str  # the name of the archive's folder that holds all that the program needs
    start: Callable[[str], list[str]]  # the words that start the program in such a folder
    banner: str  # what its answer to --version starts with
    platform: tuple[str, str]  # the system and the processor that it is built for
    platform_name: str
    recipes: Mapping[str, Callable[[Package], str]]  # for other machines, by their names in RECIPES
    elsewhere: str  # how to use those

    @property
    def runs_here(self) -> bool:
        return (platform.system(), platform.machine()) == self.platform

    @property
    def remedy(self) -> str:
        """For a person who has no compiler that works."""
        if self.runs_here:
            return f"`{INSTALL}` installs the compiler."
        return (
            f"The compiler needs {self.platform_name}, and `{INSTALL}` shows how to run it in a "
            "container or a notebook."
        )


def data_folder() -> Path:
    from platformdirs import user_data_path  # which `edgeopt --help` does not wait for

    return user_data_path("edgeopt", appauthor=False).absolute()
