"""Projections between a panorama and the six faces of a cube.

Faces are Front, Right, Back, Left, Up, Down, seen from inside. Up has Back at its top edge, and Down has Front.
"""

import functools

import jax
import numpy as np
from jaxtyping import Array, Float

from sal360_jax import checks
from sal360_jax.geometry import sphere
from sal360_jax.geometry.sampling import sample_panorama
from sal360_jax.geometry.sphere import AnyArray
from sal360_jax.ops.resampling import Grid, sample

FACE_ROTATIONS = np.round([sphere.rotation(*gaze) for gaze in [(0, 0), (90, 0), (180, 0), (-90, 0), (0, 90), (0, -90)]])


def e2c(panorama: Float[AnyArray, "... h w c"], face_size: int) -> Float[Array, "... 6 n n c"]:
    """Equirectangular to cube."""
    checks.panorama_shape(np.shape(panorama))
    return _e2c(panorama, checks.count(face_size, "face_size"))


def c2e(
    faces: Float[AnyArray, "... 6 n m c"], height: int, turn: AnyArray = None
) -> Float[Array, "... height 2*height c"]:
    """Cube to equirectangular. `turn` is the cube's 3×3 rotation, if it has one."""
    if turn is None:  # Turned cubes are MRGAN360's, whose faces may have any proportions.
        checks.cube_shape(np.shape(faces))
    return _c2e(faces, checks.count(height, "height"), turn)


@functools.partial(jax.jit, static_argnums=1)
def _e2c(panorama: Float[Array, "... h w c"], face_size: int) -> Float[Array, "... 6 n n c"]:
    return sample_panorama(panorama, _face_directions(sphere.pixel_points(face_size, face_size)))


@functools.partial(jax.jit, static_argnums=1)
def _c2e(faces: Float[Array, "... 6 n m c"], height: int, turn: AnyArray) -> Float[Array, "... height 2*height c"]:
    directions = sphere.panorama_directions(sphere.pixel_points(height, 2 * height))
    if turn is not None:
        directions = sphere.rotate(turn.T, directions)
    *batch, _, rows, columns, channels = faces.shape
    stacked = faces.reshape(*batch, 6 * rows, columns, channels)
    return sample(stacked, _with_borders(rows, columns), _places_on_faces(directions, (rows, columns), border=1))


def _face_directions(points: Float[np.ndarray, "a b 2"]) -> Float[np.ndarray, "6 a b 3"]:
    return sphere.rotate(FACE_ROTATIONS[:, None, None], sphere.view_directions(points))


def _places_on_faces(directions: Float[AnyArray, "... 3"], shape: tuple[int, int], *, border: int) -> Grid:
    """The rows and columns at which rays meet faces of this shape, each with a border, stacked vertically."""
    xp = directions.__array_namespace__()
    face = xp.argmax((directions[..., None, :] * FACE_ROTATIONS[:, :, 2]).sum(axis=-1), axis=-1)
    points = sphere.view_points(sphere.rotate(xp.asarray(FACE_ROTATIONS.mT)[face], directions))
    rows, columns = (
        xp.clip(points[..., axis] * size + border - 0.5, 0, size + 2 * border - 1)
        for axis, size in zip((1, 0), shape, strict=True)
    )
    return face * (shape[0] + 2 * border) + rows, columns


def _with_borders(height: int, width: int) -> Grid:
    """Each face and a pixel from its neighbours all round, so that interpolation crosses the edges."""
    points = (sphere.pixel_points(height + 2, width + 2) * (width + 2, height + 2) - 1) / (width, height)
    on_ring = np.pad(np.zeros((height, width), bool), 1, constant_values=True)
    face, row, column = np.ogrid[:6, -1 : height + 1, -1 : width + 1]
    places = np.array(np.broadcast_arrays(face * height + row, column), float)
    ring = _places_on_faces(_face_directions(points[on_ring][None])[:, 0], (height, width), border=0)
    places[:, :, on_ring] = ring
    return places[0].reshape(-1, width + 2), places[1].reshape(-1, width + 2)
