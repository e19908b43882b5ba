"""Inputs that all sides share."""

import itertools
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from jaxtyping import UInt8
from PIL import Image

from benchmarks.rows import Call


def write_inputs(folder: Path) -> None:
    """Rendered scenes with maps, a long log, and an 8K JPEG with a photograph's grain. Links make larger folders."""
    from sal360_jax.cli.main import main
    from sal360_jax.synthetic.headset import simulate_log
    from sal360_jax.synthetic.scenes import write_scenes

    for part in ("train", "unlabelled"):
        write_scenes(folder / part, part, 16)
    main(["density", f"{folder}/train/fixations", f"--out={folder}/train/maps", "--size=512x256"])
    for kind in ("images", "maps", "fixations"):
        files = sorted((folder / "train" / kind).glob("train_*"))
        (folder / "scored" / kind).mkdir(parents=True)
        for number, file in zip(range(100), itertools.cycle(files)):
            (folder / "scored" / kind / f"{number}{file.suffix}").hardlink_to(file)
    random = np.random.default_rng(0)
    targets = np.column_stack([random.normal(0, 15, 20_000).cumsum(), random.normal(0, 10, 20_000)])
    (folder / "log.csv").write_bytes(simulate_log(random, targets))
    large = np.asarray(Image.open(folder / "train/images/train_000.jpg").resize((8192, 4096)))
    Image.fromarray(np.minimum(large, 239) + pixels(4096, 8192, 1) // 16).save(folder / "8k.jpg", quality=90)
    for name, count in [("one", 1), ("8k", 40)]:
        (folder / name).mkdir()
        for number in range(count):
            (folder / name / f"{number}.jpg").hardlink_to(folder / "8k.jpg")


def pixels(*shape: int) -> UInt8[np.ndarray, "..."]:
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


def command(*arguments: str) -> Call:
    """Runs Python with these arguments, in which {out} is a new folder each time.

    The call gives the seconds after which the program reported each of its training steps, if it has any.
    """

    def call() -> dict[int, float]:
        with tempfile.TemporaryDirectory() as out:
            start, line = time.perf_counter(), [sys.executable, *(text.replace("{out}", out) for text in arguments)]
            with subprocess.Popen(line, stdout=subprocess.PIPE, text=True) as program:
                found = (re.search(r"step (\d+)/", text) for text in program.stdout or ())
                reports = {int(match[1]): time.perf_counter() - start for match in found if match}
        if program.returncode:
            raise subprocess.CalledProcessError(program.returncode, line)
        return reports

    return call


if __name__ == "__main__":
    write_inputs(Path(sys.argv[1]))
