"""The state from which a new run starts."""

import functools
import zlib

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from sal360_jax.inference import backbone
from sal360_jax.inference.model_file import SavedModel, require_same_shapes
from sal360_jax.models.layers import he_normal
from sal360_jax.runtime import pausing_garbage_collection
from sal360_jax.training.recipe import MODEL, Recipe, State


def first_state(recipe: Recipe, start_model: SavedModel | None = None) -> State:
    """In NumPy. Weights come from `start_model`, or else from the recipe's backbone; the rest are new."""
    known = start_model.weights if start_model else recipe.pretrained_weights()
    key = jax.random.key(recipe.config.seed)
    with pausing_garbage_collection():
        state = jax.device_get(jax.jit(functools.partial(_with_blank_kernels, recipe))(key))
    own = state.model_weights()
    if start_model:
        require_same_shapes(own, known, recipe.config.init_from)
    elif known:
        require_same_shapes({name: x for name, x in own.items() if backbone.SCOPE in name}, known, "backbone")
    given = {MODEL + name: x for name, x in known.items()}
    drawn = {
        name: _draw(key, np.uint32(zlib.crc32(name.encode())), x.shape)
        for name, x in state.weights.items()
        if _is_kernel(name) and name not in given
    }
    return state._replace(weights=state.weights | jax.device_get(drawn) | given)


def _is_kernel(name: str) -> bool:
    return name.endswith(".kernel")


def _with_blank_kernels(recipe: Recipe, key: PRNGKeyArray) -> State:
    """Hundreds of draws in one program take minutes to compile for a GPU. `_draw` is compiled once for each shape."""
    state = recipe.initial_state(key)
    return state._replace(weights={n: jnp.zeros_like(x) if _is_kernel(n) else x for n, x in state.weights.items()})


@functools.partial(jax.jit, static_argnames="shape")
def _draw(key: PRNGKeyArray, layer: np.uint32, shape: tuple[int, ...]) -> Array:
    return he_normal(jax.random.fold_in(key, layer), shape)
