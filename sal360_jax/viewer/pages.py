"""The viewer's HTML: a dialog that any page can hold, and a gallery around it."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from importlib import resources
from typing import Any, NamedTuple
from urllib.parse import urlencode

from sal360_jax.data_pipeline.errors import counted
from sal360_jax.inference.map_files import heat_colours

FOLDER = "viewer"  # Beside the gallery.


class Entry(NamedTuple):
    name: str
    key: str  # Stands for the name in files' names.

    @classmethod
    def named(cls, name: str) -> "Entry":
        raw = name.encode(errors="surrogateescape")
        return cls(raw.decode(errors="backslashreplace"), hashlib.sha256(raw).hexdigest()[:16])


def link(name: str, **fields: object) -> str:
    """Opens a picture of the page's viewer."""
    return f"#{urlencode({'picture': name, **fields}, errors='replace')}"


def viewer_html(entries: Sequence[Entry], parts: Mapping[str, Any]) -> str:
    """For the end of a page. The `parts` go into it, by their keys. It loads any others from scripts in FOLDER."""
    settings = {"entries": [entry._asdict() for entry in entries], "folder": FOLDER, "heat": heat_colours().tolist()}
    settings |= {"vertexShader": _source("sphere.vert"), "fragmentShader": _source("sphere.frag")}
    return _render("viewer.html", settings=settings, parts=parts, source=_source)


def gallery_html(entries: Sequence[Entry], model: str) -> bytes:
    values = {"entries": entries, "summary": counted(len(entries), "panorama"), "model": model, "folder": FOLDER}
    return _render("gallery.html", viewer=viewer_html(entries, {}), link=link, **values).encode(errors="replace")


def as_script(part: Any) -> bytes:
    return f"document.currentScript.content = {json.dumps(part)};\n".encode()


def _source(name: str) -> str:
    return (resources.files("sal360_jax.viewer") / name).read_text("utf-8")


def _render(name: str, **values: Any) -> str:
    import jinja2  # Most predictions need no page, and should not wait for it.

    return jinja2.Template(_source(name), autoescape=True).render(**values)
