"""The state from which a new run starts."""

from typing import Any

import jax
from jax.interpreters.partial_eval import dce_jaxpr

from sal360_jax.inference.model_file import SavedModel, require_same_shapes
from sal360_jax.ops import dispatch
from sal360_jax.training.compiling import pausing_garbage_collection
from sal360_jax.training.recipe import MODEL, Recipe, State


def first_state(recipe: Recipe, start_model: SavedModel | None = None) -> State:
    """In NumPy. Weights come from `start_model`, or else from the recipe's backbone; their modules draw the rest."""
    program, shapes = _traced(recipe)
    if start_model:
        require_same_shapes(shapes.model_weights(), start_model.weights, recipe.config.init_from)
    known = start_model.weights if start_model else recipe.pretrained_weights(shapes.model_weights())
    given: Any = {MODEL + name: x for name, x in known.items()}
    leaves, structure = jax.tree.flatten(shapes._replace(weights=shapes.weights | given))
    # Only what leads to the missing arrays is run, and step by step: a GPU takes minutes to compile it as a whole.
    missing = [isinstance(leaf, jax.ShapeDtypeStruct) for leaf in leaves]
    draws, _ = dce_jaxpr(program.jaxpr, missing, instantiate=True)
    drawn = iter(jax.device_get(jax.core.eval_jaxpr(draws, program.consts, jax.random.key(recipe.config.seed))))
    return jax.tree.unflatten(
        structure, [next(drawn) if lacks else x for x, lacks in zip(leaves, missing, strict=True)]
    )


def state_shapes(recipe: Recipe) -> State:
    return _traced(recipe)[1]


def _traced(recipe: Recipe) -> tuple[Any, State]:
    with dispatch.reference_mode(), pausing_garbage_collection():  # The plain forms are the quickest to trace.
        return jax.make_jaxpr(recipe.initial_state, return_shape=True)(jax.random.key(0))
