"""sal360 encode"""

import argparse

from sal360_jax.cli.process import unwinding_on_sigterm
from sal360_jax.inference.encoding import encode


def run(arguments: argparse.Namespace) -> None:
    names = ("model", "crf", "codec", "strength", "fps", "projection", "overwrite")
    with unwinding_on_sigterm():
        encode(arguments.video, arguments.out, **{name: getattr(arguments, name) for name in names})
    before, after = (path.stat().st_size / 1e6 for path in (arguments.video, arguments.out))
    print(f"Wrote {arguments.out}: {after:,.2f} MB, from {before:,.2f} MB.")
    if after > before:
        print("It is the larger, since the video was compressed harder than this --crf asks for. Try a higher one.")
