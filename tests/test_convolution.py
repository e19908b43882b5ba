import jax
import numpy as np
import pytest
from helpers import obvious_conv

from sal360_jax.models.convolution import conv, spatial_max, spatial_mean
from sal360_jax.models.cpu_convolution import suits_row_winograd, suits_winograd


def layer(*shape, size=3):
    random, channels = np.random.default_rng(0), shape[-1]
    return (random.normal(size=each).astype("f") for each in (shape, (size, size, channels, channels + 2)))


def assert_equals_the_obvious_form(x, kernel, **options):
    def results(function, x, kernel):
        y, backward = jax.vjp(lambda x, kernel: function(x, kernel, **options), x, kernel)
        return y, *backward(np.random.default_rng(1).normal(size=y.shape).astype("f"))

    both = [jax.jit(results, static_argnums=0)(function, x, kernel) for function in (conv, obvious_conv)]
    for ours, plain in zip(*both, strict=True):
        np.testing.assert_allclose(ours, plain, atol=3e-5 * np.abs(plain).max())


@pytest.mark.parametrize("wrap", [False, True])
@pytest.mark.parametrize("dilation, channels", [(1, 3), (3, 3), (8, 3), (18, 3), (1, 128)])
def test_convolution_and_its_gradients_equal_the_obvious_form(each_form, dilation, channels, wrap):
    x, kernel = layer(6, 8, 12, channels)
    assert suits_winograd(x, kernel, dilation=dilation) == (channels == 128)
    assert_equals_the_obvious_form(x, kernel, dilation=dilation, wrap=wrap)


@pytest.mark.parametrize("wrap", [False, True])
@pytest.mark.parametrize("height, dilation", [(24, 1), (23, 1), (35, 3), (36, 6)])
def test_winograd_on_rows_equals_the_obvious_form(height, dilation, wrap):
    x, kernel = layer(2, height, 45, 17)
    assert suits_row_winograd(x, kernel, dilation)
    assert_equals_the_obvious_form(x, kernel, dilation=dilation, wrap=wrap)


@pytest.mark.parametrize("stride, channels", [(1, 4), (2, 4), (2, 6)])
def test_pointwise_convolution_equals_the_obvious_form(each_form, stride, channels):
    assert_equals_the_obvious_form(*layer(2, 5, 6, channels, size=1), stride=stride)


@pytest.mark.parametrize("size, channels, wrap", [(7, 3, False), (7, 3, True), (3, 17, False), (3, 17, True)])
def test_strided_convolution_equals_the_obvious_form(size, channels, wrap):
    assert_equals_the_obvious_form(*layer(2, 9, 12, channels, size=size), stride=2, wrap=wrap)


@pytest.mark.parametrize("wrap", [False, True])
def test_the_stem_equals_the_obvious_form(each_form, wrap):
    assert_equals_the_obvious_form(*layer(2, 10, 12, 3, size=7), stride=2, wrap=wrap)


def test_spatial_mean_is_the_mean():
    x, _ = layer(2, 5, 6, 4)
    np.testing.assert_allclose(spatial_mean(x), x.mean(axis=(1, 2), keepdims=True), atol=1e-6)


def test_spatial_max_and_its_gradient_equal_the_obvious_form():
    x, _ = layer(2, 5, 6, 4)
    forms = spatial_max, lambda x: x.max(axis=(1, 2), keepdims=True)
    ours, plain = (jax.value_and_grad(lambda x, form=form: (form(x) ** 3).sum())(x) for form in forms)
    jax.tree.map(np.testing.assert_array_equal, ours, plain)
