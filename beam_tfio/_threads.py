"""Running calls in threads, to overlap waits and work that releases the GIL."""

import contextlib
import os
import queue
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Generic, TypeVar

from beam_tfio._blocks import is_large_block

T = TypeVar("T")
R = TypeVar("R")

CONCURRENT_REQUESTS = 32


def cores() -> int:
    """The number of cores that this process may use, which can be fewer than the machine has."""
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


class OrderedQueue(Generic[R]):
    """Runs calls in the background, and gives their results in the order of the calls.

    With one thread, the calls also run in that order, and none starts after one has failed.
    """

    def __init__(self, threads: int, purpose: str) -> None:
        self._pool = ThreadPoolExecutor(threads, f"beam-tfio-{purpose}")
        self._is_serial = threads == 1
        self._waiting: deque[tuple[Future[R], int]] = deque()
        self._weight = 0

    def __len__(self) -> int:
        return len(self._waiting)

    def submit(self, call: Callable[..., R], *arguments: Any, weight: int = 1) -> None:
        """`weight` is what the call counts for in `results`, such as its bytes."""
        previous = self._waiting[-1][0] if self._waiting and self._is_serial else None
        self._waiting.append((self._pool.submit(_call_after, previous, call, *arguments), weight))
        self._weight += weight

    def results(self, leaving: int = 0) -> Iterator[R]:
        """Yields results in order, and blocks while the pending calls weigh more than `leaving`.

        A call that failed stays at the head of the queue and raises again each time. A caller can
        therefore never skip it and take the later results for a complete run.
        """
        waiting = self._waiting
        while waiting and (self._weight > leaving or waiting[0][0].done()):
            # If the call failed, this raises before the call is removed from the queue.
            waiting[0][0].result()
            self._weight -= waiting[0][1]
            yield waiting.popleft()[0].result()

    def wait(self, leaving: int = 0) -> None:
        """Like `results`, for calls that give nothing."""
        deque(self.results(leaving), maxlen=0)

    def stop(self, *, cancel: bool = True, wait: bool = True) -> None:
        """Takes no more calls. With `cancel`, those that have not started never run."""
        self._pool.shutdown(wait=wait, cancel_futures=cancel)


def _call_after(previous: Future[Any] | None, call: Callable[..., R], *arguments: Any) -> R:
    if previous:
        previous.result()
    return call(*arguments)


def map_ahead(
    call: Callable[[T], R],
    items: Iterable[T],
    ahead: int,
    is_large: Callable[[T], bool] = lambda item: False,
) -> Generator[R, None, None]:
    """`map`, with the next few calls already running. A large item is worked on alone."""
    calls: OrderedQueue[R] = OrderedQueue(ahead, "prefetch")
    # The first item waits for a second, since a lone call is not worth starting a thread for.
    held: list[T] = []
    has_started = False
    try:
        for item in items:
            held.append(item)
            is_alone = is_large(item)
            del item  # It may be large, and would stay in memory while its result is used.
            if is_alone:
                yield from calls.results()
                while held:
                    yield call(held.pop(0))
            elif has_started or len(held) > 1:
                has_started = True
                while held:
                    calls.submit(call, held.pop(0))
                yield from calls.results(leaving=ahead)
        yield from calls.results()
        while held:
            yield call(held.pop(0))
    finally:
        calls.stop(wait=False)


def prefetched(items: Generator[T, None, None], depth: int = 2) -> Generator[T, None, None]:
    """Runs `items` in a thread, a little ahead. Reading and inflating both release the GIL.

    After a large item, the thread waits until the caller has finished with it.
    """
    # An entry is (True, item), or (False, None) at the end, or (False, error) after a failure.
    ready: queue.Queue[tuple[bool, Any]] = queue.Queue(depth)
    abandoned = threading.Event()
    finished_with_large = threading.Semaphore(0)

    def produce() -> None:
        try:
            with contextlib.closing(items):
                for item in items:
                    must_wait = is_large_block(item)
                    ready.put((True, item))
                    del item
                    if must_wait:
                        finished_with_large.acquire()
                    if abandoned.is_set():
                        return
            ready.put((False, None))
        except BaseException as error:
            ready.put((False, error))

    threading.Thread(target=produce, name="beam-tfio-prefetch", daemon=True).start()
    try:
        while (result := ready.get())[0]:
            yield result[1]
            if is_large_block(result[1]):
                del result
                finished_with_large.release()
        if result[1] is not None:
            raise result[1]
    finally:
        abandoned.set()
        finished_with_large.release()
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
