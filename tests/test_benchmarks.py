"""How results are gathered and shown. Nothing here depends on how fast anything runs."""

import subprocess

import pytest

from benchmarks import table
from benchmarks.inputs import command
from benchmarks.rows import ROWS
from benchmarks.worker import pace


def result(seconds, **more):
    return {"seconds": seconds, "first_call": 10 * seconds, "peak_gb": seconds} | more


def test_a_row_is_compared_with_its_fastest_baseline():
    results = {"ours": result(0.5), "eager": result(4), "tuned": result(0.4), "compiled": result(2)}
    cells = table.line(ROWS["vfnet_step"], results).split(" | ")[1:]
    assert cells == ["500 ms", "4 s", "400 ms tuned", "0.80×, 8.00×", "5 s, 4 s", "0.5, 0.4 |"]


def test_a_missing_side_gives_no_ratio():
    assert all("×" not in table.line(ROWS["vfnet_step"], {form: result(1)}) for form in ("ours", "eager"))


def test_a_runs_pace_leaves_out_its_start_and_its_end():
    run = result(99, **pace({1: 15.0, 20: 34.0, 41: 59.0, 42: 90.0}))
    assert table.pace({"ours": run}, {"ours": result(1)}).endswith("| ours | 15 s | 1.1 s | +10% |")


def test_a_command_gives_the_steps_that_it_reports_and_its_failure():
    assert list(command("-c", "print('Training.\\ntrain step 1/9: loss 2\\ntrain step 9/9')")()) == [1, 9]
    with pytest.raises(subprocess.CalledProcessError):
        command("-c", "raise SystemExit(3)")()
