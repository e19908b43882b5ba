"""Stand-in panoramas tiled from flat photographs, so that VFNet can learn from gaze on those."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from sal360_jax.geometry.density import centre_bias
from sal360_jax.training.recipe import Record

PHOTOS = 8  # Two rows of four.
_STRAY_GAZE = 0.05  # As a share of the mean density: no place goes wholly unseen.


class Wall(NamedTuple):
    image: Float[Array, "h 2*h 3"]
    densities: Float[Array, "8 n n"]
    places: Int[Array, "8 n n"]  # Where each tile's pixels lie in the flattened image.

    def tiles(self, saliency: Float[Array, "h 2*h"]) -> Float[Array, "8 n n"]:
        """Cuts a map of the wall into its tiles, to be judged one by one.

        Every photograph got the same amount of gaze, however dull. A loss on the whole wall would therefore teach
        the network to spread attention evenly, also over a panorama's blank walls.
        """
        return saliency.ravel()[self.places]


def photo_wall(key: PRNGKeyArray, photos: Record, height: int, *, zoom: tuple[float, float], contrast: float) -> Wall:
    """Each photograph's height is a random `zoom` times its tile's, and mirror images fill what it leaves free.

    Labels are densities without their centre bias, to the power `contrast`.
    """
    rows, columns = photos["density"].shape[1:]
    size = height // 2
    density = photos["density"] / centre_bias(rows, columns)
    density /= density.mean(axis=(1, 2), keepdims=True)
    layers = jnp.concatenate([photos["image"] / 255, density[..., None]], axis=-1)
    layers = jnp.pad(layers, [(0, 0), (rows // 2,) * 2, (columns // 2,) * 2, (0, 0)], mode="symmetric")

    def tile(photo: Array, draws: Float[Array, "4"]) -> Array:
        scale = zoom[0] * (zoom[1] / zoom[0]) ** draws[0] * size / rows
        slack = jnp.abs(scale * np.array([rows, columns]) - size)
        shift = (size - scale * np.array(photo.shape[:2])) / 2 + (draws[1:3] - 0.5) * slack
        cut = jax.image.scale_and_translate(photo, (size, size, 4), (0, 1), jnp.stack([scale] * 2), shift, "linear")
        return jnp.where(draws[3] < 0.5, cut[:, ::-1], cut)

    draws = jax.random.uniform(key, (PHOTOS, 5))
    tiles = jax.vmap(tile)(layers, draws[:, :4])
    places = _places(size, slides=(draws[:4, 4] * height).astype(int), turn=(draws[4, 4] * 2 * height).astype(int))
    image = jnp.zeros((2 * height**2, 3)).at[places].set(tiles[..., :3], unique_indices=True)
    return Wall(image.reshape(height, 2 * height, 3), (tiles[..., 3] + _STRAY_GAZE) ** contrast, places)


def _places(size: int, slides: Int[Array, "4"], turn: Int[Array, ""]) -> Int[Array, "8 n n"]:
    """Each column of two tiles slides down and round by its own amount, so that latitude says nothing of a label."""
    column, row = np.divmod(np.arange(PHOTOS), 2)
    rows = ((slides[column] + row * size)[:, None] + np.arange(size)) % (2 * size)
    columns = ((column * size + turn)[:, None] + np.arange(size)) % (4 * size)
    return rows[:, :, None] * 4 * size + columns[:, None, :]
