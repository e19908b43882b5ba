"""sal360 compare"""

import argparse

from sal360_jax.cli.convert import read_either_format, require_torch


def run(arguments: argparse.Namespace) -> None:
    require_torch()
    from sal360_jax.torch_reference.comparison import layer_differences

    differences = layer_differences(read_either_format(arguments.model), arguments.picture)
    width = max(map(len, differences))
    print(f"{'layer':{width}}  largest difference / largest value, in float32")
    for name, difference in differences.items():
        print(f"{name:{width}}  {difference:.1e}")
    print(f"\nThe worst is {max(differences.values()):.1e}, at {max(differences, key=differences.__getitem__)}.")
