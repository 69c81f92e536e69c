"""Running calls in threads, to overlap waits and work that releases the GIL."""

import contextlib
import itertools
import os
import queue
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Generic, TypeVar

T = TypeVar("T")
R = TypeVar("R")

CONCURRENT_REQUESTS = 32


def cores() -> int:
    """Those that this process may use, which can be fewer than the machine's."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def is_shutting_down() -> bool:
    """Whether the main program has ended. From then on, thread pools take no work."""
    return not threading.main_thread().is_alive()


def map_concurrently(call: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """`map` with many requests in flight. Nothing is still running when it returns or raises."""
    items = list(items)
    if len(items) <= 1 or is_shutting_down():
        return [call(item) for item in items]
    with ThreadPoolExecutor(min(len(items), CONCURRENT_REQUESTS)) as pool:
        return list(pool.map(call, items))


def map_ahead(call: Callable[[T], R], items: Iterable[T], ahead: int) -> Generator[R, None, None]:
    """`map`, with the next few calls already running."""
    rest = iter(items)
    first = list(itertools.islice(rest, 2))
    if len(first) < 2:
        yield from map(call, first)
        return
    pool = ThreadPoolExecutor(ahead, "beam-tfio-prefetch")
    rest = itertools.chain(iter(first), rest)
    del first  # Items can be large, and the iterator lets go of these once it has given them.
    started = (pool.submit(call, item) for item in rest)
    try:
        waiting = deque(itertools.islice(started, ahead))
        while waiting:
            waiting.extend(itertools.islice(started, 1))
            yield waiting.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def prefetched(items: Generator[T, None, None], depth: int = 2) -> Generator[T, None, None]:
    """Runs `items` in a thread, a little ahead. Reading and inflating both release the GIL."""
    ready: queue.Queue[tuple[bool, Any]] = queue.Queue(depth)
    abandoned = threading.Event()

    def produce() -> None:
        try:
            with contextlib.closing(items):
                for item in items:
                    ready.put((True, item))
                    if abandoned.is_set():
                        return
            ready.put((False, None))
        except BaseException as error:
            ready.put((False, error))

    threading.Thread(target=produce, name="beam-tfio-prefetch", daemon=True).start()
    try:
        while (result := ready.get())[0]:
            yield result[1]
        if result[1] is not None:
            raise result[1]
    finally:
        abandoned.set()
        while not ready.empty():  # Unblocks the producer, which then sees the flag.
            ready.get_nowait()


class lazy(Generic[T]):
    """A cached property. Before Python 3.12, functools' own makes all instances wait for one lock."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute = compute

    def __get__(self, instance: object, owner: object = None) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        value = vars(instance)[self._compute.__name__] = self._compute(instance)
        return value
