"""An evaluation as one self-contained HTML page."""

import base64
from collections.abc import Mapping, Sequence
from importlib import resources

import jinja2

from sal360_jax.evaluation.evaluator import Case, Scores
from sal360_jax.evaluation.tables import HEADINGS, Cells, cells
from sal360_jax.inference.map_files import encode_picture


def inline_panels(case: Case) -> list[str]:
    return [base64.b64encode(encode_picture(panel, "JPEG", quality=75)).decode() for panel in case.panels()]


def render_report(
    title: str,
    rows: Sequence[Cells],
    notes: Sequence[str],
    scores: Mapping[str, Scores],
    panels: Mapping[str, list[str]],
) -> bytes:
    """Lists the images from the lowest CC to the highest."""
    source = (resources.files("sal360_jax.evaluation") / "report.html").read_text("utf-8")
    images = [(name, cells(scores[name]), panels[name]) for name in sorted(scores, key=lambda name: scores[name]["cc"])]
    page = jinja2.Template(source, autoescape=True).render(
        title=title, headings=list(HEADINGS.values()), rows=rows, notes=notes, images=images
    )
    return page.encode(errors="replace")
