"""A report as one HTML page, which runs no script and fetches nothing."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from edgeopt.report import advice, charts, checkpoints, tables, words
from edgeopt.report.document import Json
from edgeopt.report.drawing import draw_graph
from edgeopt.text import printable

if TYPE_CHECKING:
    from edgeopt.evaluation.saliency import Saliency

_TEMPLATES = Path(__file__).with_name("templates")


def render_page(report: Json, saliency: Sequence[Saliency] = ()) -> str:
    """For the report of a rewrite, or of an analysis of one model or several."""
    name = "rewrite.html" if report["kind"] == "rewrite" else "analysis.html"
    return _environment().get_template(name).render(report=report, saliency=_pictured(saliency))


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_shown,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {
        "advice": advice,
        "charts": charts,
        "checkpoints": checkpoints,
        "tables": tables,
        "words": words,
        "draw_graph": draw_graph,
        "style": Markup((_TEMPLATES / "page.css").read_text(encoding="utf-8")),
    }
    return environment


def _shown(value: Any) -> Any:
    if isinstance(value, float):
        return round(value, 2)
    return printable(value) if type(value) is str else value


def _pictured(saliency: Sequence[Saliency]) -> list[Json]:
    if not saliency:
        return []
    from edgeopt.report.pictures import picture

    return [
        {
            "name": Path(each.name).name,
            "correlation": each.correlation,
            "pictures": {
                "Input": picture(each.image),
                "Before": picture(each.image, each.before),
                "After": picture(each.image, each.after),
            },
        }
        for each in saliency
    ]
