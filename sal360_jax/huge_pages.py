"""Cheaper scratch memory for training on a CPU.

XLA maps a step's gigabytes of scratch anew on every call, and faulting them in by 4 kB pages takes a fifth of the step.
"""

import os
import platform
import sys
from pathlib import Path

_TUNABLE = "glibc.malloc.hugetlb"
_POLICY = Path("/sys/kernel/mm/transparent_hugepage/enabled")


def _are_given_on_request() -> bool:
    try:
        return platform.libc_ver()[0] == "glibc" and "[madvise]" in _POLICY.read_text()
    except OSError:
        return False


def restart_with_huge_pages() -> None:
    """Runs this program again from its start, when glibc reads the setting, unless the user has made one."""
    tunables = os.environ.get("GLIBC_TUNABLES", "")
    # Under a notebook's %run, the process is not the program.
    is_whole_process = sys.orig_argv[len(sys.orig_argv) - len(sys.argv) + 1 :] == sys.argv[1:]
    if is_whole_process and _TUNABLE not in tunables and _are_given_on_request():
        setting = {"GLIBC_TUNABLES": f"{tunables}:{_TUNABLE}=1".lstrip(":")}
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], os.environ | setting)
