import gc

import jax
import numpy as np
import pytest
from helpers import MRGAN, TINY, VFNET, correlation

from sal360_jax.training.config import load_config
from sal360_jax.training.first_state import first_state
from sal360_jax.training.run import RECIPES


def recipe(network, variant="quick", **settings):
    config = load_config(f"{network}:{variant}", {key: str(x) for key, x in (TINY[network] | settings).items()})
    return RECIPES[network](config, RECIPES[network].scene_roles)


def standardised_kernels(state):
    """He's initialisation makes these standard normal."""
    kernels = {name: x for name, x in state.weights.items() if name.endswith("kernel")}
    return np.concatenate([x.ravel() * np.sqrt(np.prod(x.shape[:-1]) / 2) for _, x in sorted(kernels.items())])


@pytest.mark.parametrize("network, variant", [(VFNET, "quick,ac,no_multilevel"), (MRGAN, "quick")])
def test_the_first_state_is_distributed_as_flax_would_draw_it(network, variant):
    ours = first_state(recipe(network, variant))
    flax = jax.device_get(jax.jit(recipe(network, variant).initial_state)(jax.random.key(1)))
    assert gc.isenabled()
    np.testing.assert_equal(ours.optimizers, flax.optimizers)
    others = [{name: x for name, x in state.weights.items() if not name.endswith("kernel")} for state in (ours, flax)]
    np.testing.assert_equal(*others)
    for draws in map(standardised_kernels, (ours, flax)):
        assert draws.all() and (draws.mean(), draws.std()) == pytest.approx((0, 1), abs=0.05)


def test_kernels_depend_on_the_seed_and_the_layer_alone():
    first, reseeded, ablated = (
        first_state(each) for each in (recipe(VFNET), recipe(VFNET, seed=2), recipe(VFNET, "quick,mc"))
    )
    assert abs(correlation(standardised_kernels(first), standardised_kernels(reseeded))) < 0.05
    kernels = [x.tobytes() for name, x in first.weights.items() if name.endswith("kernel")]
    assert len(set(kernels)) == len(kernels)
    np.testing.assert_equal(ablated.weights, {name: first.weights[name] for name in ablated.weights})
