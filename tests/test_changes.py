"""What a researcher edits, or brings in a config, is what trains."""

import dataclasses
import functools
import json
import shutil
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import (
    MRGAN,
    TOY,
    config_spec,
    random_batch,
    random_state,
    relative_error,
    tiny_recipe,
    train_arguments,
    write,
)

from sal360_jax import registry
from sal360_jax.models import mrgan360
from sal360_jax.ops import dispatch
from sal360_jax.recipes import examples, objectives
from sal360_jax.training.first_state import first_state
from sal360_jax.training.optimizer import Optimizer
from sal360_jax.training.own_code import describe
from sal360_jax.training.recipe import AXIS, Clock


def own_gradients(recipe):
    """The generator's, and the discriminator's."""
    weights, records = random_state(recipe).weights, random_batch(recipe.phases()[1], 1)["labelled"]

    def of(records):
        views = jax.vmap(functools.partial(examples.panorama_view, shape=(16, 16)))(records)
        return recipe.gradients(weights, views, adversarial=True)[0]

    found = jax.jit(jax.vmap(of, axis_name=AXIS))(jax.tree.map(lambda x: x[None], records))
    return [{name: x for name, x in found.items() if name.startswith(own)} for own in ("model", "discriminator")]


def small_mrgan():
    return tiny_recipe(MRGAN, **{"model.dilations": 1, "precision": "float32"})


@functools.cache
def unedited():
    with dispatch.reference_mode():
        return own_gradients(small_mrgan())


def squared_error(prediction, density, fixated):
    return jnp.square(prediction - density).mean((-2, -1))


class Forgetful(mrgan360.ConvGRU):
    def __call__(self, x, state):
        return super().__call__(x, (state[0] / 2,))


EDITS = {
    "saliency_loss": (squared_error, [True, False]),
    "generator_loss": (lambda logits: -1e3 * jax.nn.log_sigmoid(logits).sum(axis=0), [True, False]),
    "discriminator_loss": (lambda real, fake: jnp.square(real - 1) + jnp.square(fake).sum(axis=0), [False, True]),
}


@pytest.mark.parametrize("name", EDITS)
def test_an_edited_loss_changes_its_own_networks_gradient_and_no_other(monkeypatch, name):
    before, (function, expected) = unedited(), EDITS[name]
    monkeypatch.setattr(objectives, name, function)
    errors = list(map(relative_error, own_gradients(small_mrgan()), before))
    assert all(error > 0.05 if changes else error < 1e-3 for error, changes in zip(errors, expected, strict=True)), (
        errors
    )


def test_a_configs_loss_and_an_edited_cell_act_alike_in_all_forms(monkeypatch):
    before, found = unedited()[0], []
    recipe = small_mrgan()
    recipe.config.loss = squared_error
    recipe = type(recipe)(recipe.config, recipe.roles)
    with dispatch.reference_mode():
        with_loss = own_gradients(recipe)[0]
    monkeypatch.setitem(mrgan360.CELLS, "gru", Forgetful)
    for forms in (dispatch.Forms("cpu", plain=True), dispatch.Forms("cpu"), dispatch.Forms("gpu")):
        with dispatch.using(forms):
            found.append(own_gradients(recipe)[0])
    assert relative_error(with_loss, before) > 0.05 and relative_error(found[0], with_loss) > 0.01
    assert max(relative_error(each, found[0]) for each in found[1:]) < 1e-4


@pytest.mark.parametrize("moved, still", [("model", "discriminator"), ("discriminator", "model")])
def test_each_update_moves_only_its_own_network(moved, still):
    recipe = small_mrgan()
    state, optimizer = random_state(recipe), getattr(recipe, f"{moved.replace('model', 'generator')}_optimizer")
    gradients = {name: x[0] for part in unedited() for name, x in part.items()}
    after = jax.jit(optimizer.update)(state, gradients, Clock(0.0, 9.0)).weights
    changed = {name.partition(".")[0] for name, x in state.weights.items() if not np.array_equal(after[name], x)}
    assert changed == {moved} and any(name.startswith(still) for name in after)


def test_an_optax_optimizer_sees_names_and_shapes_and_keeps_the_schedule_and_the_factors():
    def only_kernels(rate):
        labels = {"kernel": optax.sgd(rate), "other": optax.set_to_zero()}
        return optax.partition(
            labels, lambda w: {n: "kernel" if w[n].ndim > 1 and "kernel" in n else "other" for n in w}
        )

    recipe = tiny_recipe(TOY)
    recipe.config.optimizer.custom = only_kernels
    optimizer = Optimizer("toy", recipe.config.optimizer, lambda name: 10 if "logit" in name else 1)
    state = random_state(recipe)
    state = state._replace(optimizers=optimizer.init(state.weights))
    after = jax.jit(optimizer.update)(state, jax.tree.map(np.ones_like, state.weights), Clock(3.0, 4.0)).weights
    for name, x in state.weights.items():
        factor = name.endswith("kernel") * (10 if "logit" in name else 1)
        np.testing.assert_allclose(x - after[name], factor * 0.05 * 0.25**0.9, atol=1e-6, err_msg=name)


def test_the_rate_warms_up_and_then_falls():
    optimizer = tiny_recipe(TOY).optimizer
    rates = [optimizer.learning_rate(Clock(*np.float32([step, 10]))) for step in (0, 1, 9)]
    np.testing.assert_allclose(rates, 0.05 * np.array([0.5, 0.9**0.9, 0.1**0.9]), rtol=1e-5)


def test_an_optimizer_may_keep_a_random_key():
    recipe = tiny_recipe(TOY)
    recipe.config.optimizer.custom = functools.partial(optax.noisy_sgd, key=0)
    states = [first_state(recipe)]
    for _ in range(2):
        zeros = jax.tree.map(np.zeros_like, states[0].weights)
        states.append(jax.device_get(jax.jit(recipe.optimizer.update)(states[-1], zeros, Clock(3.0, 4.0))))
    noises = np.diff([state.weights["model.params.logit.kernel"].ravel() for state in states], axis=0)
    assert noises.all() and len(set(np.round(noises[0] / noises[1], 3))) > 1


@dataclasses.dataclass
class Scaled:
    factor: object

    def __call__(self, x):
        return self.factor * x


def test_functions_that_differ_in_source_or_in_any_value_are_told_apart():
    def variants():
        for value in (0.5, 0.6, np.ones(2000), np.arange(2000) != 1000, Scaled(1), Scaled(2), jax.random.key(0)):
            yield from [Scaled(value), Scaled(value).__call__, functools.partial(optax.lion, b1=value)]
            yield from [lambda x, value=value: value * x, (lambda held: lambda x: held * x)(value)]
            yield eval("lambda x: x * WEIGHT", {"WEIGHT": value})
        yield from [optax.lion, optax.adam]
        yield lambda x: x + 1
        yield lambda x: x + 2
        for made in (optax.sgd(1, 0.5), optax.sgd(1, 0.6)):
            yield lambda rate, made=made: optax.chain(made, optax.scale(rate))

    first, second = list(variants()), list(variants())
    assert len(set(map(describe, first))) == len(first)
    assert list(map(describe, first)) == list(map(describe, second))  # Nothing depends on an address.


def test_an_edited_network_is_not_resumed(sal360, scenes, tmp_path, monkeypatch):
    monkeypatch.setattr(registry, "NETWORKS", dict(registry.NETWORKS))
    source, arguments = Path(config_spec(TOY)).read_text(), train_arguments(TOY, scenes, tmp_path / "run")
    assert sal360(*arguments, f"--config={write(tmp_path / 'a.py', source)}")[0] == 0
    assert sal360(*arguments, f"--config={write(tmp_path / 'b.py', source + '# Moved.')}")[0] == 0
    edited = write(tmp_path / "c.py", source.replace("nn.tanh", "nn.relu"))
    assert "differs in own_code" in sal360(*arguments, f"--config={edited}")[2]


def test_a_run_with_own_code_resumes_under_another_python(sal360, trained, scenes, tmp_path):
    run = shutil.copytree(trained(TOY), tmp_path / "run")
    record = json.loads((run / "config.json").read_text())
    del record["python"]  # As in a released run's record.
    write(run / "config.json", json.dumps(record | {"own_code": "0123abcd"}))
    assert "differs in seed" in sal360(*train_arguments(TOY, scenes, run, seed=1))[2]
    status, printed, remarks = sal360(*train_arguments(TOY, scenes, run, steps=9))
    assert status == 0 and "Resuming from step 8" in printed and "another Python" in remarks


def test_a_class_is_described_alike_after_its_annotations_are_read():
    class Scale:
        factor: float = 2.0

    before = describe(Scale)
    assert Scale.__annotations__ == {"factor": float} and describe(Scale) == before
