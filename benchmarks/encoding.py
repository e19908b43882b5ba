"""How many bits `sal360 encode` saves at equal quality: python -m benchmarks.encoding DATASET... [--model M]...

Each labelled panorama becomes a video of a camera that turns slowly, and its human map turns with it.
"""

import argparse
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import av
import numpy as np
from jaxtyping import Float, UInt8
from scipy.interpolate import PchipInterpolator

import sal360_jax
from sal360_jax.data_pipeline.layouts import open_dataset
from sal360_jax.data_pipeline.maps import read_map, resize_map
from sal360_jax.data_pipeline.pictures import read_picture
from sal360_jax.geometry.sphere import latitudes
from sal360_jax.inference.predictor import Predictor

SHAPE = (512, 1024)
RATE, FRAMES = 24, 24
STEP = 0.7  # Pixels a frame: 6° a second.
CRFS = (20, 25, 30, 35)


class Remembering(Predictor):
    """The four encodes of a video then run the network once."""

    def __init__(self, name: str) -> None:
        self._model, self._maps = sal360_jax.load(name), dict[int, np.ndarray]()
        self.height, self.calibration = self._model.height, self._model.calibration

    def run(self, pixels: UInt8[np.ndarray, "1 h w 3"]) -> Float[np.ndarray, "1 rows columns"]:
        if (key := hash(pixels.tobytes())) not in self._maps:
            self._maps[key] = self._model.run(pixels)
        return self._maps[key]

    def pure(self) -> Any:
        return self._model.pure()

    def predict_flat(self, picture: Any) -> Any:
        return self._model.predict_flat(picture)


def write_turning(picture: Path, path: Path) -> None:
    """Without loss. A shift of the rows' phases turns by parts of a pixel, and does not blur."""
    spectrum = np.fft.rfft(read_picture(picture, SHAPE).astype(np.float32).transpose(0, 2, 1))
    with av.open(path, "w") as file:
        stream = file.add_stream("libx264", RATE, {"qp": "0", "preset": "ultrafast"}, width=SHAPE[1], height=SHAPE[0])
        for index in range(FRAMES):
            phases = np.exp(-2j * np.pi * np.fft.rfftfreq(SHAPE[1]) * STEP * index).astype(np.complex64)
            pixels = np.fft.irfft(spectrum * phases).round().clip(0, 255).astype(np.uint8).transpose(0, 2, 1)
            file.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24")))
        file.mux(stream.encode())


def luma_and_bytes(path: Path) -> tuple[Float[np.ndarray, "frames h w"], int]:
    with av.open(path) as file:
        packets = list(file.demux(video=0))
        frames = [frame.to_ndarray()[: SHAPE[0]] for packet in packets for frame in packet.decode()]
    return np.array(frames, np.float32), sum(packet.size for packet in packets)


def mean_gap(curves: Sequence[tuple[np.ndarray, np.ndarray]]) -> float:
    """Bjøntegaard's mean of the second curve less the first, over the x that both reach. Each is (x, y)."""
    low, high = max(x.min() for x, _ in curves), min(x.max() for x, _ in curves)
    first, second = (PchipInterpolator(np.sort(x), y[x.argsort()]).integrate(low, high) for x, y in curves)
    return float((second - first) / (high - low))


def measure(picture: Path, truth: Path, models: Sequence[str], folder: Path) -> Float[np.ndarray, "models 3"]:
    """The bits saved at equal gaze-weighted PSNR, and the decibels gained at equal bits: by gaze, and by area."""
    source, out = folder / "source.mp4", folder / "out.mp4"
    write_turning(picture, source)
    area, gaze = np.cos(latitudes(SHAPE[0]))[:, None], resize_map(read_map(truth), SHAPE, wrap=True)
    turning = np.array([np.roll(gaze, round(STEP * index), axis=1) for index in range(FRAMES)])
    weights = [(each * area / (each * area).sum()).astype(np.float32) for each in (turning, np.ones_like(turning))]
    luma, _ = luma_and_bytes(source)

    def curve(**options: Any) -> Float[np.ndarray, "3 crfs"]:
        points = []
        for crf in CRFS:
            sal360_jax.encode(source, out, crf=crf, projection="equirectangular", **options)
            found, size = luma_and_bytes(out)
            errors = np.square(found - luma)
            points.append([np.log(size), *(10 * np.log10(255**2 / (errors * each).sum()) for each in weights)])
        return np.transpose(points)

    plain, results = curve(strength=0), []
    for name in models:
        pair = plain, curve(model=Remembering(name))
        saved = 1 - np.exp(mean_gap([(each[1], each[0]) for each in pair]))
        results.append([saved, *(mean_gap([(each[0], each[kind]) for each in pair]) for kind in (1, 2))])
    return np.array(results)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", nargs="+", type=Path)
    parser.add_argument("--model", action="append", help="default: dino360 and equator")
    arguments = parser.parse_args()
    models = arguments.model or ["dino360", "equator"]
    print(
        "| Dataset | Model | Bits saved: mean (least to most) | Gaze-weighted PSNR | Spherical PSNR |",
        "|---" * 5 + "|",
        sep="\n",
    )
    for dataset in arguments.datasets:
        with tempfile.TemporaryDirectory() as folder:
            samples = open_dataset(dataset).samples
            results = np.array([measure(each.image, each.map, models, Path(folder)) for each in samples if each.map])
        for name, (saved, by_gaze, by_area) in zip(models, results.transpose(1, 2, 0), strict=True):
            bits = f"{saved.mean():.1%} ({saved.min():.0%} to {saved.max():.0%})"
            cells = [
                f"{dataset.name} ({len(saved)})",
                name,
                bits,
                f"{by_gaze.mean():+.2f} dB",
                f"{by_area.mean():+.2f} dB",
            ]
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
