"""A scoreboard as a table for a paper. It needs no package, and fits the plain article class."""

import re

from sal360_jax.evaluation.evaluator import mean_scores
from sal360_jax.evaluation.scoreboard import Scoreboard
from sal360_jax.evaluation.tables import ABSENT, DETAIL, HEADINGS, Cells

_SIGNS = str.maketrans(
    {sign: rf"\{sign}" for sign in "{}$&#_%"}
    | {"\\": r"\textbackslash{}", "^": r"\textasciicircum{}", "~": r"\textasciitilde{}", '"': r"\texttt{\char34}"}
    | {"<": "$<$", ">": "$>$", "|": "$|$", "−": "$-$", "↑": r"$\uparrow$", "↓": r"$\downarrow$"}
    | dict.fromkeys(map(chr, [*range(32), 127]), " ")
)
_RULES = "".join(rf"\providecommand{{\{name}rule}}{{\hline}}" for name in ("top", "mid", "bottom"))  # Without booktabs.
_ENTRIES_ON_A_PAGE = 11


def as_latex(board: Scoreboard) -> bytes:
    """Of several models, the best mean is bold."""
    means = {name: mean_scores(images) for name, images in board.models.items()}
    metrics = [*mean_scores(board.prior)]
    best = {m: (min if m == "kld" else max)(scores[m] for scores in means.values()) for m in metrics if len(means) > 1}

    def line(row: Cells) -> str:
        cells = {metric: _number(cell) for metric, cell in zip(HEADINGS, row[1:], strict=True) if metric in metrics}
        if row[0].startswith(DETAIL):
            texts = [rf"\scriptsize {text}" for text in (rf"\quad {_text(row[0].strip())}", *cells.values())]
        else:
            bold = [metric for metric in best if row[0] in means and means[row[0]][metric] == best[metric]]
            texts = [_text(row[0]), *(rf"\textbf{{{cell}}}" if m in bold else cell for m, cell in cells.items())]
        return rf"\raggedright {' & '.join(texts)} \\"

    entries: list[list[str]] = []  # A model or a pair, with its details.
    for rows in board.sections:
        for index, row in enumerate(rows):
            if not row[0].startswith(DETAIL):
                entries.append([r"\midrule"] if index == 0 or len(entries) % _ENTRIES_ON_A_PAGE == 0 else [])
            entries[-1].append(line(row))
    pages = (
        _table(
            "Continued." if start else " ".join([f"{board.title}.", *board.notes]),
            metrics,
            entries[start:][:_ENTRIES_ON_A_PAGE],
        )
        for start in range(0, len(entries), _ENTRIES_ON_A_PAGE)
    )
    return "\n".join(pages).encode(errors="replace")


def _table(caption: str, metrics: list[str], entries: list[list[str]]) -> str:
    lines = [r"\begin{table*}", r"\centering\footnotesize\setlength{\tabcolsep}{3pt}", _RULES]
    lines += [
        rf"\caption{{{_text(caption)}}}\smallskip",
        rf"\begin{{tabular}}{{p{{0.22\linewidth}}{'r' * len(metrics)}}}",
    ]
    lines += [r"\toprule", " & ".join(["", *(_text(HEADINGS[metric]) for metric in metrics)]) + r" \\"]
    lines += [line for entry in entries for line in entry]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", r"\end{table*}", ""])


def _text(text: str) -> str:
    return re.sub(r"([-,'`!?])(?=[-,'`])", r"\1{}", text.translate(_SIGNS))  # These pairs would form ligatures.


def _number(cell: str) -> str:
    text = "--" if cell == ABSENT else cell.replace("-", "$-$").replace("<", "$<$")
    low, is_interval, high = text.partition("…")
    return rf"\begin{{tabular}}[t]{{@{{}}r@{{}}}}{low}\\to {high}\end{{tabular}}" if is_interval else text
