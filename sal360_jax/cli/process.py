"""Every lasting change to the process. The commands make them; the Python API does only when asked."""

import contextlib
import io
import logging
import os
import platform
import re
import signal
import socket
import sys
import threading
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tqdm import tqdm

from sal360_jax.cli.cluster import cluster_options, is_on_one_host
from sal360_jax.data_pipeline.errors import REMARKS, remark
from sal360_jax.training.signals import Signals

_UNREADABLE_ENTRY = r"Error reading persistent compilation cache entry for '([\w.<>-]+)'"
_HUGE_PAGES = "glibc.malloc.hugetlb"
_HUGE_PAGE_POLICY = Path("/sys/kernel/mm/transparent_hugepage/enabled")


def configure_process() -> None:
    """Does as the commands do: keeps compiled code in the cache for later runs, and prints a run's log."""
    _keep_compiled_code()
    _replace_damaged_code()
    remark.cache_clear()
    tqdm.set_lock(threading.RLock())  # Its own lock starts a process, which prints a warning when a run is stopped.
    log = logging.getLogger("sal360_jax")
    log.handlers, log.propagate = [_AboveProgressBars()], False
    log.setLevel(logging.INFO)


def _own_cache() -> str:
    from sal360_jax.data_pipeline.files import cache_directory  # --help should not wait for it.

    return str(cache_directory() / "xla")


def _keep_compiled_code() -> None:
    settings = {
        "jax_compilation_cache_dir": _own_cache(),
        "jax_persistent_cache_min_compile_time_secs": 0.1,
    }
    jax = sys.modules.get("jax")
    if jax and jax.config.values["jax_compilation_cache_dir"] is None:
        for name, value in settings.items():
            jax.config.update(name, value)
    elif not jax and "JAX_COMPILATION_CACHE_DIR" not in os.environ:  # Many commands never import it.
        for name, value in settings.items():
            os.environ.setdefault(name.upper(), str(value))


def _replace_damaged_code() -> None:
    """A kill can cut an entry of JAX's cache short. JAX then warns, and compiles, but keeps the entry for ever."""
    show = warnings.showwarning

    def delete_or_show(message: Warning | str, *details: Any, **options: Any) -> None:
        if not (match := re.match(_UNREADABLE_ENTRY, str(message))):
            return show(message, *details, **options)
        # The warning names only the function, so its sound entries are compiled again too.
        with contextlib.suppress(OSError):
            for entry in Path(sys.modules["jax"].config.jax_compilation_cache_dir).glob(f"{match[1]}-*-cache"):
                entry.unlink()
        return None

    if show.__name__ != delete_or_show.__name__:
        warnings.filterwarnings("always", _UNREADABLE_ENTRY)
        warnings.showwarning = delete_or_show


def write_any_text() -> None:
    """On Windows, redirected output would be in a code page that lacks the tables' arrows and many files' names."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding=None if stream.isatty() else "utf-8", errors="backslashreplace")


class _AboveProgressBars(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        stream = sys.stderr if record.name == REMARKS else sys.stdout
        tqdm.write(record.getMessage(), stream)
        stream.flush()


def quieten_training_libraries() -> None:
    """Orbax logs a traceback for each error that we report in a line, and tfds draws a bar beside ours."""
    import tensorflow_datasets as tfds

    tfds.disable_progress_bar()
    for name in ("absl", "asyncio"):
        logging.getLogger(name).setLevel(logging.CRITICAL)


def join_cluster(coordinator: str | None, processes: int | None, process_id: int | None) -> None:
    import jax

    if options := cluster_options(coordinator, processes, process_id, os.environ):
        jax.config.update("jax_enable_preemption_service", False)  # The loop handles SIGTERM itself.
        # Only process 0 fills the cache. On GPUs, a host that does not see it waits for that process to compile too.
        is_ours = jax.config.values["jax_compilation_cache_dir"] == _own_cache()
        if is_ours and not is_on_one_host(options, os.environ):
            jax.config.update("jax_enable_compilation_cache", False)
        jax.distributed.initialize(**options)
    if jax.process_index() > 0:
        logging.getLogger("sal360_jax").setLevel(logging.WARNING)


@contextlib.contextmanager
def catching_signals() -> Iterator[Signals]:
    """Notes SIGTERM and Ctrl-C for the loop. A second Ctrl-C stops at once."""
    signals = Signals(_exit_at_once)

    def handle(number: int, _: object) -> None:
        if number == signal.SIGINT and number in signals.caught:
            raise KeyboardInterrupt
        signals.caught.append(number)

    # Python runs no handler while XLA compiles, but it does write each signal's number to this socket.
    def watch() -> None:
        while received := reader.recv(1):
            if received[0] in previous and not signals.has_unsaved_work:
                _exit_at_once(received[0])

    reader, writer = socket.socketpair()
    writer.setblocking(False)
    previous = {number: signal.signal(number, handle) for number in (signal.SIGTERM, signal.SIGINT)}
    previous_descriptor, watcher = signal.set_wakeup_fd(writer.fileno()), threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield signals
    finally:
        signal.set_wakeup_fd(previous_descriptor)
        for number, handler in previous.items():
            signal.signal(number, handler)
        writer.shutdown(socket.SHUT_WR)
        watcher.join()
        reader.close()
        writer.close()


@contextlib.contextmanager
def unwinding_on_sigterm() -> Iterator[None]:
    """Lets half-written files be removed, as after Ctrl-C."""
    previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)


def _exit_at_once(number: int) -> None:
    print(f"\nStopped on {signal.Signals(number).name}, with no step unsaved. The same command resumes.", flush=True)
    os._exit(128 + number)


def restart_with_huge_pages() -> None:
    """Runs this program again from its start, when glibc reads the setting, unless the user has made one.

    On a CPU, XLA maps a step's gigabytes of scratch memory anew on every call, and small pages are slow to fault in.
    """
    tunables, arguments = os.environ.get("GLIBC_TUNABLES", ""), sys.argv[1:]
    # Under a notebook's %run, the process is not the program.
    is_whole_process = arguments and sys.orig_argv[-len(arguments) :] == arguments
    if is_whole_process and _HUGE_PAGES not in tunables and _huge_pages_are_given_on_request():
        setting = {"GLIBC_TUNABLES": f"{tunables}:{_HUGE_PAGES}=1".lstrip(":")}
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], os.environ | setting)


def _huge_pages_are_given_on_request() -> bool:
    try:
        return platform.libc_ver()[0] == "glibc" and "[madvise]" in _HUGE_PAGE_POLICY.read_text()
    except OSError:
        return False
