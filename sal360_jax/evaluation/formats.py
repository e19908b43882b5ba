"""A scoreboard as JSON and CSV."""

import itertools
import json
import math
from typing import Any

from sal360_jax.data_pipeline.text import encode_csv
from sal360_jax.evaluation.evaluator import Scores, bootstrap_intervals, mean_scores
from sal360_jax.evaluation.scoreboard import CEILING, Scoreboard
from sal360_jax.evaluation.tables import HEADINGS


def as_json(board: Scoreboard, **more: Any) -> bytes:
    """The first model's scores also stand at the top."""
    models = {
        name: _summary(images)
        | {"images": dict(zip(board.pictures, images, strict=True)), "trained_on": board.contenders[name].seen}
        for name, images in board.models.items()
    }
    pairs = [
        {"a": a, "b": b, "metric": metric, "difference": mean, "interval": [_known(low), _known(high)], "p": _known(p)}
        for a, b, metric, (mean, low, high, p) in board.pairs
    ]
    record = {"protocol": board.protocol, "split": board.dataset.split, **next(iter(models.values()))}
    record |= {"equator": _summary(board.prior), "models": models, "pairs": pairs}
    if board.halves:
        record["ceiling"] = mean_scores(board.groups[CEILING])
        for index, model in enumerate(models.values()):
            model["on_halves"] = mean_scores([half.models[index] for half in board.halves])
    return json.dumps(record | more, indent=2).encode()


def _summary(images: list[Scores]) -> dict[str, Any]:
    return {"mean": mean_scores(images), "interval": bootstrap_intervals(images)}


def _known(value: float) -> float | None:
    return None if math.isnan(value) else value


def as_csv(board: Scoreboard) -> bytes:
    """A row for each model, and one for each pair."""

    def row(name: str, other: str, values: dict[str, Any]) -> list[object]:
        cells = (itertools.chain(values.get(metric, ()), [math.nan] * 4) for metric in HEADINGS)
        return [name, other, *(_known(value) for each in cells for value in itertools.islice(each, 4))]

    rows: list[list[object]] = [["model", "minus", *(m + end for m in HEADINGS for end in ("", "_low", "_high", "_p"))]]
    for name, images in board.groups.items():
        intervals = bootstrap_intervals(images)
        rows.append(row(name, "", {metric: (mean, *intervals[metric]) for metric, mean in mean_scores(images).items()}))
    return encode_csv(rows + [row(*pair) for pair in board.differences()])
