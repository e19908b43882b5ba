"""An evaluation as one self-contained HTML page."""

from importlib import resources

import jinja2

from sal360_jax.evaluation.scoreboard import Scoreboard
from sal360_jax.evaluation.tables import ABSENT, HEADINGS, LEGEND, cells
from sal360_jax.viewer.pages import Entry, link, viewer_html
from sal360_jax.viewer.scenes import as_text


def as_html(board: Scoreboard) -> bytes:
    """Lists the images from the first model's lowest CC to its highest."""
    source, first = (resources.files("sal360_jax.evaluation") / "report.html").read_text("utf-8"), [*board.models][0]
    pictures = sorted(board.pictures.items(), key=lambda item: item[1].models[first]["cc"])
    images = [
        (Entry.named(name).name, [*map(as_text, each.panels)], [*map(cells, each.models.values())])
        for name, each in pictures
    ]
    scenes = {Entry.named(name): each.scene for name, each in pictures if each.scene}
    viewer = viewer_html([*scenes], {entry.key: scene for entry, scene in scenes.items()}) if scenes else ""
    values = {"models": [*board.models], "headings": [*HEADINGS.values()], "absent": ABSENT, "legend": LEGEND}
    page = jinja2.Template(source, autoescape=True).render(
        board=board, images=images, viewer=viewer, link=link, **values
    )
    return page.encode(errors="replace")
