"""The one error that stands for a user's mistake, remarks on their input, and help with the messages."""

import difflib
import functools
import logging
from collections.abc import Iterable, Sequence

REMARKS = "sal360_jax.remarks"  # The logger's name.


class InputError(ValueError):
    """Bad input. The message names the file or setting and the cause, and is shown without a traceback."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise InputError(message)


@functools.lru_cache(2**16)
def remark(message: str) -> None:
    """Says what was left out of the input, or assumed of it. Once, though a file may be read many times."""
    logging.getLogger(REMARKS).warning(message)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    matches = difflib.get_close_matches(word, list(choices), n=1)
    return f"; did you mean {matches[0]}?" if matches else ""


def first_few(names: Sequence[object], count: int = 5) -> str:
    rest = f" and {len(names) - count} more" if len(names) > count else ""
    return ", ".join(map(str, names[:count])) + rest
