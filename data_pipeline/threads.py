"""Work done ahead of its consumer."""

import collections
import functools
import os
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from sal360_jax.data_pipeline.errors import require

WORKERS = min(os.cpu_count() or 1, 8)


def map_ahead[Item, Result](function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """`map` on a few threads, in order. Unlike `Executor.map` it runs only a little ahead, so memory stays flat."""
    pending: collections.deque[Future[Result]] = collections.deque()
    with ThreadPoolExecutor(WORKERS) as pool:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > WORKERS:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def ahead[Item](items: Generator[Item], count: int) -> Generator[Item]:
    """Runs a generator on a thread of its own, up to `count` items ahead. Closing this closes it."""
    pool = ThreadPoolExecutor(1)
    try:
        pending = collections.deque(pool.submit(next, items, None) for _ in range(count))
        while (item := pending.popleft().result()) is not None:
            pending.append(pool.submit(next, items, None))
            yield item
    finally:
        pool.shutdown(cancel_futures=True)
        items.close()


@functools.cache
def _first_process() -> int:
    return os.getpid()


def require_own_process() -> None:
    """A runtime's threads do not survive a fork, so a forked child would wait for them for ever."""
    require(
        os.getpid() == _first_process(),
        "a forked process cannot predict once its parent has loaded a model; "
        'start workers with multiprocessing.get_context("spawn"), or use predict_many',
    )
