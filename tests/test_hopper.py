"""The Pallas kernels against the plain forms: simulated, or on a GPU as docs/benchmarks.md describes."""

import contextlib
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import simulated_gpu
from flax.traverse_util import flatten_dict, unflatten_dict
from helpers import correlation, random_like

from sal360_jax.models import fusing, mrgan360
from sal360_jax.models.architectures import MRGANArchitecture
from sal360_jax.models.mrgan360 import Generator
from sal360_jax.ops import dispatch
from sal360_jax.ops.hopper import kernels, planes
from sal360_jax.ops.plain_convolution import plain_conv

HOPPER = dispatch.Forms("gpu", hopper=True)


@pytest.fixture
def gpu(monkeypatch):
    """A context in which the kernels run."""
    simulated = not dispatch.current().hopper
    if simulated:
        simulated_gpu.install(monkeypatch, kernels)

    @contextlib.contextmanager
    def context():
        precision = jax.default_matmul_precision("float32" if simulated else "default")
        with dispatch.using(HOPPER), jax.disable_jit(simulated), precision:
            yield

    return context()


def on_cpu(function, *arguments):
    with jax.default_device(jax.devices("cpu")[0]), dispatch.reference_mode():
        return jax.device_get(jax.jit(function)(*arguments))


def error(ours, reference):
    return np.linalg.norm(np.asarray(ours, "f") - reference) / np.linalg.norm(reference)


def store_and_sum(products, *_):
    return products, products


def store(products, *_):
    return products, []


# Heights and dilations that give neighbouring rows, rows a period apart, and slabs of three separate bands.
@pytest.mark.parametrize("height, dilation, count", [(24, 1, 3), (32, 4, 1), (16, 6, 2), (24, 16, 3)])
def test_convolution_and_its_gradients(gpu, height, dilation, count):
    random, wide = np.random.default_rng(0), 32 * count
    shapes = [(2, height, 24, 32), (2, 3, 3, 32, wide), (2, height, 24, wide)]
    x, weights, gradient = (random.normal(size=shape).astype(jnp.bfloat16) for shape in shapes)

    def plain(x, weights, gradient):
        def each(x, weights):
            return jnp.concatenate([plain_conv(x[i, None], weights[i], dilation=dilation) for i in range(2)])

        result, backward = jax.vjp(each, x, weights)
        return result, result.sum(axis=(1, 2)), *backward(gradient)

    expected = on_cpu(plain, *(value.astype("f") for value in (x, weights, gradient)))
    with gpu:
        forward, backward = planes.Product(x, weights, dilation), planes.Product(gradient, weights, dilation, True)
        (result,), sums = kernels.convolve(store_and_sum, [forward], outputs=(count,), sums=count)
        (x_gradient,), _ = kernels.convolve(store, [backward], outputs=(1,))
        found = result, sums.reshape(2, -1), x_gradient, kernels.kernel_gradient(x, gradient, wide, dilation)
    assert max(map(error, found, expected)) < 0.004  # The rounding of a result to bfloat16.


def test_generator_and_its_gradients(gpu):
    architecture, random = MRGANArchitecture(16, 8, dilations=(1, 2), stages=3), np.random.default_rng(0)
    images, target = random.random((2, 16, 8, 3), "f"), random.random((3, 2, 16, 8), "f")
    weights = random_like(
        flatten_dict(jax.eval_shape(Generator(architecture).init, jax.random.key(0), images), sep=".")
    )
    weights = {name: 2 * x if name.endswith("w.kernel") else x for name, x in weights.items()}

    def run(fused):
        def maps(weights):
            return Generator(architecture, fused).apply(unflatten_dict(weights, sep="."), images.astype(dtype))

        dtype = jnp.bfloat16 if fused else jnp.float32
        return lambda weights: (maps(weights), jax.grad(lambda w: (maps(w) * target).sum())(weights))

    expected_maps, expected = on_cpu(run(False), weights)
    with gpu:
        maps, found = jax.jit(run(True))(weights)
    assert correlation(maps, expected_maps) > 0.999 and error(maps, expected_maps) < 0.004
    errors = {name: error(found[name], x) for name, x in expected.items()}
    assert max(errors.values()) < 0.06, errors


@pytest.mark.parametrize("batch, shape, dilations", [(6, (192, 256), (1, 16)), (200, (40, 8), (3, 9))])
def test_the_kernels_lower_for_a_gpu_within_its_shared_memory(batch, shape, dilations):
    generator = Generator(MRGANArchitecture(*shape, dilations=dilations, stages=2), fused=True)
    images = jax.ShapeDtypeStruct((batch, *shape, 3), jnp.bfloat16)
    gradient = jax.jit(jax.grad(lambda variables, images: generator.apply(variables, images).sum()))
    with dispatch.using(HOPPER):
        traced = gradient.trace(jax.eval_shape(generator.init, jax.random.key(0), images), images)
    assert "mosaic_gpu" in traced.lower(lowering_platforms=("cuda",)).as_text()


@pytest.mark.parametrize("capability", ["8.0", "9.0", "10.0"])
def test_only_a_hopper_gpu_gets_the_kernels_and_only_if_wanted(monkeypatch, capability):
    monkeypatch.delenv("SAL360_HOPPER_KERNELS", raising=False)
    monkeypatch.setattr(jax, "__version_info__", (0, 11, 2))
    monkeypatch.setattr(jax, "local_devices", lambda: [SimpleNamespace(compute_capability=capability)])
    assert dispatch.current().hopper == (capability == "9.0")
    with dispatch.reference_mode():
        assert not dispatch.current().hopper
    with monkeypatch.context() as patch:
        patch.setattr(jax, "__version_info__", (0, 12, 2))
        patch.setattr(dispatch, "remark", (said := []).append)
        assert not dispatch.current().hopper and ("have not been tried" in "".join(said)) == (capability == "9.0")
        patch.setenv("SAL360_HOPPER_KERNELS", "1")
        assert dispatch.current().hopper == (capability == "9.0")
    monkeypatch.setenv("SAL360_HOPPER_KERNELS", "0")
    assert not dispatch.current().hopper


@pytest.fixture
def runs_kernels(monkeypatch):
    """Whether a generator would run them on a Hopper GPU. Elsewhere, their own trial is taken as passed."""
    if not dispatch.current().hopper:
        monkeypatch.setattr(fusing, "_kernels_are_right", lambda: True)

    def check(dtype=jnp.bfloat16, **settings):
        fusing._both_forms.clear_cache()  # It does not know of edits.
        generator = Generator(MRGANArchitecture(**{"dilations": (1, 2), "channels": 8} | settings))
        weights = jax.eval_shape(generator.init, jax.random.key(0), jnp.zeros((1, 8, 8, 3)))["params"]["stage"]
        with dispatch.using(HOPPER):
            return fusing.suits(generator, weights, dtype)

    return check


def test_the_kernels_stand_in_for_the_papers_cell_in_bfloat16(runs_kernels):
    assert runs_kernels()
    assert not runs_kernels(jnp.float32) and not runs_kernels(cell="lstm") and not runs_kernels(channels=40)


@pytest.mark.slow
def test_they_stand_in_at_the_papers_size_too(runs_kernels):
    assert runs_kernels(**vars(MRGANArchitecture()))


class SlightlyWeaker(mrgan360.ConvGRU):
    def __call__(self, x, state):
        return (0.99 * super().__call__(x, state)[0],)


class Truncated(mrgan360.ConvGRU):
    """Gives the same maps, and other gradients."""

    def __call__(self, x, state):
        return super().__call__(x, jax.lax.stop_gradient(state))


@pytest.mark.parametrize(
    "cell, cause", [(SlightlyWeaker, "changed"), (Truncated, "changed"), (mrgan360.ConvRNN, "failed")]
)
def test_an_edited_cell_runs_itself_and_says_so(runs_kernels, monkeypatch, cell, cause):
    messages = []
    monkeypatch.setattr(fusing.log, "warning", lambda *message: messages.append(message))
    monkeypatch.setitem(mrgan360.CELLS, "gru", cell)
    assert not runs_kernels()
    assert len(messages) == 1 and cause in messages[0][1]


def test_the_kernels_own_trial_tells_right_from_wrong(gpu, monkeypatch):
    with gpu:
        assert fusing._kernels_are_right.__wrapped__()
        monkeypatch.setattr(kernels, "kernel_gradient", lambda *arguments: 1.05 * planes.kernel_gradient(*arguments))
        assert not fusing._kernels_are_right.__wrapped__()
