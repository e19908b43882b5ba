"""Times every row in every form, each in a process of its own, and prints a Markdown table."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

from benchmarks.rows import ROWS, Row, has_gpu

Result = dict[str, float]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"default: all of {', '.join(ROWS)}")
    parser.add_argument("--skip", nargs="*", default=[], metavar="FORM", help="forms to leave out, such as compiled")
    arguments = parser.parse_args()
    if unknown := set(arguments.rows) - set(ROWS):
        parser.error(f"no such rows: {', '.join(unknown)}")
    print("| Row | Ours | Eager | Best baseline | Speed-up over best | First call: ours, best | Peak GB: ours, best |")
    print("|---|---|---|---|---|---|---|", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        # In a process of its own, because children inherit their parent's peak memory.
        subprocess.run([sys.executable, "-m", "benchmarks.inputs", folder], stdout=sys.stderr, check=True)
        for name in arguments.rows or ROWS:
            forms = [form for form in ("ours", *ROWS[name].baselines(has_gpu())) if form not in arguments.skip]
            results = {form: result for form in forms if (result := _measure(name, form, Path(folder)))}
            print(_line(ROWS[name], results), flush=True)


def _measure(row: str, form: str, inputs: Path) -> Result | None:
    with tempfile.TemporaryDirectory() as cache:  # Empty caches make the first call a cold one on both sides.
        caches = {
            name: f"{cache}/{name}" for name in ("SAL360_CACHE", "JAX_COMPILATION_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR")
        }
        command = [sys.executable, "-m", "benchmarks.worker", row, form, str(inputs)]
        done = subprocess.run(command, env=os.environ | caches, capture_output=True, text=True)
    outcome = done.stderr[-2000:] if done.returncode else done.stdout.splitlines()[-1]
    print(f"{row}, {form}: {'failed: ' * bool(done.returncode)}{outcome}", file=sys.stderr, flush=True)
    return None if done.returncode else json.loads(outcome)


def _line(row: Row, results: Mapping[str, Result]) -> str:
    baselines = [form for form in results if form != "ours"]
    best = min(baselines, key=lambda form: results[form]["seconds"], default="")

    def shown(form: str, key: str = "seconds") -> str:
        if form not in results:
            return "–"
        value = results[form][key]
        return f"{value:.1f}" if key == "peak_gb" else f"{value:.3g} s" if value >= 1 else f"{1000 * value:.3g} ms"

    ratio = f"{results[best]['seconds'] / results['ours']['seconds']:.2f}×" if best and "ours" in results else "–"
    pairs = [f"{shown('ours', key)}, {shown(best, key)}" for key in ("first_call", "peak_gb")]
    return (
        f"| {' | '.join([row.title, shown('ours'), shown('eager'), f'{shown(best)} {best}'.strip(), ratio, *pairs])} |"
    )


if __name__ == "__main__":
    main()
