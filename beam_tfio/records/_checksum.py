"""The masked CRC-32C of the TFRecord format, for one value and for arrays of them."""

import ctypes
import functools
import sys
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from beam_tfio._blocks import Indices
from beam_tfio._kernels._primitives import CHECKSUM_FUNCTION, ChecksumFunction

Checksums = NDArray[np.uint32]

ALL_ONES = 0xFFFFFFFF
MASK_DELTA = 0xA282EAD8
_POLYNOMIAL = 0x82F63B78


def _load_crc32c() -> Callable[[Any], int]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # It warns of its Python fallback, which we do not use.
        import google_crc32c
    if google_crc32c.implementation == "c":
        native: Callable[[Any], int] = google_crc32c.value
        return native
    import crcmod.predefined

    warnings.warn(
        "google-crc32c has no native build here, so checksums use crcmod, which is much slower.",
        RuntimeWarning,
        stacklevel=2,
    )
    fallback: Callable[[Any], int] = crcmod.predefined.mkPredefinedCrcFun("crc-32c")
    return fallback


crc32c = _load_crc32c()
"""Takes bytes or a numpy array of uint8."""


def _find_native_crc32c() -> ChecksumFunction | None:
    try:
        library = ctypes.CDLL(sys.modules["google_crc32c._crc32c"].__file__)
        function: ChecksumFunction = CHECKSUM_FUNCTION(("crc32c_value", library))
    except (KeyError, OSError, AttributeError):
        return None
    return function


NATIVE_CRC32C = _find_native_crc32c()
"""The C function behind `crc32c`, for kernels to call. None if this build does not export it."""


def mask(crcs: Checksums) -> Checksums:
    return (crcs >> np.uint32(15) | crcs << np.uint32(17)) + np.uint32(MASK_DELTA)


def masked_crc(data: bytes | NDArray[np.uint8]) -> int:
    crc = crc32c(data)
    return ((crc >> 15 | crc << 17) + MASK_DELTA) & ALL_ONES


def length_checksums(lengths: Indices) -> Checksums:
    """The masked checksum of each length's eight bytes."""
    words = np.ascontiguousarray(lengths, "<i8").view("<u2").reshape(-1, 4)
    crcs = np.full(len(lengths), crc32c(bytes(8)), np.uint32)
    # Each table covers 16 bits of a length. Words that are 0 in every length change nothing.
    bits_used = int(lengths.max(initial=0)).bit_length()
    words_used = (bits_used + 15) // 16
    for position, table in enumerate(_length_tables()[:words_used]):
        crcs ^= table[words[:, position]]
    return mask(crcs)


def length_from_checksum(masked: int) -> int:
    """The one length below 4 GiB that has this checksum."""
    # The first two steps undo the masking and the CRC's final inversion.
    rotated = (masked - MASK_DELTA) & ALL_ONES
    register = ~(rotated >> 17 | rotated << 15) & ALL_ONES
    for _ in range(64):  # Runs the CRC backwards over the length's eight bytes.
        register = (register ^ _POLYNOMIAL) << 1 | 1 if register >> 31 else register << 1
    return register ^ ALL_ONES


@functools.cache
def _length_tables() -> list[Checksums]:
    # A CRC is linear: each bit of the length flips a fixed set of the checksum's bits.
    tables = []
    for position in range(4):
        table = np.zeros(1, np.uint32)
        for bit in range(16 * position, 16 * position + 16):
            flips = crc32c((1 << bit).to_bytes(8, "little")) ^ crc32c(bytes(8))
            table = np.concatenate([table, table ^ np.uint32(flips)])
        tables.append(table)
    return tables
