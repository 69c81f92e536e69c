"""What TensorFlow's decoders pass over in a picture's header: its orientation, depth and palette."""

import io
from types import ModuleType
from typing import NamedTuple

from beam_tfio._extras import import_extra

PNG = b"\x89PNG"
WEBP = b"RIFF"
UPRIGHT = 1
_JPEG = b"\xff\xd8"
_BMP = b"BM"
_ORIENTATION_TAG = 0x0112
_ORIENTATIONS = range(1, 9)
_PNG_DEPTH_AT = 24
_BMP_DEPTH_AT = 28
_EXIF_MARKS = {_JPEG: b"Exif\0", PNG: b"eXIf", WEBP: b"EXIF"}


class Picture(NamedTuple):
    content: bytes
    """In a form that TensorFlow decodes rightly."""
    orientation: int
    """As EXIF numbers it."""
    is_16_bit: bool


def picture_of(content: bytes, *, minds_exif: bool, needs_alpha: bool) -> Picture:
    orientation = _orientation_of(content) if minds_exif else UPRIGHT
    png_depth = _byte_at(_PNG_DEPTH_AT, content) if content.startswith(PNG) else 8
    # TensorFlow decodes two kinds of picture wrongly, so Pillow converts them first. For a BMP that
    # is not 24-bit, it returns palette indices as pixels, or an unused fourth byte as alpha.
    is_odd_bitmap = content.startswith(_BMP) and _byte_at(_BMP_DEPTH_AT, content) != 24
    # For a PNG of 1, 2 or 4 bits, it gives opaque pixels an alpha of 1, 3 or 15 instead of 255.
    if is_odd_bitmap or (needs_alpha and png_depth < 8):
        content = _as_plain_png(content)
    return Picture(content, orientation, is_16_bit=png_depth == 16)


def _byte_at(position: int, content: bytes) -> int:
    return content[position] if position < len(content) else 0


def _pillow() -> ModuleType:
    return import_extra("PIL.Image", extra="tensorflow", purpose="Reading a picture's header")


def _orientation_of(content: bytes) -> int:
    """Damaged EXIF counts as none, as it does in viewers. The decoder judges the picture itself."""
    # Opening a picture takes longer than decoding a small one, and most have no EXIF.
    if not any(content.startswith(kind) and mark in content for kind, mark in _EXIF_MARKS.items()):
        return UPRIGHT
    pillow = _pillow()
    try:
        with pillow.open(io.BytesIO(content)) as image:
            orientation = image.getexif().get(_ORIENTATION_TAG)
    except (OSError, SyntaxError, ValueError, pillow.DecompressionBombError):
        return UPRIGHT
    return int(orientation) if orientation in _ORIENTATIONS else UPRIGHT


def _as_plain_png(content: bytes) -> bytes:
    pillow = _pillow()
    png = io.BytesIO()
    try:
        with pillow.open(io.BytesIO(content)) as image:
            image.convert("RGBA").save(png, "PNG", compress_level=0)
    except (OSError, SyntaxError, ValueError, pillow.DecompressionBombError):
        return b""  # The decoder refuses this, which makes it a bad row.
    return png.getvalue()
