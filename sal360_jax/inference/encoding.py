"""The same video in fewer bits."""

import contextlib
import os
from pathlib import Path

from sal360_jax import checks, registry
from sal360_jax.data_pipeline.errors import require
from sal360_jax.data_pipeline.outputs import Outputs
from sal360_jax.data_pipeline.video import require_video_extra
from sal360_jax.inference.loading import load
from sal360_jax.inference.predictor import DEFAULT_FPS, Predictor


def encode(
    video: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    model: str | os.PathLike[str] | Predictor = registry.DEFAULT_MODEL,
    crf: float = 23,
    codec: str | None = None,
    strength: float = 1,
    fps: float = DEFAULT_FPS,
    projection: str = "auto",
    overwrite: bool = False,
) -> None:
    """Writes an MP4 whose quality follows the model's maps. It appears whole or not at all.

    `codec` is "h264" or "hevc"; by default it is "hevc" only for more than 8 bits. A `strength` of 0 is a plain encode.
    """
    require_video_extra(video)
    from sal360_jax.data_pipeline.video.reading import Video
    from sal360_jax.data_pipeline.video.writing import ENCODERS, Encoding, rewrite
    from sal360_jax.inference.regions import MAP_SHAPE, with_regions
    from sal360_jax.inference.video import video_maps

    require(codec is None or codec in ENCODERS, f"codec must be {' or '.join(ENCODERS)}, not {codec!r}")
    crf, strength = checks.number(crf, "crf", 1, 51), checks.number(strength, "strength", 0, 2)
    fps = checks.map_rate(fps)
    source, target = Video(video, projection), Path(out).expanduser()
    source.require_whole()
    outputs = Outputs("encode", overwrite=overwrite, inputs=[source.path])
    outputs.check(target, [".mp4"])
    predictor = model if isinstance(model, Predictor) else load(model if strength else "equator")
    encoding = Encoding.of(source, codec, crf)
    with outputs.writing(target) as partial, contextlib.closing(video_maps(predictor, source, fps, MAP_SHAPE)) as maps:
        rewrite(source, partial, encoding, lambda frames: with_regions(frames, maps, source, encoding, strength))
        source.require_whole()
