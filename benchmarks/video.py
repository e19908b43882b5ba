"""Times the commands on a video, beside decoding it alone: python -m benchmarks.video PANORAMA [--seconds 60]"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import av
import numpy as np

from sal360_jax.data_pipeline.pictures import read_picture

RATE, CLIP_SECONDS = 30, 2
DECODE = """import av, collections, sys
file = av.open(sys.argv[1])
file.streams.video[0].cctx.thread_type = "AUTO"
collections.deque(file.decode(video=0), 0)"""


def write_clip(picture: Path, path: Path, height: int) -> None:
    """The panorama sways, under a sensor's grain, at a camera's rate of bits: 50 million a second in 4K."""
    pixels = av.VideoFrame.from_ndarray(read_picture(picture, (height, 2 * height)), "rgb24").reformat(format="yuv444p")
    planes = np.minimum(pixels.to_ndarray(), 247)
    grain = np.random.default_rng(0).integers(0, 8, (2 * height, 2 * height), np.uint8)
    with av.open(path, "w") as file:
        stream = file.add_stream("libx264", RATE, {"preset": "superfast"}, width=2 * height, height=height)
        stream.cctx.bit_rate, stream.cctx.thread_type = round(50e6 * (height / 1920) ** 2), "AUTO"
        for index in range(RATE * CLIP_SECONDS):
            frame = np.roll(planes, round(height / 40 * np.sin(2 * np.pi * index / RATE / CLIP_SECONDS)), axis=2)
            frame[0] += grain[index * 7 % height :][:height]
            file.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "yuv444p")))
        file.mux(stream.encode())


def repeat(clip: Path, path: Path, times: int) -> None:
    with av.open(path, "w") as file:
        for number in range(times):
            with av.open(clip) as source:
                stream = file.streams[0] if number else file.add_stream_from_template(source.streams.video[0])
                for packet in source.demux(video=0):
                    if packet.pts is not None and packet.dts is not None:
                        shift = round(number * CLIP_SECONDS / float(packet.time_base))
                        packet.pts, packet.dts = packet.pts + shift, packet.dts + shift
                        packet.stream = stream  # type: ignore[assignment]
                        file.mux(packet)


def report(title: str, *arguments: object, cache: Path) -> None:
    start, settings = time.perf_counter(), os.environ | {"JAX_COMPILATION_CACHE_DIR": str(cache)}
    program = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL, env=settings)
    _, status, usage = os.wait4(program.pid, 0)
    if status:
        sys.exit(f"{title} failed")
    print(f"| {title} | {time.perf_counter() - start:.1f} s | {usage.ru_maxrss / 1e6:.2f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("panorama", type=Path)
    parser.add_argument("--seconds", type=int, default=60)
    parser.add_argument("--height", type=int, default=1920)
    parser.add_argument("--model", default="vfnet")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        clip, video, out, cache = (Path(name, part) for part in ("clip.mp4", "video.mp4", "out", "cache"))
        with ProcessPoolExecutor(1) as pool:  # A child's peak of memory starts at its parent's.
            pool.submit(write_clip, arguments.panorama, clip, arguments.height).result()
        repeat(clip, video, arguments.seconds // CLIP_SECONDS)
        options = ["--model", arguments.model, "--out"]
        predict, encode = (["-m", "sal360_jax", command] for command in ("predict", "encode"))
        print("| Work | Time | Peak GB |\n|---|---|---|")
        report("Decoding alone", "-c", DECODE, video, cache=cache)
        for title in ("`predict`, with empty caches", "`predict`"):
            report(title, *predict, video, *options, out, cache=cache)
        report("`predict --overlay`, the clip", *predict, clip, "--overlay", *options, out, cache=cache)
        for strength in (0, 1):
            line = [*encode, clip, "--strength", strength, *options, out / "a.mp4"]
            report(f"`encode --strength {strength}`, the clip", *line, cache=cache)


if __name__ == "__main__":
    main()
