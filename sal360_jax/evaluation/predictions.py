"""Maps that some program has saved, as the predictions to score."""

from collections.abc import Iterator
from pathlib import Path

from sal360_jax.data_pipeline.dataset import Dataset, Sample
from sal360_jax.data_pipeline.errors import InputError, first_few, require
from sal360_jax.data_pipeline.files import find_files, index_by_stem, name_key, relative_stem
from sal360_jax.data_pipeline.maps import MAP_SUFFIXES, read_map, require_like
from sal360_jax.evaluation.evaluator import Guess, read_sample
from sal360_jax.evaluation.metrics import Map
from sal360_jax.geometry.panoramas import place_map, spans_the_sphere


def folder_guesses(folder: Path, dataset: Dataset) -> Iterator[Guess]:
    """Each sample needs a map with its picture's stem, or with the stem of its true map."""
    require(folder.is_dir(), f"{folder}: no such folder")
    files = index_by_stem(folder, find_files(folder, MAP_SUFFIXES))
    paths = [next((files[name] for name in _names(dataset, s) if name in files), None) for s in dataset.samples]
    if missing := [sample.name for sample, path in zip(dataset.samples, paths, strict=True) if not path]:
        held = first_few([path.relative_to(folder) for path in find_files(folder)], 3) or "no files"
        raise InputError(f"{folder}: no prediction for {first_few(missing)}; it holds {held}")
    if dataset.samples[0].framing and not dataset.is_flat:
        read_sample(dataset.samples[0], 64)  # Tells a dataset of fisheye or stereo pictures, without reading all.
    return (Guess(_read(path, dataset, sample)) for path, sample in zip(paths, dataset.samples, strict=True) if path)


def _names(dataset: Dataset, sample: Sample) -> Iterator[str]:
    """`predict` keeps the sub-folders of whichever folder it was given. The longest name is the surest."""
    parts = relative_stem(sample.image, dataset.root).split("/")
    own_depth = sample.name.count("/") + 1
    yield from (name_key("/".join(parts[start:])) for start in range(len(parts) - own_depth + 1))
    yield name_key(f"{dataset.split}/{sample.name}")
    yield name_key(sample.name)
    yield name_key(f"{sample.name}{sample.image.suffix}")
    if sample.map and "/" not in sample.name:
        yield name_key(sample.map.stem)


def _read(path: Path, dataset: Dataset, sample: Sample) -> Map:
    values, framing = read_map(path, [sample.shape], any_bin_size=True), dataset.framing(sample)
    if not framing or spans_the_sphere(values, framing):
        return values
    require_like(values.shape, sample.shape, path)
    return place_map(values, framing)
