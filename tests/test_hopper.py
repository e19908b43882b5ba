"""The Pallas kernels against the plain forms: simulated, or on a GPU as docs/benchmarks.md describes."""

from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import simulated_gpu
from flax.traverse_util import flatten_dict, unflatten_dict
from helpers import correlation, random_like

from sal360_jax.models import hopper
from sal360_jax.models.architectures import MRGANArchitecture
from sal360_jax.models.hopper import kernels
from sal360_jax.models.mrgan360 import Generator
from sal360_jax.models.plain_convolution import plain_conv


@pytest.fixture
def gpu(monkeypatch):
    """A context in which the kernels run."""
    simulated = not hopper.suits(MRGANArchitecture(), jnp.bfloat16)
    if simulated:
        simulated_gpu.install(monkeypatch, kernels)
    with jax.default_matmul_precision("float32" if simulated else "default"):
        yield jax.disable_jit(simulated)


def on_cpu(function, *arguments):
    with jax.default_device(jax.devices("cpu")[0]):
        return jax.device_get(jax.jit(function)(*arguments))


def error(ours, reference):
    return np.linalg.norm(np.asarray(ours, "f") - reference) / np.linalg.norm(reference)


def store_and_sum(products, *_):
    return products, products


def store(products, *_):
    return products, []


# Heights and dilations that give neighbouring rows, rows a period apart, and slabs of three separate bands.
@pytest.mark.parametrize("height, dilation, planes", [(24, 1, 3), (32, 4, 1), (16, 6, 2), (24, 16, 3)])
def test_convolution_and_its_gradients(gpu, height, dilation, planes):
    random, wide = np.random.default_rng(0), 32 * planes
    shapes = [(2, height, 24, 32), (2, 3, 3, 32, wide), (2, height, 24, wide)]
    x, weights, gradient = (random.normal(size=shape).astype(jnp.bfloat16) for shape in shapes)

    def plain(x, weights, gradient):
        def each(x, weights):
            return jnp.concatenate([plain_conv(x[i, None], weights[i], dilation=dilation) for i in range(2)])

        result, backward = jax.vjp(each, x, weights)
        return result, result.sum(axis=(1, 2)), *backward(gradient)

    expected = on_cpu(plain, *(value.astype("f") for value in (x, weights, gradient)))
    with gpu:
        forward, backward = kernels.Product(x, weights, dilation), kernels.Product(gradient, weights, dilation, True)
        (result,), sums = kernels.convolve(store_and_sum, [forward], outputs=(planes,), sums=planes)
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


@pytest.mark.skipif(jax.__version_info__ < (0, 11, 2), reason="the kernels need a newer Pallas")
@pytest.mark.parametrize("batch, shape, dilations", [(6, (192, 256), (1, 16)), (200, (40, 8), (3, 9))])
def test_the_kernels_lower_for_a_gpu_within_its_shared_memory(batch, shape, dilations):
    generator = Generator(MRGANArchitecture(*shape, dilations=dilations, stages=2), fused=True)
    images = jax.ShapeDtypeStruct((batch, *shape, 3), jnp.bfloat16)
    gradient = jax.jit(jax.grad(lambda variables, images: generator.apply(variables, images).sum()))
    traced = gradient.trace(jax.eval_shape(generator.init, jax.random.key(0), images), images)
    assert "mosaic_gpu" in traced.lower(lowering_platforms=("cuda",)).as_text()


def test_without_a_hopper_gpu_the_plain_form_runs(monkeypatch):
    monkeypatch.delenv("SAL360_HOPPER_KERNELS", raising=False)
    monkeypatch.setattr(jax, "__version_info__", (0, 11, 2))
    for capability in ("8.0", "9.0", "10.0"):
        monkeypatch.setattr(jax, "local_devices", lambda found=capability: [SimpleNamespace(compute_capability=found)])
        assert hopper.suits(MRGANArchitecture(), jnp.bfloat16) == (capability == "9.0")
        assert not hopper.suits(MRGANArchitecture(), jnp.float32)
        assert not hopper.suits(MRGANArchitecture(cell="lstm"), jnp.bfloat16)
