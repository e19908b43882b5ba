"""Fixations as the readers give them. Apart from `gaze`, so that only a command that reads a table waits for pandas."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Shaped

GAZE_SUFFIXES = (".csv", ".tsv", ".txt")
Points = Float[np.ndarray, "n 2"]  # (u, v), from 0 to 1 across and down.


class Fixations(NamedTuple):
    points: Points
    on_sphere: bool = False  # Whether they span the sphere, and not the picture, which may show only a part.
    observers: Shaped[np.ndarray, "n"] | None = None  # Each point's, if the file says.


def looks_like_radians(degrees: Float[np.ndarray, "n 2"]) -> bool:
    """Or like fractions: all lie within a few degrees of one point."""
    is_tiny = (np.abs(degrees) <= (2 * np.pi, np.pi)).all()
    return bool(is_tiny and len(np.unique(degrees, axis=0)) >= 3 and (degrees % 1).any())
