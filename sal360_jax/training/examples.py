"""From one record of the loader to one training example, on the device."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from sal360_jax.geometry.cube import c2e
from sal360_jax.geometry.sphere import equator_prior, pixel_points
from sal360_jax.geometry.views import perspective_view, points_in_view, view_rotations
from sal360_jax.training.objectives import fixation_map

Record = dict[str, Array]
TRAINING_VIEWS = 54


class Example(NamedTuple):
    image: Float[Array, "h w 3"]
    density: Float[Array, "h w"]
    fixated: Float[Array, "h w"]


def record_key(record: Record, purpose: int = 0) -> PRNGKeyArray:
    return jax.random.fold_in(jax.random.wrap_key_data(record["key"], impl="threefry2x32"), purpose)


def whole_picture(record: Record, *, wrap: bool) -> Example:
    """An unlabelled record gets labels of zeros."""
    shape = record["image"].shape[:2]
    if "density" not in record:
        return Example(record["image"] / 255, jnp.zeros(shape), jnp.zeros(shape))
    return Example(record["image"] / 255, record["density"], fixation_map(record["fixations"], shape, wrap=wrap))


def augment(key: PRNGKeyArray, example: Example, *, flip: bool, yaw: bool) -> Example:
    """Mirrors the example half of the time, and turns it by a whole number of pixels."""
    mirror, turn = jax.random.uniform(key, (2,))
    width = example.image.shape[1]
    columns = jnp.arange(width)
    columns = jnp.where(flip & (mirror < 0.5), columns[::-1], columns)
    columns = (columns + yaw * (turn * width).astype(int)) % width
    return jax.tree.map(lambda x: jnp.take(x, columns, axis=1, mode="clip"), example)


def panorama_view(record: Record, shape: tuple[int, int]) -> Example:
    """The record's `view` of MRGAN360's 54 (§V-B). Its density keeps the panorama's scale."""
    rotation = jnp.asarray(view_rotations(TRAINING_VIEWS).reshape(-1, 3, 3))[record["view"]]
    return Example(
        perspective_view(record["image"], rotation, shape) / 255,
        perspective_view(record["density"][..., None], rotation, shape)[..., 0],
        fixation_map(points_in_view(record["fixations"], rotation), shape, wrap=False),
    )


def photo_cube(
    key: PRNGKeyArray, photos: Record, height: int, *, zoom: tuple[float, float], contrast: float
) -> Example:
    """A panorama made of six photographs as cube faces, for learning from gaze on flat pictures.

    Each photograph's height is a random `zoom` times its face's, and mirror images fill what it leaves free. The
    label is their density without its centre bias, to the power `contrast`, times the equator prior.
    """
    rows, columns = photos["density"].shape[1:]
    density = photos["density"] / _centre_bias(rows, columns)
    density /= density.mean(axis=(1, 2), keepdims=True)
    layers = jnp.concatenate([photos["image"] / 255, density[..., None]], axis=-1)
    layers = jnp.pad(layers, [(0, 0), (rows // 2,) * 2, (columns // 2,) * 2, (0, 0)], mode="symmetric")
    size = height * 11 // 16  # At a face's centre, this has about the panorama's resolution.

    def face(photo: Array, draws: Float[Array, "3"]) -> Array:
        scale = zoom[0] * (zoom[1] / zoom[0]) ** draws[0] * size / rows
        extent = scale * np.array([rows, columns])
        centred = size / 2 - scale * np.array(photo.shape[:2]) / 2
        shift = centred + (draws[1:] - 0.5) * jnp.abs(extent - size)
        return jax.image.scale_and_translate(photo, (size, size, 4), (0, 1), jnp.stack([scale] * 2), shift, "linear")

    panorama = c2e(jax.vmap(face)(layers, jax.random.uniform(key, (6, 3))), height)
    label = (panorama[..., 3] + _STRAY_GAZE) ** contrast * equator_prior(height)
    return Example(panorama[..., :3], label / label.max(), jnp.zeros_like(label))


_STRAY_GAZE = 0.1  # As a share of the mean density: no place in a panorama goes wholly unseen.


def _centre_bias(rows: int, columns: int) -> Float[np.ndarray, "rows columns"]:
    """The part of the pull to a photograph's centre that its content does not explain."""
    return 0.3 + np.exp(-np.square((pixel_points(rows, columns) - 0.5) / 0.25).sum(axis=-1) / 2)
