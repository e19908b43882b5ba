"""Both networks in plain PyTorch, written from the papers. Tensors are [batch, channels, height, width].

`geometry`, `vfnet`, `mrgan360`, `losses` and `steps` import nothing from the JAX side.
"""
