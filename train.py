"""Trains a network: python train.py --config=configs/vfnet.py. The same program as `sal360 train`."""

import sys

from sal360_jax.cli.main import main
from sal360_jax.huge_pages import restart_with_huge_pages

if __name__ == "__main__":
    restart_with_huge_pages()
    sys.exit(main(["train", *sys.argv[1:]]))
