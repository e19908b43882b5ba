"""Run with four devices: two steps under `jax.pmap` must equal the loop's on one device."""

import sys

import jax
import numpy as np
from helpers import TINY, random_batch, random_state

from sal360_jax import runtime
from sal360_jax.training import devices
from sal360_jax.training.config import load_config
from sal360_jax.training.packing import pack
from sal360_jax.training.recipe import AXIS, Clock
from sal360_jax.training.run import RECIPES

runtime.configure_jax()
network = sys.argv[1]
config = load_config(
    f"{network}:quick", {key: str(value) for key, value in TINY[network].items()} | {"batch_size": "4"}
)
recipe = RECIPES[network](config, ["pretrain", "labelled", "unlabelled"])
phase = recipe.phases()[-1]
state, batch, clock = random_state(recipe), random_batch(phase, 4), Clock(*np.float32([20, 40]))

mesh = jax.sharding.Mesh(jax.devices()[:1], (AXIS,))
single, mapped = devices.parallel_step(phase, mesh), jax.pmap(phase.step, AXIS, in_axes=(0, 0, None))
copies = jax.tree.map(lambda x: np.stack([x] * 4), state)
for _ in range(2):
    packed, expected, _ = jax.device_get(single(pack(state), batch, clock, np.int32([0])))
    state = packed.unpack()
    copies, metrics = jax.device_get(mapped(copies, jax.tree.map(lambda x: x[:, None], batch), clock))
    np.testing.assert_allclose(metrics["loss"], [expected["loss"]] * 4, atol=1e-4)
for name, value in state.weights.items():
    np.testing.assert_allclose(copies.weights[name], [value] * 4, atol=1e-4, err_msg=name)
