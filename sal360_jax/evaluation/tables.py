"""Scores as tables of text."""

import math
from collections.abc import Mapping, Sequence

from sal360_jax.evaluation.evaluator import Scores, bootstrap_intervals, mean_scores
from sal360_jax.evaluation.statistics import Difference

PRIOR, START = "equator prior", "start"
HEADINGS = {
    "kld": "KLD ↓",
    "cc": "CC ↑",
    "sim": "SIM ↑",
    "nss": "NSS ↑",
    "auc_judd": "AUC-Judd ↑",
    "information_gain": "IG ↑",
}
ABSENT = "–"
LEGEND = f"{ABSENT} marks what the labels or the protocol do not give."
DETAIL = "  "  # Begins the name of a row that belongs to the one above.
Cells = list[str]
BLANK = [""] * (1 + len(HEADINGS))


def cells(scores: Scores) -> Cells:
    return [f"{scores[metric]:z.3f}" if metric in scores else ABSENT for metric in HEADINGS]


def mean_rows(name: str, images: Sequence[Scores]) -> list[Cells]:
    """The means, their intervals, and the counts if some images lack a metric that others have."""
    intervals = bootstrap_intervals(images)
    spans = ["{:z.3f}…{:z.3f}".format(*intervals[metric]) if metric in intervals else "" for metric in HEADINGS]
    counts = [sum(metric in scores for scores in images) for metric in HEADINGS]
    rows = [[name, *cells(mean_scores(images))], [f"{DETAIL}95% interval", *spans]]
    return [*rows, [f"{DETAIL}images", *map(str, counts)]] if set(counts) - {0, len(images)} else rows


def difference_rows(a: str, b: str, found: Mapping[str, Difference], *, with_p: bool = False) -> list[Cells]:
    means, spans, chances = [f"{a} − {b}"], [f"{DETAIL}95% interval"], [f"{DETAIL}p"]
    for metric in HEADINGS:
        mean, low, high, p = found.get(metric, [math.nan] * 4)
        means.append(ABSENT if math.isnan(mean) else f"{mean:+z.3f}")
        spans.append("" if math.isnan(low) else f"{low:+z.3f}…{high:+z.3f}")
        chances.append("" if math.isnan(p) else "<0.001" if p < 0.001 else f"{p:.3f}")
    return [means, spans, chances] if with_p else [means, spans]


def plain_rows(rows: Mapping[str, Scores]) -> list[Cells]:
    return [[name, *cells(scores)] for name, scores in rows.items()]


def format_table(rows: Sequence[Cells]) -> str:
    table = [["", *HEADINGS.values()], *rows]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip() for row in table
    )
