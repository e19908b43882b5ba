"""Tells the masks and maps that lie among a folder's pictures, so that they are not trained on as pictures."""

import collections
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from jaxtyping import UInt8

from sal360_jax.data_pipeline.files import name_key
from sal360_jax.data_pipeline.pictures import read_picture

_SURE = r"masks?|gts?|ground[-_ ]?truths?|labels?|annotations?|seg|segmentation\w*|salmaps?|fixmaps?"
_WORDS = rf"{_SURE}|depths?|maps?|sal|saliency"
_TAGGED = re.compile(rf"(.+)[-_. ](?:{_WORDS})|(?:{_WORDS})[-_. ](.+)")
_LOOKED_AT = 3  # Pictures of each folder and format.


def find_masks(paths: Sequence[Path]) -> set[Path]:
    stems = {path: name_key(path.stem) for path in paths}
    uses, masks, groups = collections.Counter(stems.values()), set(), collections.defaultdict(list)
    has_folders = len({path.parent for path in paths}) > 1
    for path, stem in stems.items():
        tag, folder = _TAGGED.fullmatch(stem), name_key(path.parent.name)
        is_named = re.fullmatch(rf"(.*[-_ ])?({_WORDS})", folder) if uses[stem] > 1 else re.fullmatch(_SURE, folder)
        if (tag and uses[tag[1] or tag[2]]) or (is_named and has_folders):
            masks.add(path)
        else:
            groups[path.parent, path.suffix.lower(), bool(tag)].append(path)
    in_colour, grey_twins = set[str](), list[Path]()
    for (*_, is_tagged), members in groups.items():
        some = [read_picture(path, (128, 256)) for path in members[:: max(len(members) // _LOOKED_AT, 1)]]
        are_twins, are_grey = all(uses[stems[path]] > 1 for path in members), all(map(_is_colourless, some))
        if (is_tagged and are_grey) or ((are_grey or are_twins or is_tagged) and all(map(_is_mask, some))):
            masks.update(members)
        elif are_grey:
            grey_twins += members if are_twins else []
        else:
            in_colour.update(stems[path] for path in members)
    return masks | {path for path in grey_twins if stems[path] in in_colour}


def _is_colourless(pixels: UInt8[np.ndarray, "h w 3"]) -> bool:
    return bool(np.ptp(pixels, axis=-1).max() <= 4)


def _is_mask(pixels: UInt8[np.ndarray, "h w 3"]) -> bool:
    """Shapes of one flat colour on black."""
    levels = pixels.max(axis=-1)
    is_black, is_top = levels <= 0.05 * levels.max(), levels >= 0.95 * levels.max()
    return bool(is_black.any() and (is_black | is_top).mean() > 0.9)
