"""A block of a log's cells, by the names that its description uses."""

import dataclasses
import functools
import operator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Bool, Float

from sal360_jax.data_pipeline import lost_samples
from sal360_jax.data_pipeline.errors import InputError, require
from sal360_jax.data_pipeline.eye_tracking.kinds import Rule
from sal360_jax.data_pipeline.long_tables import Block

_TRUE = "1|true|wahr|vrai|verdadero|vero"  # Spreadsheets translate it.
_ORDERS = {">": operator.gt, ">=": operator.ge, "<": operator.lt, "<=": operator.le}
_CLOCK = r"(?P<h>\d\d?):(?P<m>\d\d):(?P<s>\d\d(?:[.,:]\d+)?)"


@dataclasses.dataclass(frozen=True)
class Columns:
    block: Block
    places: dict[str, list[int]]

    def text(self, name: str) -> pa.Array:
        first, *others = (self.block.cells[place] for place in self.places[name])
        require(all(map(first.equals, others)), f"{self.block.path}: has different columns named {name!r}; keep one")
        return first

    def numbers(self, name: str) -> Float[np.ndarray, "n"]:
        return self.block.numbers(self.text(name)) * (-1 if name.startswith("-") else 1)

    def times(self, name: str, unit: str) -> Float[np.ndarray, "n"]:
        """A clock's are seconds since midnight."""
        cells = self.text(name)
        if unit != "clock":
            is_clock = pc.any(pc.match_substring_regex(cells[:10], _CLOCK)).as_py()
            require(not is_clock, f"{self.block.path}: {name} holds the time of day; give --time {name}:clock")
            return self.numbers(name)
        parts = pc.extract_regex(cells, _CLOCK).flatten()
        numbers = [self.block.numbers(pc.replace_substring(part.fill_null(""), ":", ".")) for part in parts]
        return np.dot([3600, 60, 1], numbers)

    def tuples(self, names: tuple[str, ...], width: int) -> Float[np.ndarray, "n width"]:
        if len(names) > 1:
            return np.column_stack([self.numbers(name) for name in names])
        cells = pc.ascii_trim(self.text(names[0]), "()[]<> ")
        has_spaces = pc.any(pc.match_substring(cells[:2000], " ")).as_py()  # Its commas may then be decimal ones.
        parts = pc.ascii_split_whitespace(cells) if has_spaces else pc.split_pattern(cells, ",")
        counts = np.asarray(pc.list_value_length(parts))
        is_whole = counts == width
        if (odd := ~is_whole & (counts > 1))[:-1].any():  # A crash may have cut the last row short.
            raise self.block.refuse(cells, int(odd.argmax()), f"in {names[0]} is not {width} numbers")
        flat = dataclasses.replace(self.block, rows=self.block.rows[is_whole].repeat(width))
        values = np.full((len(cells), width), np.nan)
        values[is_whole] = flat.numbers(pc.ascii_rtrim(parts.filter(is_whole).flatten(), ",;")).reshape(-1, width)
        return values

    def obey(self, rules: tuple[Rule, ...]) -> Bool[np.ndarray, "n"]:
        return functools.reduce(np.logical_and, map(self._obey, rules), np.ones(len(self.block.rows), bool))

    def _obey(self, rule: Rule) -> Bool[np.ndarray, "n"]:
        if rule.relation in _ORDERS:
            return _ORDERS[rule.relation](self.numbers(rule.column), float(rule.value))
        cells, wanted = pc.dictionary_encode(self.text(rule.column)), _spelling(pa.array([rule.value]))[0]
        return np.asarray(pc.equal(_spelling(cells.dictionary), wanted).take(cells.indices)) == (rule.relation == "=")

    def flagged(self, flags: tuple[str, ...], rows: Bool[np.ndarray, "n"]) -> Bool[np.ndarray, "some"] | bool:
        """Which of these rows the columns disown."""
        if not flags:
            return False
        table, path = pa.table({name: self.text(name) for name in flags}).filter(rows), self.block.path
        try:
            return lost_samples.flagged(table.to_pandas(), path)
        except InputError:
            way_out = f"say which values of {' and '.join(flags)} are good, as in --valid COLUMN=VALUE"
            raise InputError(f"{path}: {way_out}") from None


def _spelling(words: pa.Array) -> pa.Array:
    whole = pc.replace_substring_regex(pc.utf8_lower(words), r"^(-?\d+)[.,]0*$", r"\1")
    return pc.replace_substring_regex(whole, f"^({_TRUE})$", "1")
