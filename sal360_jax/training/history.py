"""A run's metrics, as metrics.jsonl, TensorBoard events and a picture of the curves."""

import contextlib
import io
import json
import sys
import time
from collections.abc import Iterator
from typing import Any

from etils import epath

from sal360_jax.data_pipeline.files import is_remote, write_whole


@contextlib.contextmanager
def _hiding_pytorch() -> Iterator[None]:
    """tensorboardX would import it for the sake of a type annotation, which takes seconds."""
    with contextlib.ExitStack() as undo:
        if "torch" not in sys.modules:
            sys.modules["torch"] = None  # type: ignore[assignment]
            undo.callback(sys.modules.pop, "torch")
        yield


with _hiding_pytorch():
    from tensorboardX.event_file_writer import EventsWriter
    from tensorboardX.proto.event_pb2 import Event, SessionLog
    from tensorboardX.summary import scalar

LABELS = {"step", "phase", "validated_on"}  # A row's keys that are not measurements.
UPLOAD_SECONDS = 30.0  # An object cannot be appended to, and takes one write a second.


class History(contextlib.AbstractContextManager):
    def __init__(self, workdir: epath.Path, resumed_step: int) -> None:
        """Forgets the steps after `resumed_step`, which are about to be taken again."""
        self._path = workdir / "metrics.jsonl"
        lines = self._path.read_text().splitlines(keepends=True) if resumed_step and self._path.exists() else []
        rows = [json.loads(line) for line in lines if line.rstrip(" \r\n").endswith("}")]  # A kill can cut one short.
        self.rows = [row for row in rows if row["step"] <= resumed_step]
        self._write_all()
        # Not `SummaryWriter`, whose background thread dies on a full disk and leaves the run waiting for it.
        (workdir / "tensorboard").mkdir(exist_ok=True)
        self._events = EventsWriter(str(workdir / "tensorboard" / "events"), f".{time.time_ns()}")
        self._events.write_event(Event(step=resumed_step + 1, session_log=SessionLog(status=SessionLog.START)))

    def __exit__(self, *_: object) -> None:
        self.flush()
        self._events.close()

    def add(self, row: dict[str, Any]) -> None:
        self.rows.append(row)
        if not is_remote(self._path):
            with self._path.open("a") as file:
                file.write(json.dumps(row) + "\n")
        for name in row.keys() - LABELS:
            self._events.write_event(Event(wall_time=time.time(), step=row["step"], summary=scalar(name, row[name])))
        if not is_remote(self._path) or time.monotonic() - self._written_at >= UPLOAD_SECONDS:
            self.flush()

    def flush(self) -> None:
        if is_remote(self._path):
            if self._written_rows == len(self.rows):
                return
            time.sleep(max(self._written_at + 1 - time.monotonic(), 0))
            self._write_all()
        self._events.flush()

    def _write_all(self) -> None:
        write_whole(self._path, "".join(json.dumps(row) + "\n" for row in self.rows).encode())
        self._written_at, self._written_rows = time.monotonic(), len(self.rows)

    def draw_curves(self) -> bytes:
        from matplotlib.figure import Figure  # Slow to import.

        present = dict.fromkeys(name for row in self.rows for name in row)
        names = ["loss", *(name for name in present if name not in {*LABELS, "loss", "seconds_per_step"})]
        lines = (len(names) + 2) // 3
        figure = Figure(figsize=(12, 3 * lines), layout="constrained")
        for index, name in enumerate(names, 1):
            axes = figure.add_subplot(lines, 3, index, title=name, xlabel="step")
            axes.plot(*zip(*((row["step"], row[name]) for row in self.rows if name in row), strict=True), marker=".")
        buffer = io.BytesIO()
        figure.savefig(buffer, format="png", dpi=80)
        return buffer.getvalue()
