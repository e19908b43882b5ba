"""Runs a frozen backbone once on each training picture, and keeps its features in the cache."""

import dataclasses
import hashlib
import io

import numpy as np
from tqdm import tqdm

from sal360_jax.data_pipeline.files import cache_directory, write_whole
from sal360_jax.data_pipeline.loader import Stream
from sal360_jax.data_pipeline.locks import locked
from sal360_jax.data_pipeline.prepared import Record
from sal360_jax.data_pipeline.threads import map_ahead
from sal360_jax.training.recipe import Extractor


def with_features(stream: Stream, extractor: Extractor) -> Stream:
    """Its records have the features in place of the image. They are kept by picture, so that datasets share them."""
    folder = cache_directory() / "features" / extractor.name
    folder.mkdir(parents=True, exist_ok=True)

    def store(number: int) -> str:
        image = stream.read(number)["image"]
        digest = hashlib.sha256(image.tobytes()).digest()
        path = folder / f"{digest[:12].hex()}.npy"
        if not path.exists():
            buffer = io.BytesIO()
            np.save(buffer, extractor.function(image, np.random.default_rng(list(digest))))
            write_whole(path, buffer.getvalue())
        return path.name

    with locked(folder / "lock"):  # One process computes; the others wait and find it done.
        stored = tqdm(map_ahead(store, stream.numbers), "Features", len(stream.numbers), leave=False, disable=None)
        names = dict(zip(stream.numbers, stored, strict=True))

    def read(number: int) -> Record:
        labels = {name: values for name, values in stream.read(number).items() if name != "image"}
        return labels | {"features": np.load(folder / names[number], mmap_mode="r")}

    return dataclasses.replace(stream, read=read)
