"""Gathering items into groups of a bounded size.

Nearly everything that we do has a fixed cost for each call, and a limit on memory. So small items
are gathered until they are worth a call. No item is ever cut.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Generic, TypeVar

T = TypeVar("T")


class Grouper(Generic[T]):
    """A group is full once it has reached either limit.

    With `belong_together`, a group also ends before an item that does not belong with its last.
    """

    def __init__(
        self,
        max_bytes: float,
        max_rows: float = math.inf,
        belong_together: Callable[[T, T], bool] | None = None,
    ) -> None:
        self.max_bytes = max_bytes
        self._max_rows = max_rows
        self._belong_together = belong_together
        self._items: list[T] = []
        self._rows = 0
        self.running_bytes = [0]
        """The running total of the open group's item sizes. It starts with 0."""

    def __len__(self) -> int:
        return len(self._items)

    def hold(self, item: T, nbytes: int, rows: int = 1) -> bool:
        """Puts an item in the open group, and says whether that group is now full."""
        self._items.append(item)
        self._rows += rows
        total = self.running_bytes[-1] + nbytes
        self.running_bytes.append(total)
        return total >= self.max_bytes or self._rows >= self._max_rows

    def take(self) -> list[T]:
        """Ends the open group, and gives it."""
        items = self._items
        self._items = []
        self._rows = 0
        self.running_bytes = [0]
        return items

    def add(self, item: T, nbytes: int, rows: int = 1) -> list[list[T]]:
        """Adds an item, and gives the groups that end because of it."""
        ended = []
        belong_together = self._belong_together
        if self._items and belong_together and not belong_together(self._items[-1], item):
            ended.append(self.take())
        if self.hold(item, nbytes, rows):
            ended.append(self.take())
        return ended

    def drain(self) -> list[list[T]]:
        """Gives the open group, unless it is empty."""
        return [self.take()] if self._items else []


def in_groups(
    items: Iterable[T],
    size_of: Callable[[T], int],
    max_bytes: float,
    max_items: float = math.inf,
    belong_together: Callable[[T, T], bool] | None = None,
) -> Iterator[list[T]]:
    grouper = Grouper(max_bytes, max_items, belong_together)
    for item in items:
        yield from grouper.add(item, size_of(item))
    yield from grouper.drain()
