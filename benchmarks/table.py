"""The results as Markdown."""

from collections.abc import Mapping

from benchmarks.rows import Row
from benchmarks.turns import Result

Results = Mapping[str, Result]  # By form.


def _cells(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def _header(*titles: str) -> str:
    return f"{_cells(*titles)}\n|{'---|' * len(titles)}"


HEADER = _header(
    "Row",
    "Ours",
    "Eager",
    "Best baseline",
    "Speed-up: over best, eager",
    "First call: ours, best",
    "Peak GB: ours, best",
)


def _duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 1 else f"{1000 * seconds:.3g} ms"


def line(row: Row, results: Results) -> str:
    best = min(results.keys() - {"ours"}, key=lambda form: results[form]["seconds"], default="")

    def shown(form: str, key: str = "seconds") -> str:
        if form not in results:
            return "–"
        return f"{results[form][key]:.1f}" if key == "peak_gb" else _duration(results[form][key])

    def speed_up(form: str) -> str:
        return f"{results[form]['seconds'] / results['ours']['seconds']:.2f}×" if {form, "ours"} <= {*results} else "–"

    times = shown("ours"), shown("eager"), f"{shown(best)} {best}".strip()
    pairs = [f"{shown('ours', key)}, {shown(best, key)}" for key in ("first_call", "peak_gb")]
    return _cells(row.title, *times, f"{speed_up(best)}, {speed_up('eager')}", *pairs)


def pace(runs: Results, steps: Results) -> str:
    """How soon a second run starts, and what loading, logging and saving add to the bare step."""
    lines = [_header("Second run", "First step done after", "Each later step", "Over the bare step")]
    for form, run in runs.items():
        overhead = f"{run['later_step'] / steps[form]['seconds'] - 1:+.0%}" if form in steps else "–"
        lines.append(_cells(form, _duration(run["first_step"]), _duration(run["later_step"]), overhead))
    return "\n".join(lines)
