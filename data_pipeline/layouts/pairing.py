"""Matches pictures with the maps and gaze files that are named after them."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path

from sal360_jax.data_pipeline.dataset import GazeReader, Sample
from sal360_jax.data_pipeline.errors import counted, first_few, remark
from sal360_jax.data_pipeline.files import find_files, index_by_name, index_by_stem, name_key, relative_stem
from sal360_jax.data_pipeline.fixations import GAZE_SUFFIXES
from sal360_jax.data_pipeline.maps import MAP_SUFFIXES
from sal360_jax.data_pipeline.outputs import BY_PRODUCTS, DATA_MAKERS, Origins
from sal360_jax.data_pipeline.pictures import OTHER_PICTURE_SUFFIXES, PICTURE_SUFFIXES

# What may follow a picture's stem in the name of its label.
_PICTURE_ENDING = "|".join(map(re.escape, PICTURE_SUFFIXES))
_MAP_TAG = re.compile(rf"({_PICTURE_ENDING}|[-_. ](fix|fixation|sal|saliency|heat|density)?_?map|[-_. ](gt|density))$")
_GAZE_TAG = re.compile(rf"({_PICTURE_ENDING}|[-_. ](fix|fixations?|gaze))$")


def find_pictures(folder: Path) -> list[Path]:
    """Less the maps and overlays that were predicted into it."""
    origins, files = Origins(), find_files(folder)
    own = {path for path in files if origins.recorded(path) not in (None, *DATA_MAKERS)}
    pictures = [path for path in files if path.suffix.lower() in PICTURE_SUFFIXES and path not in own]
    stems = {name_key(relative_stem(path, folder)) for path in pictures}
    others = [path for path in files if path.suffix.lower() in OTHER_PICTURE_SUFFIXES]
    if unread := [path.name for path in others if name_key(relative_stem(path, folder)) not in stems]:
        remark(f"{folder}: left out {counted(len(unread), 'picture')} of a kind that is not read: {first_few(unread)}")
    return pictures


def pair_by_stem(
    images: Path,
    maps: Path | None,
    gaze: Path | None,
    gaze_suffixes: Collection[str] = GAZE_SUFFIXES,
    gaze_reader: GazeReader | None = None,
) -> list[Sample]:
    pictures = index_by_stem(images, find_pictures(images))
    map_files = _by_picture(maps, MAP_SUFFIXES, pictures, _MAP_TAG)
    gaze_files = _by_picture(gaze, gaze_suffixes, pictures, _GAZE_TAG)
    # A labelled picture counts whatever its format, so that reading it gives the error.
    for path in find_files(images):
        key = name_key(relative_stem(path, images))
        if (key in map_files or key in gaze_files) and path.suffix.lower() not in (*GAZE_SUFFIXES, ".json", ".xmp"):
            pictures.setdefault(key, path)

    stray_maps, stray_gaze = (_strays(*kind, pictures) for kind in [(maps, map_files), (gaze, gaze_files)])
    meant_for = _near_misses(stray_maps, pictures.keys() - map_files.keys())
    unmatched = [path for path in stray_maps if path.suffix.lower() not in (".txt", ".md", ".json", ".pdf")]
    if unmatched and not map_files.keys() & pictures.keys():
        meant_for = dict.fromkeys(pictures, unmatched[0]) | meant_for
    if strays := [path.name for path in stray_maps + stray_gaze]:
        what = f"{counted(len(strays), 'label')} of no picture, or of a kind that is not read"
        remark(f"{images.parent}: left out {what}: {first_few(strays)}")
    return [
        Sample(
            relative_stem(image, images),
            image,
            map_files.get(key),
            (gaze_files[key],) if key in gaze_files else (),
            gaze_reader,
            unread_map=meant_for.get(key),
        )
        for key, image in pictures.items()
    ]


def _by_picture(
    folder: Path | None, suffixes: Collection[str], pictures: Collection[str], tag: re.Pattern[str]
) -> dict[str, Path]:
    found = index_by_stem(folder, find_files(folder, suffixes)) if folder else {}
    tagged = ((tag.sub("", key), path) for key, path in found.items() if key not in pictures)
    return index_by_name((key, path) for key, path in tagged if key in pictures and key not in found) | found


def _strays(folder: Path | None, labels: Mapping[str, Path], pictures: Collection[str]) -> list[Path]:
    used = {labels[key].with_suffix("") for key in pictures if key in labels}
    origins, unused = Origins(), (path for path in find_files(folder) if path.with_suffix("") not in used)
    files = [path for path in unused if origins.recorded(path) != BY_PRODUCTS]
    return [path for path in files if not re.match(r"(?i)(readme|licen[cs]e|thumbs\.db|desktop\.ini)", path.name)]


def _near_misses(strays: list[Path], names: Collection[str]) -> dict[str, Path]:
    """The files whose names hold a picture's whole name, with more before or after it."""
    wanted, found = {name.rpartition("/")[2]: name for name in names}, dict[str, Path]()
    for path in strays:
        stem = name_key(path.stem)
        cuts = [match.start() for match in re.finditer(r"[-_. ]", stem)]
        parts = [stem, *(stem[:cut] for cut in cuts), *(stem[cut + 1 :] for cut in cuts)]
        found |= {wanted[part]: path for part in parts if part in wanted}
    return found
