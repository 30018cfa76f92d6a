"""Doing work ahead of its consumer."""

import collections
import itertools
import os
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

# Beyond this, threads only queue for the interpreter lock.
WORKERS = min(8, os.cpu_count() or 1)


def prefetched(
    function: Callable[[Item], Result], items: Iterable[Item], *, workers: int = WORKERS
) -> Generator[Result, None, None]:
    """Like `map`, but computed in threads, with a bounded number of results waiting."""
    remaining = iter(items)
    pool = ThreadPoolExecutor(workers)
    try:
        pending = collections.deque(pool.submit(function, i) for i in itertools.islice(remaining, workers + 2))
        while pending:
            result = pending.popleft().result()
            pending.extend(pool.submit(function, item) for item in itertools.islice(remaining, 1))
            yield result
    finally:
        pool.shutdown(cancel_futures=True)
