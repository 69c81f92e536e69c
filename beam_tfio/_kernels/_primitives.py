"""What kernels are written with. A kernel takes integers and flat arrays, and returns nothing."""

import ctypes
from collections.abc import Callable
from typing import Annotated, Any, TypeVar

from numpy.typing import DTypeLike, NDArray

F = TypeVar("F", bound=Callable[..., object])

In = NDArray[Any]
Out = Annotated[NDArray[Any], "written by the kernel"]

WORD_BYTES = 7
"""The most that `peek` and `poke` move. The eighth byte would hold an int64's sign."""
SHORT_COPY_BYTES = 16
"""A short `copy` may write this many bytes. The encoder needs it to fit in a record's framing."""

ChecksumFunction = Callable[[int, int], int]
"""A C function that takes an address and a size."""
CHECKSUM_FUNCTION = ctypes.CFUNCTYPE(ctypes.c_uint32, ctypes.c_ssize_t, ctypes.c_ssize_t)

unregistered_helpers: list[Callable[..., object]] = []
array_types: dict[Callable[..., object], dict[str, DTypeLike]] = {}


def kernel(**dtypes: DTypeLike) -> Callable[[F], F]:
    """Marks a kernel, and gives the dtype of each of its arrays."""

    def mark(function: F) -> F:
        array_types[function] = dtypes
        return function

    return mark


def helper(function: F) -> F:
    """Marks a function that kernels call. Keep it in their file, as the cache watches only that."""
    unregistered_helpers.append(function)
    return function


def copy(target: Out, position: int, source: In, start: int, stop: int) -> int:
    """Copies bytes, and returns the position after them.

    Compiled, it may also overwrite the bytes that follow, up to SHORT_COPY_BYTES from `position`.
    """
    target[position : position + stop - start] = source[start:stop]
    return position + stop - start


def peek(data: In, position: int, count: int) -> int:
    """The little-endian number in `count` bytes."""
    if position < 0 or position + count > len(data):
        raise IndexError("a read is out of bounds")
    return int.from_bytes(data[position : position + count].tobytes(), "little")


def poke(target: Out, position: int, value: int, count: int) -> int:
    """Writes a little-endian number in `count` bytes, and returns the position after them.

    Compiled, it may also zero the bytes that follow, up to eight from `position`.
    """
    target.data[position : position + count] = int(value).to_bytes(count, "little")
    return position + count


def prefetch(array: In, index: int) -> None:
    """Compiled, it asks the processor to bring an item into its cache. Any index is safe."""
