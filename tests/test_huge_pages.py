import os
import platform
import subprocess
import sys

import pytest

from sal360_jax import huge_pages

PROGRAM = """
import os, pathlib, sys
from sal360_jax import huge_pages
huge_pages._POLICY = pathlib.Path(sys.argv[1])
huge_pages.restart_with_huge_pages()
print(os.environ["GLIBC_TUNABLES"])
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="the setting is glibc's")
@pytest.mark.parametrize(
    "policy, before, after",
    [
        ("always [madvise] never", "", "glibc.malloc.hugetlb=1"),
        ("always [madvise] never", "glibc.malloc.top_pad=1", "glibc.malloc.top_pad=1:glibc.malloc.hugetlb=1"),
        ("always [madvise] never", "glibc.malloc.hugetlb=0", "glibc.malloc.hugetlb=0"),
        ("[always] madvise never", "", ""),
        (None, "", ""),
    ],
)
def test_the_program_restarts_only_where_that_helps(tmp_path, policy, before, after):
    if policy:
        (tmp_path / "enabled").write_text(policy)
    command, environment = [sys.executable, "-c", PROGRAM, tmp_path / "enabled"], {"GLIBC_TUNABLES": before}
    assert subprocess.check_output(command, env=os.environ | environment, text=True, timeout=60) == f"{after}\n"


def test_a_notebook_that_runs_the_program_is_not_restarted(monkeypatch):
    monkeypatch.setattr(huge_pages, "_are_given_on_request", lambda: True)
    monkeypatch.setattr(os, "execve", lambda *_: pytest.fail("restarted"))
    monkeypatch.setattr(sys, "argv", ["train.py", "--config=vfnet"])
    monkeypatch.delenv("GLIBC_TUNABLES", raising=False)
    huge_pages.restart_with_huge_pages()
