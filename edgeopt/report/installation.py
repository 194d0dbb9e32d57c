"""What `install-compiler` reports."""

from __future__ import annotations

from dataclasses import dataclass

from edgeopt.report.document import Document


@dataclass(kw_only=True)
class InstallationReport(Document):
    kind = "installation"

    program: str
    version: str
    source: str | None  # None if it was there already
    sha256: str | None


@dataclass(kw_only=True)
class RecipeReport(Document):
    kind = "recipe"

    recipe: str
