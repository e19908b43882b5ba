"""A scanpath as a picture, in which a turned or mirrored world is seen at once."""

import numpy as np
from jaxtyping import Float
from PIL import Image, ImageDraw

from sal360_jax.data_pipeline.errors import counted
from sal360_jax.data_pipeline.fixations import Points
from sal360_jax.inference.map_files import Pixels

HEIGHT = 512
_SIZE = np.array([2 * HEIGHT, HEIGHT])
_EARLY, _LATE = np.array([255, 230, 40]), np.array([255, 40, 160])
_MOST_DRAWN = 2000  # More would only hide the picture.


def draw_scanpath(
    picture: Pixels | None, samples: Points, fixations: Points, durations: Float[np.ndarray, "n"], name: str
) -> Pixels:
    """Samples are white dots. Fixations are rings, larger if longer, from yellow at the start to pink at the end."""
    pixels = np.full((HEIGHT, 2 * HEIGHT, 3), 45, np.uint8) if picture is None else picture - picture // 4
    columns, rows = np.minimum(samples * _SIZE, _SIZE - 1).astype(int).T
    pixels[rows, columns] = 255
    image = Image.fromarray(pixels)
    draw = ImageDraw.Draw(image, "RGBA")
    _draw_grid(draw)
    centres = fixations[:_MOST_DRAWN] * _SIZE
    colours = [tuple(colour) for colour in np.linspace(_EARLY, _LATE, len(centres)).astype(int)]
    for start, end, colour in zip(centres, centres[1:], colours, strict=False):
        way = ((end[0] - start[0] + HEIGHT) % (2 * HEIGHT) - HEIGHT, end[1] - start[1])  # The shorter way round.
        for ends in {(*start, *(start + way)), (*(end - way), *end)}:
            draw.line(ends, (*colour, 110))
    for centre, duration, colour in zip(centres, durations, colours, strict=False):
        draw.circle(tuple(centre), min(3 + 6 * np.sqrt(duration), 16), outline=colour, width=2)
    shown = f"the first {_MOST_DRAWN:,} of " * (len(fixations) > _MOST_DRAWN) + counted(len(fixations), "fixation")
    _write(draw, (6, 4), f"{name}: {shown}, from yellow to pink", "la")
    return np.asarray(image)


def _draw_grid(draw: ImageDraw.ImageDraw) -> None:
    for lon, name in [(-90, "-90° left"), (0, "0°"), (90, "90° right")]:
        x = HEIGHT + lon * HEIGHT // 180
        draw.line((x, 0, x, HEIGHT), (255, 255, 255, 60))
        _write(draw, (x, HEIGHT - 4), name, "md")
    for lat, name in [(-45, "-45° down"), (0, "0°"), (45, "45° up")]:
        y = HEIGHT // 2 - lat * HEIGHT // 180
        draw.line((0, y, 2 * HEIGHT, y), (255, 255, 255, 60))
        _write(draw, (6, y), name, "lm")


def _write(draw: ImageDraw.ImageDraw, place: tuple[int, int], text: str, anchor: str) -> None:
    line = " ".join(text.encode(errors="replace").decode().split())
    draw.text(place, line, "white", anchor=anchor, font_size=14, stroke_width=2, stroke_fill="black")
