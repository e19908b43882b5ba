"""images/ with maps/, fixations/ or both; train/, val/ and test/ folders of those; or bare pictures.

360-SOD is read this way too: Images/ is found, and GroundTruth/ is not, since object masks are not gaze.
"""

import dataclasses
import re
from pathlib import Path

from sal360_jax.data_pipeline.dataset import Layout, Sample
from sal360_jax.data_pipeline.files import find_child, name_key, relative_stem
from sal360_jax.data_pipeline.layouts.pairing import find_pictures, pair_by_stem

_HELD_OUT = {
    split: re.compile(rf"(.*[-_.])?({words})[-_. ]?(set|data|split|part|images|imgs|\d+)?{short}")
    for split, words, short in [
        ("test", "test|tests|testing|eval|evaluation|hold[-_ ]?out|held[-_ ]?out", "|.*[-_]te"),
        ("val", "val|valid|validation|dev", ""),
    ]
}


def maps_folder_of(folder: Path) -> Path | None:
    """The maps/ beside an images/ that `folder` is or lies in."""
    folders = [folder.resolve(), *folder.resolve().parents]
    return next((each for each in folders if name_key(each.name) == "maps" and find_child(each.parent, "images")), None)


def _samples(root: Path) -> list[Sample]:
    if images := find_child(root, "images"):
        return pair_by_stem(images, find_child(root, "maps"), find_child(root, "fixations"))
    # Datasets one level down keep their maps and masks out of the pictures.
    parts = [child for child in sorted(root.iterdir()) if find_child(child, "images")]
    if parts:
        return [_within(part.name, sample) for part in parts for sample in _samples(part)]
    return [Sample(relative_stem(path, root), path) for path in find_pictures(root)]


def _within(folder_name: str, sample: Sample) -> Sample:
    return dataclasses.replace(sample, name=f"{folder_name}/{sample.name}")


def _find_splits(root: Path) -> dict[str, list[Sample]]:
    """Splits are folders above images/ or below it. With no train/, training has all that is not held out."""
    splits = {"all": _samples(root)}
    exact = {name_key(sample.name).partition("/")[0] for sample in splits["all"] if "/" in sample.name}
    for sample in splits["all"]:
        *folders, _ = name_key(sample.name).split("/")
        held_out = (split for split, names in _HELD_OUT.items() if any(map(names.fullmatch, folders)))
        split, name = next(held_out, "train"), sample.name
        if folders[:1] == [split]:
            name = name.partition("/")[2]
        elif split in exact:
            split = "other"
        splits.setdefault(split, []).append(dataclasses.replace(sample, name=name))
    return splits if len(splits) > 2 or "train" in exact or "train" not in splits else {"all": splits["all"]}


LAYOUT = Layout("folder", _find_splits)
