"""From a JAX function to an ONNX graph. jax2onnx does that too, but cannot be installed beside our Orbax."""
