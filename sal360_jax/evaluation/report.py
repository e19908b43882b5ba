"""An evaluation as one self-contained HTML page."""

import base64
from importlib import resources

import jinja2

from sal360_jax.evaluation.scoreboard import Scoreboard
from sal360_jax.evaluation.tables import ABSENT, HEADINGS, LEGEND, cells


def as_html(board: Scoreboard) -> bytes:
    """Lists the images from the first model's lowest CC to its highest."""
    source, first = (resources.files("sal360_jax.evaluation") / "report.html").read_text("utf-8"), [*board.models][0]
    images = [
        (name, [base64.b64encode(panel).decode() for panel in each.panels], [*map(cells, each.models.values())])
        for name, each in sorted(board.pictures.items(), key=lambda item: item[1].models[first]["cc"])
    ]
    page = jinja2.Template(source, autoescape=True).render(
        board=board, models=[*board.models], headings=[*HEADINGS.values()], absent=ABSENT, legend=LEGEND, images=images
    )
    return page.encode(errors="replace")
