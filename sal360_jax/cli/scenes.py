"""sal360 scenes"""

import argparse

from sal360_jax.training.scenes import write_scenes


def run(arguments: argparse.Namespace) -> None:
    write_scenes(arguments.out, "test", arguments.count)
    print(f"Wrote {arguments.count} rendered scenes with simulated gaze to {arguments.out}. Training never sees them.")
