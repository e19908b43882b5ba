"""A dataset as a list of samples whose files are read on demand."""

import dataclasses
import functools
import hashlib
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from jaxtyping import Float

from sal360_jax.data_pipeline.errors import first_few, require
from sal360_jax.data_pipeline.files import file_sha256
from sal360_jax.data_pipeline.fixations import Fixations, Points
from sal360_jax.data_pipeline.framing import Framing, find_framing
from sal360_jax.data_pipeline.maps import read_map
from sal360_jax.data_pipeline.outputs import Origins
from sal360_jax.data_pipeline.pictures import open_picture, picture_shape

GazeReader = Callable[[Path, tuple[int, int]], Points]  # From a file and the picture's shape to points on the picture.


@dataclasses.dataclass(frozen=True)
class Sample:
    name: str
    image: Path
    map: Path | None = None
    gaze: tuple[Path, ...] = ()
    gaze_reader: GazeReader | None = None  # For files that are not gaze tables.
    unread_map: Path | None = None  # A file that may be meant as its map, but has another name or kind.
    projection: str = "auto"

    @functools.cached_property
    def shape(self) -> tuple[int, int]:
        return picture_shape(self.image)

    @functools.cached_property
    def framing(self) -> Framing | None:
        with open_picture(self.image) as image:
            return find_framing(image, str(self.image), self.projection)

    def read_map(self) -> Float[np.ndarray, "h w"] | None:
        """As stored."""
        if self.map is None:
            return None
        values = read_map(self.map, [self.shape])
        require(values.any(), f"{self.map}: the label is zero everywhere")
        return values

    def read_fixations(self, framing: Framing | None = None) -> Points:
        """On the sphere of `framing`, or without one on the picture."""
        return self.read_gaze(framing).points

    def read_gaze(self, framing: Framing | None = None) -> Fixations:
        """The points of `read_fixations`, with their observers."""
        parts, observers = [np.empty((0, 2))], []
        for path in self.gaze:
            points, on_sphere, named = self._read_file(path)
            observers += [] if named is None else [*named]
            require(
                framing or not on_sphere,
                f"{path}: holds lon,lat, but its dataset is not of 2:1 panoramas. If the pictures span the sphere, "
                "use --projection equirectangular (in training, data.projection); if they are flat, give x,y",
            )
            parts.append(framing.to_sphere(points) if framing and not on_sphere else points)
        require(self.map or sum(map(len, parts)), f"{first_few(self.gaze or [self.image])}: holds no fixations")
        points = np.concatenate(parts)
        return Fixations(points, bool(framing), np.array(observers) if len(observers) == len(points) else None)

    def _read_file(self, path: Path) -> Fixations:
        if self.gaze_reader:
            return Fixations(self.gaze_reader(path, self.shape))
        from sal360_jax.data_pipeline.gaze import read_gaze  # pandas is slow to import.

        return read_gaze(path, self.shape, self.image.stem)


@dataclasses.dataclass(frozen=True)
class Layout:
    """How one kind of dataset lies on disk."""

    name: str
    # The samples of each split, with "all" among them; nothing if the folder has another layout.
    find_splits: Callable[[Path], dict[str, list[Sample]]]
    protocol: str = "sphere"
    # For labels that are fixations alone: the blur in degrees, and the map's size if the authors fix one.
    sigma: float = 2.0
    map_shape: tuple[int, int] | None = None
    # False if its splits are only borrowed from another dataset, and so are used only when asked for.
    has_own_splits: bool = True


@dataclasses.dataclass(frozen=True)
class Dataset:
    root: Path
    layout: Layout
    split: str
    samples: tuple[Sample, ...]
    splits: tuple[str, ...] = ()  # All that the folder has of its own.

    def __str__(self) -> str:
        return str(self.root) if self.split == "all" else f"{self.root}:{self.split}"

    @functools.cached_property
    def is_flat(self) -> bool:
        """Whether it holds ordinary photographs. A few of those may be 2:1 by chance."""
        some = self.samples[:: max(len(self.samples) // 25, 1)]
        return 2 * sum(sample.framing is not None for sample in some) < len(some)

    def framing(self, sample: Sample) -> Framing | None:
        """None in a dataset of photographs."""
        return None if self.is_flat else sample.framing or Framing(sample.shape)

    @functools.cached_property
    def fingerprint(self) -> str:
        """Depends on every name and every byte of the files, and not on where they lie."""
        with ThreadPoolExecutor() as pool:
            return hashlib.sha256("".join(pool.map(_digest, self.samples)).encode()).hexdigest()[:16]

    def require_labels(self) -> None:
        origins = Origins()
        for sample in self.samples:
            require(
                not sample.unread_map,
                f"{sample.unread_map}: is no picture's map. Name each map after its picture, as in "
                f"{sample.image.stem}.png, .npy or .mat, or move the file away to use the fixations",
            )
            require(
                not sample.map or origins.command(sample.map) != "predict",
                f"{sample.map}: is a prediction by sal360, and no true map; move the predictions out of the dataset",
            )
        missing = [sample.image.name for sample in self.samples if not (sample.map or sample.gaze)]
        require(len(missing) < len(self.samples), f"{self}: has no labels (maps/ or fixations/ beside images/)")
        require(not missing, f"{self}: no map and no fixations for {first_few(missing)}")

    def only(self, samples: Iterable[Sample]) -> "Dataset":
        return dataclasses.replace(self, samples=tuple(samples))

    def without_labels(self) -> "Dataset":
        return self.only(Sample(sample.name, sample.image, projection=sample.projection) for sample in self.samples)


def _digest(sample: Sample) -> str:
    parts = [sample.name] + [sample.projection] * (sample.projection != "auto")
    parts += map(file_sha256, filter(None, (sample.image, sample.map, *sample.gaze)))
    return ascii(parts)
