"""The networks, as Flax modules. Features are [batch, height, width, channels]."""
