"""Finds the rows of a gaze table at which the tracker did not know where the eyes were."""

import re

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from sal360_jax.data_pipeline.errors import remark, require
from sal360_jax.data_pipeline.tables import heading_key, to_numbers

Rows = Bool[np.ndarray, "n"]
MIN_CONFIDENCE = 0.5
NOTHING = (
    r"(?i)|[-–.?]+|[+-]?(nan(\(ind\))?|inf(inity)?)|#?n[/.]?a\.?|<na>|#(num|value|div/0)!|null|none|missing|lost|blink"
)

_FLAG = re.compile(
    r"(?:is|gaze|point|position|eye|sample|fixation|data|combined|(?P<eye>left|right|l|r))*"
    r"(?:(?P<good>valid|validity|tracked)|(?P<bad>invalid|lost|blink|blinking)|(?P<sure>confidence|conf))"
    r"(?:flag|code|eye|gaze|(?P<side>left|right|l|r))*"
)
_YES, _NO = (
    "1|true|wahr|vrai|verdadero|vero|t|yes|y|x|valid|ok|tracked",
    "0|-1|false|falsch|faux|falso|f|no|n|invalid|not ?valid|lost",
)
_EVENTS = ("event", "eventtype", "type", "eyemovementtype", "gazeeventtype", "label", "status", "gazestatus")
_LOST_EVENTS = "blink|lost|invalid|eyes ?not ?found"
# What trackers write in place of a position. The last two are the pixel 0,0, turned into degrees.
_STAND_INS = [(0, 0), (-1, -1), (-180, 90), (-180, -90)]
_IMPOSSIBLE = [-99, -999, -9999, -99999, -32768, 9999, 99999, 32767, 65535]


def is_flag(heading: str) -> bool:
    return heading_key(heading) in _EVENTS or bool(_FLAG.fullmatch(heading_key(heading)))


def eye_of(heading: str) -> str:
    """Gives l or r, if a column's name speaks of one eye."""
    flag, words = _FLAG.fullmatch(heading_key(heading)), re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", heading[:80])
    words += [flag["eye"] or flag["side"] or ""] if flag else []
    sides = {word[0].lower() for word in words if re.fullmatch("(?i)l|r|(left|right).*", word)}
    return sides.pop() if len(sides) == 1 else ""


def flagged(table: pd.DataFrame, name: object) -> Rows:
    """The rows that a column such as `valid`, `blink` or `confidence` disowns. One good eye is enough."""
    lost, eyes, flags = np.zeros(len(table), bool), dict[str, Rows](), []
    for heading, cells in table.items():
        key = heading_key(heading)
        if key in _EVENTS:
            lost |= cells.str.lower().str.fullmatch(_LOST_EVENTS).to_numpy(bool)
        elif kind := _FLAG.fullmatch(key):
            flags.append((heading, cells, kind))
    # Tobii's codes run from 0, which is the best, to 4. Other trackers write 0 for what is invalid.
    codes = {
        code for _, cells, kind in flags if kind["good"] == "validity" for code in to_numbers(cells).dropna().unique()
    }
    are_tobiis = codes <= {0, 1, 2, 3, 4} and (4 in codes or codes == {0})
    for heading, cells, kind in flags:
        if are_tobiis and kind["good"] == "validity":
            marks = (to_numbers(cells) > 1).to_numpy()
        else:
            marks = _marks(cells, kind, f"{name}: the column {heading!r}")
        if eye := (kind["eye"] or kind["side"] or "")[:1]:
            eyes[eye] = eyes.get(eye, False) | marks
        else:
            lost |= marks
    return lost | (np.all([*eyes.values()], axis=0) if eyes else False)


def _marks(cells: pd.Series, kind: re.Match[str], name: str) -> Rows:
    numbers = to_numbers(cells)
    if kind["sure"]:  # A tracker that has no such figure writes the same one throughout.
        return (numbers < MIN_CONFIDENCE).to_numpy() & (numbers.nunique() > 1)
    words = cells.str.lower().str.replace(r"[.,]0*$", "", regex=True)
    yes, no = (words.str.fullmatch(pattern).to_numpy(bool) for pattern in (_YES, _NO))
    unknown = ~(yes | no | cells.str.fullmatch(NOTHING).to_numpy(bool))
    if not unknown.any() or words.nunique() == 1:
        return no if kind["good"] else yes | (words == "blink").to_numpy(bool)
    found = f"{name} holds {cells[unknown].iloc[0][:20]!r}, which says neither yes nor no"
    is_code = kind["good"] and numbers[unknown].notna().all()
    require(not is_code, f"{found}; write 1 and 0 there, or remove the column and the rows that you do not trust")
    remark(f"{found}, so it is ignored.")  # Such as a count of blinks, or the validity of a cue.
    return np.zeros(len(cells), bool)


def stand_ins(values: Float[np.ndarray, "n 2"], *, in_pixels: bool) -> Rows:
    """The rows that hold a tracker's sign for "no gaze", such as 0,0."""
    lost = (values[:, 0] == values[:, 1]) & np.isin(values[:, 0], _IMPOSSIBLE + [999] * (not in_pixels))
    for point in _STAND_INS[:2] if in_pixels else _STAND_INS:
        rows = (values == point).all(axis=1)
        # Nobody looks at a picture's very corner, but people do look straight ahead.
        if rows.any() and ((in_pixels and len(values) > 1) or _is_too_common(int(rows.sum()), values[~rows])):
            lost |= rows
    return lost


def _is_too_common(count: int, others: Float[np.ndarray, "n 2"]) -> bool:
    repeats = np.unique(others, axis=0, return_counts=True)[1]
    if len(repeats) < 5:
        return count >= 20 and not len(others)
    return count >= 2 if (others % 0.5).any() else count > 3 * int(repeats.max())
