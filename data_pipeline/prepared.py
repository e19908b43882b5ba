"""Decodes a dataset once, at the size that training needs, into a tensorflow-datasets copy in the cache."""

import contextlib
import dataclasses
import functools
import io
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow_datasets as tfds
from jaxtyping import UInt8
from tqdm import tqdm

from sal360_jax.data_pipeline.dataset import Dataset, Sample
from sal360_jax.data_pipeline.files import cache_directory, write_whole
from sal360_jax.data_pipeline.leakage import THUMBNAIL_SHAPE
from sal360_jax.data_pipeline.locks import locked
from sal360_jax.data_pipeline.threads import map_ahead

Record = dict[str, np.ndarray]
_MEMORY_BUDGET = 2**30  # Bytes of records kept in memory for each dataset.


@dataclasses.dataclass(frozen=True)
class Decoder:
    """`decode` gives a sample's `image` and `thumbnail`, and if labelled its `density` and `fixations`."""

    decode: Callable[[Sample], Record]
    shape: tuple[int, int]
    is_labelled: bool
    name: str  # Must differ whenever `decode` would give something else for the same files.


class GazeBuilder(tfds.core.GeneratorBasedBuilder, skip_registration=True):  # type: ignore[call-arg]
    """Builds any layout. The directory is named after the files' content, which tfds does not watch itself."""

    VERSION = tfds.core.Version("1.0.0")

    def __init__(self, dataset: Dataset, decoder: Decoder) -> None:
        self.dataset, self.decoder, self.shape = dataset, decoder, decoder.shape
        name = f"{dataset.layout.name}-{dataset.fingerprint}-{self.shape[1]}x{self.shape[0]}-{decoder.name}"
        self.directory = cache_directory() / "datasets" / name
        super().__init__(data_dir=self.directory, file_format="array_record")

    def _info(self) -> tfds.core.DatasetInfo:
        tensor = functools.partial(tfds.features.Tensor, encoding="bytes")
        features = {"number": tfds.features.Scalar(np.int64), "image": tensor(shape=(*self.shape, 3), dtype=np.uint8)}
        features["thumbnail"] = tensor(shape=(*THUMBNAIL_SHAPE, 3), dtype=np.uint8)
        if self.decoder.is_labelled:
            features["density"] = tensor(shape=self.shape, dtype=np.float32)
            features["fixations"] = tfds.features.Tensor(shape=(None, 2), dtype=np.float32)
        return tfds.core.DatasetInfo(
            builder=self, features=tfds.features.FeaturesDict(features), disable_shuffling=True
        )

    def _split_generators(self, dl_manager: Any) -> dict[str, Iterator[tuple[int, dict[str, Any]]]]:
        return {"train": self._generate_examples()}

    def _generate_examples(self) -> Iterator[tuple[int, dict[str, Any]]]:
        samples = self.dataset.samples
        records = tqdm(
            map_ahead(self.decoder.decode, samples), f"Decoding {self.dataset}", len(samples), leave=False, disable=None
        )
        return ((number, record | {"number": number}) for number, record in enumerate(records))


@dataclasses.dataclass(frozen=True)
class Prepared:
    """Records in the order of the dataset's samples: `image`, and if labelled `density` and `fixations`.

    Densities have their peak at 1. Fixations are padded with NaN to one length, so that records can be stacked.
    """

    read: Callable[[int], Record]
    thumbnails: UInt8[np.ndarray, "n h w 3"]


def prepare(dataset: Dataset, decoder: Decoder) -> Prepared:
    directory = GazeBuilder(dataset, decoder).directory
    directory.mkdir(parents=True, exist_ok=True)
    with locked(directory / "lock"):  # One process prepares; the others wait and find it done.
        builder = GazeBuilder(dataset, decoder)
        with contextlib.redirect_stdout(io.StringIO()):
            builder.download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False))
        source = builder.as_data_source(split="train")
        if not (directory / "summary.npz").exists():
            write_whole(directory / "summary.npz", _summarise(source))
    with np.load(directory / "summary.npz") as summary:
        positions, capacity, thumbnails = summary["positions"], int(summary["capacity"]), summary["thumbnails"]

    @functools.lru_cache(_MEMORY_BUDGET // (7 * decoder.shape[0] * decoder.shape[1]))
    def read(number: int) -> Record:
        record = dict(source[int(positions[number])])
        del record["number"], record["thumbnail"]
        if decoder.is_labelled:
            points = np.reshape(record["fixations"], (-1, 2)).astype(np.float32)
            record["fixations"] = np.pad(points, [(0, capacity - len(points)), (0, 0)], constant_values=np.nan)
        return record

    return Prepared(read, thumbnails)


def _summarise(source: Any) -> bytes:
    rows = [(r["number"], len(r.get("fixations", ())), r["thumbnail"]) for r in source]
    numbers, counts, thumbnails = map(np.array, zip(*rows, strict=True))
    positions = np.argsort(numbers)  # tfds does not promise to keep the order.
    capacity = max(1024, 1 << int(counts.max()).bit_length())  # Round sizes let datasets share compiled steps.
    buffer = io.BytesIO()
    np.savez(buffer, positions=positions, capacity=capacity, thumbnails=thumbnails[positions])
    return buffer.getvalue()
