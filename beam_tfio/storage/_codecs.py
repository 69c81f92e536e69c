"""The compression codecs: their spellings, their signatures and their options."""

import zlib
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from beam_tfio._errors import OptionError

if TYPE_CHECKING:
    import tensorflow as tf

try:
    from isal import igzip_lib, isal_zlib

    fast_zlib: Any = isal_zlib
except ImportError:
    fast_zlib = zlib

T = TypeVar("T")

AUTO = "auto"
PLAIN = "none"
CODECS = (PLAIN, "gzip", "zlib", "zstd", "bzip2", "xz")
DEFLATE_CODECS = ("gzip", "zlib")
EXTENSIONS = {
    PLAIN: "",
    "gzip": ".gz",
    "zlib": ".deflate",
    "zstd": ".zst",
    "bzip2": ".bz2",
    "xz": ".xz",
}

# Beam's CompressionTypes, TensorFlow's strings, and TensorFlow 1's TFRecordCompressionType.
_SPELLINGS: dict[object, str] = {
    **{codec: codec for codec in (AUTO, *CODECS)},
    "uncompressed": PLAIN,
    "deflate": "zlib",
    "lzma": "xz",
    "": PLAIN,
    None: PLAIN,
    0: PLAIN,
    1: "zlib",
    2: "gzip",
}
_BY_EXTENSION = {extension: codec for codec, extension in EXTENSIONS.items() if extension} | {
    ".zstd": "zstd",
    ".lzma": "xz",
}
_SIGNATURES = {
    b"\x1f\x8b\x08": "gzip",
    b"\x28\xb5\x2f\xfd": "zstd",
    b"\x50\x2a\x4d\x18": "zstd",  # A skippable frame, which pzstd puts first.
    b"BZh": "bzip2",
    b"\xfd7zXZ\x00": "xz",
    b"\x5d\x00\x00": "xz",  # The older .lzma container.
}
_LEVELS = {"gzip": (-1, 9), "zlib": (-1, 9), "zstd": (1, 22), "bzip2": (1, 9), "xz": (0, 9)}


@dataclass(frozen=True)
class ZlibOptions:
    """TensorFlow's zlib settings, for use as `compression_type` without importing TensorFlow.

    A `tf.io.TFRecordOptions` is accepted in the same places.
    """

    compression_type: str = "GZIP"
    compression_level: int | None = None
    window_bits: int | None = None
    mem_level: int | None = None
    compression_strategy: int | None = None


CompressionType: TypeAlias = "str | int | ZlibOptions | tf.io.TFRecordOptions | None"
"""A codec's name, TensorFlow's number for it, or zlib's settings."""


@dataclass(frozen=True)
class Compression:
    codec: str = AUTO
    level: int | None = None
    window_bits: int = zlib.MAX_WBITS
    memory_level: int = zlib.DEF_MEM_LEVEL
    strategy: int = zlib.Z_DEFAULT_STRATEGY

    @classmethod
    def parse(cls, compression_type: CompressionType, level: int | None = None) -> "Compression":
        if not hasattr(compression_type, "compression_type"):
            return cls(_codec_named(compression_type), level)
        options: Any = compression_type
        bits = _or(options.window_bits, zlib.MAX_WBITS)
        return cls(
            _codec_named(options.compression_type),
            _or(level, options.compression_level),
            bits - 16 if bits > 16 else bits,  # zlib adds 16 to ask for a gzip header.
            _or(options.mem_level, zlib.DEF_MEM_LEVEL),
            _or(options.compression_strategy, zlib.Z_DEFAULT_STRATEGY),
        )

    def for_name(self, name: str) -> "Compression":
        """The compression for writing this file. `auto` follows the extension, as in Beam."""
        if self.codec != AUTO:
            return self
        codec = _BY_EXTENSION.get("." + name.lower().rpartition(".")[2]) if "." in name else None
        return Compression(codec or PLAIN, self.level)

    def __post_init__(self) -> None:
        if self.level is not None and self.codec == PLAIN:
            raise OptionError(
                "compression_level is set but the output is not compressed. "
                "Set compression_type too, or end the file name in .gz."
            )
        if self.level is not None and self.codec != AUTO:
            _check_range(f"compression_level for {self.codec}", self.level, *_LEVELS[self.codec])
        _check_range("window_bits", self.window_bits, 9, 15)
        _check_range("mem_level", self.memory_level, 1, 9)
        _check_range("compression_strategy", self.strategy, 0, 4)


def recognise(head: bytes) -> str:
    """The codec whose signature `head` starts with."""
    for signature, codec in _SIGNATURES.items():
        if head.startswith(signature):
            return codec
    # zlib has no fixed signature. Its first byte names deflate with a window of at most 32 KiB, and
    # its first two bytes are a multiple of 31. Bit 0x20 means a preset dictionary, which we lack.
    is_zlib = len(head) > 1 and head[0] & 0x8F == 8 and (head[0] << 8 | head[1]) % 31 == 0
    return "zlib" if is_zlib and not head[1] & 0x20 else PLAIN


def without_codec_extension(name: str) -> str:
    stem, dot, extension = name.rpartition(".")
    return stem if dot + extension.lower() in _BY_EXTENSION else name


def _or(value: T | None, default: T) -> T:
    return default if value is None else value


def _codec_named(spelling: object) -> str:
    key = spelling.lower() if isinstance(spelling, str) else spelling
    if isinstance(key, (str, int, type(None))) and key in _SPELLINGS:
        return _SPELLINGS[key]
    raise OptionError(
        f"Unknown compression_type {spelling!r}. Use one of: {', '.join((AUTO, *CODECS))}."
    )


def _check_range(name: str, value: int, low: int, high: int) -> None:
    if not isinstance(value, int) or not low <= value <= high:
        raise OptionError(f"{name} must be from {low} to {high}, got {value!r}.")


def new_inflater(codec: str | None) -> Any:
    """A decompressor for `gzip` or `zlib`; or with None, for deflate data that has no header."""
    if fast_zlib is zlib:
        return zlib.decompressobj({"gzip": 31, "zlib": 15, None: -15}[codec])
    # ISA-L's `decompressobj` takes the GIL each time its output buffer grows, so it cannot run in
    # parallel with Python code. `IgzipDecompressor` allocates its whole buffer first.
    flags = {"gzip": igzip_lib.DECOMP_GZIP, "zlib": igzip_lib.DECOMP_ZLIB}
    return igzip_lib.IgzipDecompressor(flags[codec] if codec else igzip_lib.DECOMP_DEFLATE)
