"""A fixed resampling as a sparse matrix. Its gradient is then a gather too, where JAX's own would be a slow scatter."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from scipy.sparse import csr_array

_UNROLLED = 8


def resample(matrix: csr_array, pixels: Float[Array, "... n c"]) -> Float[Array, "... m c"]:
    """matrix @ pixels. Integers give float32."""
    product = jax.custom_vjp(lambda values: _product(matrix, values))
    product.defvjp(lambda values: (_product(matrix, values), None), lambda _, g: (_product(matrix.T.tocsr(), g),))
    return product(pixels)


def selection(sources: Int[np.ndarray, "m"], count: int) -> csr_array:
    """The matrix that picks these of `count` pixels."""
    return csr_array((np.ones(len(sources), np.float32), sources, np.arange(len(sources) + 1)), (len(sources), count))


def _product(matrix: csr_array, values: Float[Array, "... n c"]) -> Float[Array, "... m c"]:
    """The few long rows, at poles and edges, are done again apart, so that the rest need little padding."""
    lengths = np.diff(matrix.indptr)
    usual = max(int(np.quantile(lengths, 0.9)), 1) if lengths.max() > 4 else lengths.max()
    result, long = _weighted_sums(matrix, usual, values), np.flatnonzero(lengths > usual)
    if not len(long):
        return result
    sums = _weighted_sums(matrix[long], lengths.max(), values)
    return result.at[..., long, :].set(sums, indices_are_sorted=True, unique_indices=True, mode="promise_in_bounds")


def _weighted_sums(matrix: csr_array, taps: int, values: Float[Array, "... n c"]) -> Float[Array, "... m c"]:
    """Of the first `taps` entries in each row."""
    entries, lasts = matrix.indptr[:-1] + np.arange(taps, dtype=np.int32)[:, None], matrix.indptr[1:] - 1
    is_own, entries = entries <= lasts, np.minimum(entries, lasts)
    sources, weights = matrix.indices[entries].astype(np.int32), (matrix.data[entries] * is_own).astype(np.float32)

    def weighted(source: np.ndarray, weight: np.ndarray) -> Array:
        taken = jnp.asarray(values).at[..., source, :].get(mode="promise_in_bounds", wrap_negative_indices=False)
        return taken * weight[..., None]

    total = sum(map(weighted, sources, weights)) if taps <= _UNROLLED else weighted(sources.T, weights.T).sum(axis=-2)
    return jnp.asarray(total, values.dtype if jnp.issubdtype(values.dtype, jnp.floating) else jnp.float32)
