"""Projections between a panorama and the six faces of a cube.

Faces are Front, Right, Back, Left, Up, Down, seen from inside. Up has Back at its top edge, and Down has Front.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from sal360_jax.geometry import sphere
from sal360_jax.geometry.sampling import as_float, sample, sample_panorama
from sal360_jax.geometry.sphere import AnyArray

FACE_ROTATIONS = np.round([sphere.rotation(*gaze) for gaze in [(0, 0), (90, 0), (180, 0), (-90, 0), (0, 90), (0, -90)]])


@functools.partial(jax.jit, static_argnames="face_size")
def e2c(panorama: Float[Array, "... h w c"], face_size: int) -> Float[Array, "... 6 n n c"]:
    """Equirectangular to cube."""
    if panorama.ndim < 3:
        raise ValueError(f"a panorama has shape [..., height, width, channels], not {panorama.shape}")
    return sample_panorama(panorama, _face_directions(sphere.pixel_points(face_size, face_size)))


@functools.partial(jax.jit, static_argnames="height")
def c2e(
    faces: Float[Array, "... 6 n m c"], height: int, turn: AnyArray = None
) -> Float[Array, "... height 2*height c"]:
    """Cube to equirectangular. `turn` is the cube's 3×3 rotation, if it has one."""
    if faces.ndim < 4 or faces.shape[-4] != 6:
        raise ValueError(f"a cube has shape [..., 6, height, width, channels], not {faces.shape}")
    directions = sphere.panorama_directions(sphere.pixel_points(height, 2 * height))
    if turn is not None:
        directions = sphere.rotate(turn.T, directions)
    return _sample_faces(_with_borders(as_float(faces)), directions, border=1)


def _face_directions(points: Float[np.ndarray, "a b 2"]) -> Float[np.ndarray, "6 a b 3"]:
    return sphere.rotate(FACE_ROTATIONS[:, None, None], sphere.view_directions(points))


def _sample_faces(faces: Float[Array, "*batch 6 n m c"], directions: Float[AnyArray, "... 3"], *, border: int) -> Array:
    xp = directions.__array_namespace__()
    *batch, _, height, width, channels = faces.shape
    face = xp.argmax((directions[..., None, :] * FACE_ROTATIONS[:, :, 2]).sum(axis=-1), axis=-1)
    points = sphere.view_points(sphere.rotate(xp.asarray(FACE_ROTATIONS.mT)[face], directions))
    rows = xp.clip(points[..., 1] * (height - 2 * border) + border - 0.5, 0, height - 1)
    columns = xp.clip(points[..., 0] * (width - 2 * border) + border - 0.5, 0, width - 1)
    return sample(faces.reshape(*batch, 6 * height, width, channels), face * height + rows, columns)


def _with_borders(faces: Float[Array, "... 6 n m c"]) -> Float[Array, "... 6 n+2 m+2 c"]:
    """Adds a pixel from the neighbouring faces all round, so that interpolation crosses the cube's edges."""
    height, width = faces.shape[-3:-1]
    points = (sphere.pixel_points(height + 2, width + 2) * (width + 2, height + 2) - 1) / (width, height)
    ring = np.concatenate([points[0], points[-1], points[1:-1, 0], points[1:-1, -1]])
    values = _sample_faces(faces, _face_directions(ring[None])[:, 0], border=0)
    top, bottom, left, right = jnp.split(values, np.cumsum([width + 2, width + 2, height]), axis=-2)
    middle = jnp.concatenate([left[..., None, :], faces, right[..., None, :]], axis=-2)
    return jnp.concatenate([top[..., None, :, :], middle, bottom[..., None, :, :]], axis=-3)
