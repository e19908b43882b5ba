"""Files to NumPy batches. Imports neither JAX nor `sal360_jax`."""
