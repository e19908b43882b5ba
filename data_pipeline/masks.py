"""Tells the masks and maps that lie among a folder's pictures, so that they are not trained on as pictures."""

import collections
import re
from collections.abc import Sequence
from pathlib import Path

from sal360_jax.data_pipeline.files import name_key
from sal360_jax.data_pipeline.lookalikes import is_colourless, is_mask
from sal360_jax.data_pipeline.pictures import read_picture

_WORDS = "masks?|gts?|ground[-_ ]?truths?|labels?|annotations?|seg|segmentations?|depths?|maps?|salmaps?|fixmaps?"
_FOLDER, _TAGGED = re.compile(rf"(.*[-_ ])?({_WORDS})"), re.compile(rf"(.+)[-_. ](?:{_WORDS})|(?:{_WORDS})[-_. ](.+)")
_LOOKED_AT = 3  # Pictures of each folder and format.


def find_masks(paths: Sequence[Path]) -> set[Path]:
    stems = {path: name_key(path.stem) for path in paths}
    uses = collections.Counter(stems.values())
    masks = {path for path in paths if (tag := _TAGGED.fullmatch(stems[path])) and uses[tag[1] or tag[2]]}
    groups = collections.defaultdict(list)
    for path in paths:
        if path not in masks:
            groups[path.parent, path.suffix.lower()].append(path)
    in_colour, grey_twins = set[str](), list[Path]()
    for (folder, _), members in groups.items():
        some = [read_picture(path, (128, 256)) for path in members[:: max(len(members) // _LOOKED_AT, 1)]]
        are_twins, are_grey = all(uses[stems[path]] > 1 for path in members), all(map(is_colourless, some))
        is_named = _FOLDER.fullmatch(name_key(folder.name))
        if (is_named and are_twins) or ((are_grey or are_twins) and all(map(is_mask, some))):
            masks.update(members)
        elif are_grey:
            grey_twins += members if are_twins else []
        else:
            in_colour.update(stems[path] for path in members)
    return masks | {path for path in grey_twins if stems[path] in in_colour}
