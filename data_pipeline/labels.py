"""The columns of a table that say who looked, and at which picture."""

import re

import pandas as pd

from sal360_jax.data_pipeline import lost_samples
from sal360_jax.data_pipeline.errors import counted, remark, require
from sal360_jax.data_pipeline.files import name_key
from sal360_jax.data_pipeline.pictures import PICTURE_SUFFIXES
from sal360_jax.data_pipeline.tables import heading_key

MAX_STIMULI = 10_000
STIMULUS = re.compile(
    r"(presented)?(stimulus|stimuli|stim|image|img|picture|pic|photo|panorama|pano|scene|media|video)"
    r"(name|label|id|no|nr|num|number|index|file|filename|path)?"
)
OBSERVER = re.compile(r"(observer|participant|subject|subj|viewer|user)(name|label|code|id|no|nr|num|number|index)?")
_PICTURE_ENDING = rf"(?i)({'|'.join(map(re.escape, PICTURE_SUFFIXES))})$"


def stimulus_column(table: pd.DataFrame) -> pd.Series | None:
    """The finest of those that are named so or that hold pictures' file names, unless it changes with every frame."""
    found = []
    for name, cells in table.items():
        first = next(filter(None, cells.iloc[:100]), "")
        if STIMULUS.fullmatch(heading_key(name)) or re.search(_PICTURE_ENDING, first):
            found.append(without_nothings(cells))
    steady = [cells for cells in found if cells.nunique() < 10 or cells.nunique() <= len(cells) / 2]
    return max(steady, key=lambda cells: cells[cells != ""].nunique(), default=None)


def without_nothings(cells: pd.Series) -> pd.Series:
    return cells.mask(cells.str.fullmatch(lost_samples.NOTHING), "")


def picture_names(labels: list[str], source: object) -> dict[str, str]:
    """For each label, a name that is safe for a file. Spellings of one picture get the same."""
    require(len(labels) <= MAX_STIMULI, f"{source}: names more than the limit of {MAX_STIMULI:,} pictures")
    paths = {label: re.sub(_PICTURE_ENDING, "", label).replace("\\", "/") for label in labels if label}
    distinct = {name_key(path) for path in paths.values()}
    # Folders stay in the names only if they tell pictures apart.
    keeps_folders = len({path.rpartition("/")[2] for path in distinct}) < len(distinct)
    spellings: dict[str, str] = {}
    for label, path in paths.items():
        name = file_name(path if keeps_folders else path.rpartition("/")[2])
        paths[label] = spellings.setdefault(name_key(name), name)
    require(len(spellings) == len(distinct), f"{source}: its pictures' names differ only in signs that files lack")
    return paths


def file_name(text: str) -> str:
    return re.sub(r'^\.|[/\\:*?"<>|\x00-\x1f]', "_", text) or "_"


def pictures_by_row(cells: pd.Series, names: dict[str, str], source: object) -> pd.Series:
    """NaN in the rows of no picture."""
    if unnamed := int((cells == "").sum()):
        # Spreadsheets often name a picture only in its first row, and trackers name none between pictures.
        is_named = (cells != "").to_numpy(bool)
        if is_named.sum() == len(names) or (unnamed > 3 * is_named.sum() and not (is_named[1:] & is_named[:-1]).any()):
            return filled_down(cells).map(names)
        remark(f"{source}: left out {counted(unnamed, 'row')} with no picture's name.")
    return cells.map(names)


def filled_down(cells: pd.Series) -> pd.Series:
    return cells.where(cells != "").ffill().fillna("")
