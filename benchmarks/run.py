"""Times every row in every form, each in a process of its own, and prints a Markdown table."""

import argparse
import concurrent.futures
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks import table
from benchmarks.rows import ROWS, has_gpu
from benchmarks.turns import Turns


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"default: all of {', '.join(ROWS)}")
    parser.add_argument("--skip", nargs="*", default=[], metavar="FORM", help="forms to leave out, such as compiled")
    parser.add_argument("--jobs", type=int, default=1, help="how many forms compile at once; each is timed alone")
    arguments = parser.parse_args()
    if unknown := set(arguments.rows) - set(ROWS):
        parser.error(f"no such rows: {', '.join(unknown)}")
    if arguments.jobs < 1:
        parser.error("--jobs must be at least 1")
    names, turns = arguments.rows or list(ROWS), Turns()
    print(table.HEADER, flush=True)
    with tempfile.TemporaryDirectory() as folder, concurrent.futures.ThreadPoolExecutor(arguments.jobs) as pool:
        if any(ROWS[name].reads_files for name in names):
            # In a process of its own, because children inherit their parent's peak memory.
            subprocess.run([sys.executable, "-m", "benchmarks.inputs", folder], stdout=sys.stderr, check=True)
        forms = {
            name: [f for f in ("ours", *ROWS[name].baselines(has_gpu())) if f not in arguments.skip] for name in names
        }
        order = [(name, form) for name in names for form in forms[name]]
        if arguments.jobs > 1:  # The slowest to compile start first.
            order.sort(key=lambda job: job[1] not in ("ours", "compiled"))
        jobs = {job: pool.submit(turns.measure, *job, Path(folder)) for job in order}
        try:
            results = {}
            for name in names:
                results[name] = {form: result for form in forms[name] if (result := jobs[name, form].result())}
                print(table.line(ROWS[name], results[name]), flush=True)
        finally:  # The workers have their own process groups, which Ctrl-C does not reach.
            pool.shutdown(wait=False, cancel_futures=True)
            turns.kill_all()
    if "training_run" in results:
        print("\n" + table.pace(results["training_run"], results.get("vfnet_step", {})))
    if failed := [f"{name} ({form})" for name, form in order if form not in results[name]]:
        sys.exit(f"\nThese failed, and are missing from the table: {', '.join(failed)}")


if __name__ == "__main__":
    main()
