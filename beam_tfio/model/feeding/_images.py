"""Encoded images to an input's pixels, with TensorFlow's own decoders, on all of a worker's cores."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from beam_tfio._errors import BadRowsError, DataError, OptionError
from beam_tfio._threads import cores
from beam_tfio.columns._arrays import tensor_array
from beam_tfio.columns._bad_rows import bad_cells
from beam_tfio.model._signature import DENSE, TensorSpec
from beam_tfio.model.feeding._tensors import Cells
from beam_tfio.model.loading._session_call import SessionCall
from beam_tfio.model.loading._tensorflow import summary_of, tensorflow

if TYPE_CHECKING:
    from tensorflow import Tensor, TensorArray

_CHANNELS = (1, 3, 4)
_PNG, _WEBP = b"\x89PNG", b"RIFF"

_Decode = Callable[[Sequence[bytes]], tuple[np.ndarray, np.ndarray]]
"""Gives the values of all images end to end, and each one's shape."""


class PixelLayout(NamedTuple):
    size: tuple[int, int] | None
    channels: int
    are_channels_first: bool
    dtype: str
    white: float
    is_batch_of_one: bool


def _is_batch_of_one(spec: TensorSpec, is_batched: bool) -> bool:
    """Whether a picture is the whole of an input that has a batch axis all the same."""
    shape = spec.shape or ()
    return not is_batched and len(shape) == 4 and shape[0] in (1, None)


def looks_like_pixels(spec: TensorSpec, is_batched: bool) -> bool:
    shape = (spec.shape or ())[is_batched or _is_batch_of_one(spec, is_batched) :]
    is_numeric = spec.layout == DENSE and (spec.dtype == "uint8" or spec.is_float)
    return (
        is_numeric and len(shape) == 3 and (shape[2] in (*_CHANNELS, None) or shape[0] in _CHANNELS)
    )


@dataclass(frozen=True)
class Images:
    size: tuple[int, int] | None
    scale: float | None

    @classmethod
    def of(cls, size: object, scale: float | None) -> "Images":
        pair = (size, size) if isinstance(size, int) else size
        if pair is None:
            return cls(None, scale)
        if (
            not isinstance(pair, Sequence)
            or [isinstance(n, int) and n > 0 for n in pair] != [True] * 2
        ):
            raise OptionError(
                f"image_size is a height and a width, such as (224, 224); got {size!r}."
            )
        return cls((pair[0], pair[1]), scale)

    def layout_for(self, spec: TensorSpec, is_batched: bool) -> PixelLayout:
        is_batch_of_one = _is_batch_of_one(spec, is_batched)
        shape = (
            (None, None, None)
            if spec.shape is None
            else spec.shape[is_batch_of_one or (is_batched and len(spec.shape) > 2) :]
        )
        shape = (
            spec.shape
            if spec.shape and len(spec.shape) == 3 and spec.shape[2] in _CHANNELS
            else shape
        )
        shape = (*shape, 1) if len(shape) == 2 else shape
        is_first = len(shape) == 3 and shape[2] not in (*_CHANNELS, None)
        shape = (*shape[1:], shape[0]) if is_first else shape
        if len(shape) != 3 or shape[2] not in (*_CHANNELS, None) or spec.numpy_dtype.kind == "O":
            raise OptionError(f"The input {spec} cannot hold an image's pixels. Do not decode it.")
        if spec.is_float and self.scale is None:
            raise OptionError(
                f"The input {spec} takes floats, and the model does not say whether white is 255 or 1. "
                "Pass the one that it was trained with as image_scale (--image-scale)."
            )
        if not spec.is_float and self.scale == 1:
            raise OptionError(
                f"The input {spec} takes whole numbers. Leave out image_scale (--image-scale)."
            )
        height, width, channels = shape
        size = self.size or (None if height is None or width is None else (height, width))
        if size and (height or size[0], width or size[1]) != size:
            raise OptionError(
                f"image_size (--image-size) is {size}, and the input {spec} has its own."
            )
        dtype, white = spec.dtype or "uint8", self.scale or 255
        return PixelLayout(size, channels or 3, is_first, dtype, white, is_batch_of_one)


def decode_images(files: Sequence[bytes], layout: PixelLayout, threads: int | None) -> Cells:
    # The graph that minds alpha takes longer to build, and few jobs need it.
    minds_alpha = layout.channels == 4 or any(file.startswith(_WEBP) for file in files)
    decode = _decoder(layout, minds_alpha, threads or cores())
    try:
        values, shapes = decode(files)
    except DataError:  # TensorFlow does not say which file it was.
        raise BadRowsError.of(dict(bad_cells(decode, files))) from None
    if layout.is_batch_of_one:
        shapes = np.insert(shapes, 0, 1, axis=1)
    if layout.size and values.dtype.kind in "fiu":
        return tensor_array(values.reshape(len(files), *shapes[0]))
    images = np.split(values, shapes.prod(axis=1).cumsum()[:-1])
    return [image.reshape(shape) for image, shape in zip(images, shapes, strict=True)]


def _decoded(file: "Tensor", channels: int) -> "Tensor":
    tf = tensorflow()
    image = tf.io.decode_image(file, channels, expand_animations=False)
    return tf.ensure_shape(image, [None, None, None])


def _decoded_with_alpha(file: "Tensor", channels: int) -> "Tensor":
    """TensorFlow cannot drop a WebP's alpha, nor add one to most formats."""
    tf = tensorflow()

    def converted() -> "Tensor":
        image = _decoded(file, 0)
        if channels == 3:
            return image[..., :3]
        opaque = 255 * tf.ones_like(image[..., :1])
        colours = tf.broadcast_to(image[..., :3], [*tf.unstack(tf.shape(image)[:2]), 3])
        return tf.concat([colours, image[..., 3:], opaque], -1)[..., :4]

    magic = tf.strings.substr(file, 0, 4)
    is_direct = tf.not_equal(magic, _WEBP) if channels == 3 else tf.equal(magic, _PNG)
    return tf.cond(is_direct, lambda: _decoded(file, channels), converted)


def _pixels(file: "Tensor", layout: PixelLayout, minds_alpha: bool) -> "Tensor":
    tf = tensorflow()
    image = (_decoded_with_alpha if minds_alpha else _decoded)(file, max(layout.channels, 3))
    if layout.channels == 1:  # Only some formats can be decoded as grey.
        image = tf.image.rgb_to_grayscale(image)
    image = tf.image.resize(image, layout.size) if layout.size else image
    if "float" in layout.dtype:
        image = tf.cast(image, tf.float32) / (255 / layout.white)
    elif layout.size:
        image = tf.round(image)
    return tf.cast(
        tf.transpose(image, [2, 0, 1]) if layout.are_channels_first else image, layout.dtype
    )


@functools.lru_cache(8)
def _decoder(layout: PixelLayout, minds_alpha: bool, threads: int) -> _Decode:
    """Builds a decoder that takes a whole batch in one call, so its threads never need the GIL."""
    tf = tensorflow()

    def add(
        row: "Tensor", values: "TensorArray", shapes: "TensorArray"
    ) -> "tuple[Tensor, TensorArray, TensorArray]":
        image = _pixels(files[row], layout, minds_alpha)
        return (
            row + 1,
            values.write(row, tf.reshape(image, [-1])),
            # Without the cast, TensorFlow logs a failed inference of the list's type.
            shapes.write(row, tf.cast(tf.shape(image), tf.int64)),
        )

    with tf.Graph().as_default() as graph, tf.device("/CPU:0"):
        files = tf.compat.v1.placeholder(tf.string, [None])
        count = tf.size(files)
        empty = (
            tf.TensorArray(layout.dtype, count, infer_shape=False, element_shape=[None]),
            tf.TensorArray(tf.int64, count),
        )
        _, values, shapes = tf.while_loop(
            lambda row, *_: row < count, add, (0, *empty), parallel_iterations=4 * threads
        )
        results = values.concat().name, shapes.stack().name
    # With threads of its own, so that the model's ops do not queue behind a batch of images.
    config = tf.compat.v1.ConfigProto(
        inter_op_parallelism_threads=threads, use_per_session_threads=True
    )
    call = SessionCall(tf.compat.v1.Session(graph=graph, config=config), [files.name], results)

    def decode(contents: Sequence[bytes]) -> tuple[np.ndarray, np.ndarray]:
        try:
            values, shapes = call({files.name: contents}).values()
        except (tf.errors.InvalidArgumentError, UnicodeDecodeError) as error:
            cause = summary_of(error)
            raise DataError(f"is not a whole JPEG, PNG, GIF, BMP or WebP image ({cause})") from None
        return values, shapes

    return decode
