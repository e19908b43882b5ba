"""Locks between processes and hosts. A killed holder's lock lapses by itself."""

import contextlib
import errno
import threading
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

import filelock
from etils import epath

HEARTBEAT_SECONDS = 10.0
_NO_FLOCK = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


@contextlib.contextmanager
def locked(path: Path, *, wait: bool = True) -> Iterator[None]:
    """Without `wait`, raises `TimeoutError` if the holder lives."""
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(filelock.FileLock(path, blocking=wait, fallback_to_soft=False))
        except OSError as error:
            if error.errno not in _NO_FLOCK:
                raise
            # Some clusters' file systems have no locks. A plain marker file would outlast a job killed on another host.
            seconds = 2.5 * HEARTBEAT_SECONDS
            timeout = -1 if wait else seconds + HEARTBEAT_SECONDS
            stack.enter_context(filelock.SoftFileLease(f"{path}.lease", lease_duration=seconds, timeout=timeout))
        yield


@contextlib.contextmanager
def heartbeat(path: epath.Path) -> Iterator[None]:
    """A lock for object stores, which have none: a file that keeps changing while its holder lives."""
    if path.exists():
        seen = path.read_text()
        time.sleep(2.5 * HEARTBEAT_SECONDS)
        if path.exists() and path.read_text() != seen:
            raise TimeoutError(str(path))
    done = threading.Event()

    def beat() -> None:
        while not done.wait(HEARTBEAT_SECONDS):
            path.write_text(uuid.uuid4().hex)

    path.write_text(uuid.uuid4().hex)
    thread = threading.Thread(target=beat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
        path.unlink(missing_ok=True)
