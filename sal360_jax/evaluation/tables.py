"""Scores as tables of text."""

from collections.abc import Mapping, Sequence

from sal360_jax.evaluation.evaluator import Scores, bootstrap_intervals, mean_scores

HEADINGS = {
    "kld": "KLD ↓",
    "cc": "CC ↑",
    "sim": "SIM ↑",
    "nss": "NSS ↑",
    "auc_judd": "AUC-Judd ↑",
    "information_gain": "IG ↑",
}
ABSENT = "–"
Cells = list[str]


def cells(scores: Scores) -> Cells:
    return [f"{scores[metric]:z.3f}" if metric in scores else ABSENT for metric in HEADINGS]


def mean_rows(name: str, images: Sequence[Scores]) -> list[Cells]:
    """The means, their intervals, and the counts if some images lack a metric that others have."""
    intervals = bootstrap_intervals(images)
    spans = ["{:.3f}…{:.3f}".format(*intervals[metric]) if metric in intervals else "" for metric in HEADINGS]
    counts = [sum(metric in scores for scores in images) for metric in HEADINGS]
    rows = [[name, *cells(mean_scores(images))], ["  95% interval", *spans]]
    return [*rows, ["  images", *map(str, counts)]] if set(counts) - {0, len(images)} else rows


def plain_rows(rows: Mapping[str, Scores]) -> list[Cells]:
    return [[name, *cells(scores)] for name, scores in rows.items()]


def format_table(rows: Sequence[Cells]) -> str:
    table = [["", *HEADINGS.values()], *rows]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip() for row in table
    )
