"""The one error that stands for a user's mistake, and help with its messages."""

import difflib
from collections.abc import Iterable, Sequence


class InputError(ValueError):
    """Bad input. The message names the file or setting and the cause, and is shown without a traceback."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise InputError(message)


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    matches = difflib.get_close_matches(word, list(choices), n=1)
    return f"; did you mean {matches[0]}?" if matches else ""


def first_few(names: Sequence[object], count: int = 5) -> str:
    rest = f" and {len(names) - count} more" if len(names) > count else ""
    return ", ".join(map(str, names[:count])) + rest
