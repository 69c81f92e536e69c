"""Counters and distributions, for code that does not know what runs it.

As with logging, a layer above chooses where the figures go. In a pipeline they become Beam's
metrics, which count only in a bundle's own thread. With no pipeline they are dropped.
"""

import contextlib
import itertools
import time
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeVar

T = TypeVar("T")


class Receiver(NamedTuple):
    add: Callable[[str, int], None]
    observe: Callable[[str, int], None]


_receiver: Receiver | None = None


def send_metrics_to(receiver: Receiver) -> None:
    global _receiver
    _receiver = receiver


def count(name: str, amount: int = 1) -> None:
    if _receiver:
        _receiver.add(name, amount)


def observe(name: str, value: float) -> None:
    if _receiver:
        _receiver.observe(name, round(value))


@contextlib.contextmanager
def timing(name: str) -> Iterator[None]:
    """Counts the microseconds that pass."""
    started = time.perf_counter()
    yield
    count(name, round((time.perf_counter() - started) * 1e6))


def timed(name: str, items: Iterable[T]) -> Iterator[T]:
    """Yields the items, and counts the time spent producing them but not consuming them."""
    rest = iter(items)
    while True:
        with timing(name):
            taken = list(itertools.islice(rest, 1))
        if not taken:
            return
        yield taken.pop()


def count_loss(nbytes: int) -> None:
    count("corrupt_places")
    count("corrupt_bytes", nbytes)
