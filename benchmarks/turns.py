"""Lets workers set up and compile side by side, and pauses all the others while one is timed."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path

from benchmarks.rows import READY

Result = dict[str, float]


class Turns:
    def __init__(self) -> None:
        self._workers: set[subprocess.Popen] = set()
        self._lock = threading.Lock()

    def measure(self, row: str, form: str, inputs: Path) -> Result | None:
        return self.run(f"{row}, {form}", [sys.executable, "-m", "benchmarks.worker", row, form, str(inputs)])

    def run(self, label: str, command: list[str]) -> Result | None:
        # Empty caches make the first call a cold one on both sides.
        with tempfile.TemporaryDirectory() as cache, tempfile.TemporaryFile("w+") as errors:
            names = ("SAL360_CACHE", "JAX_COMPILATION_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR")
            settings = {name: f"{cache}/{name}" for name in names} | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
            with self._lock:
                worker = subprocess.Popen(
                    command,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=errors,
                    text=True,
                    env=os.environ | settings,
                    process_group=0,
                )
                self._workers.add(worker)
            assert worker.stdin and worker.stdout
            outcome = ""
            if any(line.strip() == READY for line in worker.stdout):
                with self._alone(worker):
                    print(file=worker.stdin, flush=True)
                    outcome = next((line for line in worker.stdout if line.startswith("{")), "")
            with self._lock:
                self._workers.remove(worker)
            worker.communicate()
            errors.seek(0)
            print(f"{label}: {outcome.strip() or 'failed: ' + errors.read()[-1000:]}", file=sys.stderr, flush=True)
        return json.loads(outcome) if outcome else None

    def kill_all(self) -> None:
        for worker in list(self._workers):
            os.killpg(worker.pid, signal.SIGKILL)

    @contextlib.contextmanager
    def _alone(self, worker: subprocess.Popen) -> Iterator[None]:
        with self._lock, contextlib.ExitStack() as resume:
            for other in self._workers - {worker}:
                os.killpg(other.pid, signal.SIGSTOP)
                resume.callback(os.killpg, other.pid, signal.SIGCONT)
            yield
