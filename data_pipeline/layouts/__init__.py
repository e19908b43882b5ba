"""Recognises a dataset's layout from the content of its folder."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path

from sal360_jax.data_pipeline.dataset import Dataset, Layout, Sample
from sal360_jax.data_pipeline.errors import InputError, require
from sal360_jax.data_pipeline.layouts import folder, salicon, saliency_in_vr, salient360

# The plain folder comes last, since it accepts any pictures.
LAYOUTS = (salient360.LAYOUT_2017, salient360.LAYOUT_2018, saliency_in_vr.LAYOUT, salicon.LAYOUT, folder.LAYOUT)


def open_dataset(
    location: str | os.PathLike[str], split: str | None = None, *, prefer: Sequence[str] = (), projection: str = "auto"
) -> Dataset:
    """Opens FOLDER or FOLDER:SPLIT. With no split named, takes the first of `prefer` that it has, or else all."""
    root = Path(location).expanduser()
    if not root.exists() and ":" in root.name:
        name, _, named_split = root.name.rpartition(":")
        root, split = root.with_name(name), split or named_split
    require(root.is_dir(), f"{root}: {'not a' if root.exists() else 'no such'} folder")
    layout, splits = _recognise(root)
    split = split and split.lower()
    if split is None:
        split = next((name for name in prefer if layout.has_own_splits and name in splits), "all")
    require(split in splits, f"{root}: has no pictures in split {split!r}; it has {', '.join(splits)}")
    samples = tuple(dataclasses.replace(sample, projection=projection) for sample in splits[split])
    return Dataset(root, layout, split, samples, tuple(splits) if layout.has_own_splits else ())


def open_for_training(location: str, prefer: Sequence[str], projection: str) -> Dataset:
    """For anything that is fitted to it: it takes a test split only if that is named."""
    dataset = open_dataset(location, prefer=prefer, projection=projection)
    is_test = dataset.split == "all" and "test" in dataset.splits and not location.lower().endswith(":all")
    require(not is_test, f"{dataset}: holds only held-out pictures; to learn from them anyway, give {location}:all")
    return dataset


def _recognise(root: Path) -> tuple[Layout, dict[str, list[Sample]]]:
    for layout in LAYOUTS:
        if splits := {name: samples for name, samples in layout.find_splits(root).items() if samples}:
            return layout, splits
    raise InputError(f"{root}: the folder holds no pictures")
