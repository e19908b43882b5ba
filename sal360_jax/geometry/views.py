"""Perspective views of a panorama, and MRGAN360's dense cubic projection (§III)."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from sal360_jax.geometry import sphere
from sal360_jax.geometry.cube import FACE_ROTATIONS
from sal360_jax.geometry.sampling import sample_panorama
from sal360_jax.geometry.sphere import AnyArray

# The (yaw, pitch) of each cube, by the number of views. A cube turned by 90° is the same cube.
CUBE_ANGLES: dict[int, list[tuple[int, ...]]] = {
    6: [(0, 0)],
    18: [(0, 0), (30, 30), (60, 60)],
    54: list(itertools.product(range(0, 90, 30), repeat=2)),
    486: list(itertools.product(range(0, 90, 10), repeat=2)),
}


def cube_rotations(views: int) -> Float[np.ndarray, "cubes 3 3"]:
    return np.array([sphere.rotation(*angles) for angles in CUBE_ANGLES[views]])


def view_rotations(views: int) -> Float[np.ndarray, "cubes 6 3 3"]:
    return cube_rotations(views)[:, None] @ FACE_ROTATIONS


@functools.partial(jax.jit, static_argnames=("shape", "fov"))
def perspective_view(
    panorama: Float[AnyArray, "*batch h w c"],
    rotation: Float[AnyArray, "*views 3 3"],
    shape: tuple[int, int],
    *,
    fov: tuple[float, float] = (90, 90),
) -> Float[Array, "*batch_and_views height width c"]:
    """What cameras with these rotations see. `shape` is (height, width), and `fov` (horizontal, vertical) degrees."""
    rays = sphere.view_directions(sphere.pixel_points(*shape), fov)
    return sample_panorama(panorama, sphere.rotate(rotation[..., None, None, :, :], rays))


def points_in_view(points: Float[Array, "n 2"], rotation: Float[Array, "3 3"]) -> Float[Array, "n 2"]:
    """A panorama's points in the picture of a 90° view; NaN for those that it does not see."""
    placed = sphere.view_points(sphere.rotate(rotation.T, sphere.panorama_directions(points)))
    return jnp.where(((placed >= 0) & (placed <= 1)).all(axis=-1, keepdims=True), placed, jnp.nan)


def brightest_side(panorama: Float[Array, "h w c"]) -> Int[Array, ""]:
    """The column at the circular mean of brightness, which turns with the panorama. Levels are whole numbers.

    Rounding errors must not decide it, or runtimes would disagree: an even picture gives 0, and a tie goes right.
    """
    width = panorama.shape[1]
    sums = panorama.reshape(len(panorama), -1).sum(axis=0, dtype=jnp.float32).reshape(width, -1).sum(axis=1)
    angles, brightness = 2 * np.pi * np.arange(width) / width, sums - sums.min()
    y, x = (brightness * np.sin(angles)).sum(), (brightness * np.cos(angles)).sum()
    column = jnp.floor(jnp.arctan2(y, x) * width / (2 * np.pi) + 0.51)
    return jnp.where(abs(x) + abs(y) > 1e-4 * brightness.sum(), column, 0).astype(int)
