"""VFNet's six perturbations (§3.3). Each is a pure function of a key and one image's features at all levels."""

import itertools
import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from sal360_jax.geometry.cube import c2e, e2c

Levels = Sequence[Float[Array, "h w c"]]


def uniform_draws(key: PRNGKeyArray, shapes: Sequence[tuple[int, ...]]) -> list[Array]:
    """Independent U(0, 1) arrays, cut from one draw because each draw is slow to compile."""
    ends = list(itertools.accumulate(map(math.prod, shapes)))
    parts = jnp.split(jax.random.uniform(key, (ends[-1],)), ends[:-1])
    return [part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)]


def dropout(key: PRNGKeyArray, levels: Levels, *, rate: float = 0.5) -> Levels:
    draws = uniform_draws(key, [x.shape for x in levels])
    return [x * (draw >= rate) / (1 - rate) for x, draw in zip(levels, draws, strict=True)]


def spatial_dropout(key: PRNGKeyArray, levels: Levels, *, rate: float = 0.5) -> Levels:
    """Drops whole channels."""
    draws = uniform_draws(key, [x.shape[-1:] for x in levels])
    return [x * (draw >= rate) / (1 - rate) for x, draw in zip(levels, draws, strict=True)]


def drop_block(key: PRNGKeyArray, levels: Levels, *, rate: float = 0.1, block: int = 7) -> Levels:
    """Drops squares from all channels, and scales up the rest (Ghiasi et al., 2018)."""

    def perturb(x: Array, draw: Array) -> Array:
        size = min(block, *draw.shape)
        corners = draw[size - 1 :, size - 1 :]
        seeds = (corners < rate * draw.size / (size**2 * corners.size)).astype(jnp.float32)
        kept = 1 - jax.lax.reduce_window(seeds, 0.0, jax.lax.max, (size, size), (1, 1), [(size - 1, size - 1)] * 2)
        return x * (kept * kept.size / jnp.maximum(kept.sum(), 1))[..., None].astype(x.dtype)

    return list(map(perturb, levels, uniform_draws(key, [x.shape[:2] for x in levels])))


def feature_drop(key: PRNGKeyArray, levels: Levels) -> Levels:
    """Zeroes the most active places: those at U(0.7, 0.9) of the strongest, or above."""

    def perturb(x: Array, draw: Array) -> Array:
        activity = x.mean(axis=-1, keepdims=True)
        return x * (activity < (0.7 + 0.2 * draw) * activity.max())

    return list(map(perturb, levels, uniform_draws(key, [()] * len(levels))))


def feature_noise(key: PRNGKeyArray, levels: Levels) -> Levels:
    """Multiplies by U(0.7, 1.3)."""
    draws = uniform_draws(key, [x.shape for x in levels])
    return [x * (0.7 + 0.6 * draw).astype(x.dtype) for x, draw in zip(levels, draws, strict=True)]


def drop_view(key: PRNGKeyArray, levels: Levels) -> Levels:
    """Zeroes one random cube face, the same at every level (Eq. 6)."""
    kept = jnp.arange(6) != jax.random.randint(key, (), 0, 6)
    return [c2e(e2c(x, len(x) // 2) * kept[:, None, None, None], len(x)) for x in levels]


PERTURBATIONS: dict[str, Callable[[PRNGKeyArray, Levels], Levels]] = {
    "dropout": dropout,
    "spatial_dropout": spatial_dropout,
    "drop_block": drop_block,
    "feature_drop": feature_drop,
    "feature_noise": feature_noise,
    "drop_view": drop_view,
}
