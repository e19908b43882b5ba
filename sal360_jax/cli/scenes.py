"""sal360 scenes"""

import argparse
import itertools

from sal360_jax.data_pipeline.errors import require
from sal360_jax.data_pipeline.outputs import Outputs
from sal360_jax.synthetic.headset import log_files
from sal360_jax.synthetic.scenes import scene_files


def run(arguments: argparse.Namespace) -> None:
    out, outputs = arguments.out, Outputs("scenes", overwrite=arguments.overwrite)
    # Simulated gaze must not slip into a real dataset.
    is_own = not out.exists() or (out / "simulated.txt").exists() or not any(out.iterdir())
    require(is_own or arguments.overwrite, f"{out}: holds other files; write elsewhere, or add --overwrite")
    files = {"simulated.txt": b"These scenes are rendered, and their gaze is simulated.\n"}
    logs = log_files("test", arguments.count, arguments.observers or 0)
    for name, content in itertools.chain(files.items(), scene_files("test", arguments.count), logs):
        outputs.write(out / name, content)
    print(f"Wrote {arguments.count} rendered scenes with simulated gaze to {arguments.out}. Training never sees them.")
