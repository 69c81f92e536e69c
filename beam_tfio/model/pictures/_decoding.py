"""Decoding a batch of pictures with TensorFlow's own decoders, on all of a worker's cores."""

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from beam_tfio._errors import BadRowsError, DataError
from beam_tfio._threads import cores
from beam_tfio.columns._arrays import tensor_array
from beam_tfio.columns._bad_rows import Regroup, bad_cells
from beam_tfio.model.feeding._tensors import Cells
from beam_tfio.model.loading._session_call import SessionCall
from beam_tfio.model.loading._tensorflow import summary_of, tensorflow
from beam_tfio.model.pictures._headers import UPRIGHT, WEBP, Picture, picture_of
from beam_tfio.model.pictures._layout import PixelLayout
from beam_tfio.model.pictures._pixels import RareWork, pixels_of

if TYPE_CHECKING:
    from tensorflow import Tensor, TensorArray

_Decode = Callable[[Sequence[Picture]], tuple[np.ndarray, np.ndarray]]
"""Gives the values of all pictures end to end, and each one's shape."""


def decode_images(files: Sequence[bytes], layout: PixelLayout, threads: int | None) -> Cells:
    minds_exif = layout.options.orientation == "exif"
    needs_alpha = layout.channels == 4
    pictures = [picture_of(file, minds_exif=minds_exif, needs_alpha=needs_alpha) for file in files]
    depths = [picture.is_16_bit for picture in pictures]
    if len(set(depths)) > 1:
        raise Regroup(depths)
    needs = RareWork(
        alpha=needs_alpha or any(file.startswith(WEBP) for file in files),
        turning=any(picture.orientation != UPRIGHT for picture in pictures),
        is_16_bit=depths[0],
    )
    decode = _decoder(layout, needs, threads or cores())
    try:
        values, shapes = decode(pictures)
    except DataError:  # TensorFlow does not say which file it was.
        raise BadRowsError.of(dict(bad_cells(decode, pictures))) from None
    if layout.is_batch_of_one:
        shapes = np.insert(shapes, 0, 1, axis=1)
    if layout.size and values.dtype.kind in "fiu":
        return tensor_array(values.reshape(len(files), *shapes[0]))
    images = np.split(values, shapes.prod(axis=1).cumsum()[:-1])
    return [image.reshape(shape) for image, shape in zip(images, shapes, strict=True)]


@functools.lru_cache(8)
def _decoder(layout: PixelLayout, needs: RareWork, threads: int) -> _Decode:
    """Builds a decoder that takes a whole batch in one call, so its threads never need the GIL."""
    tf = tensorflow()

    def add(
        row: "Tensor", values: "TensorArray", shapes: "TensorArray"
    ) -> "tuple[Tensor, TensorArray, TensorArray]":
        image = pixels_of(files[row], orientations[row], layout, needs)
        return (
            row + 1,
            values.write(row, tf.reshape(image, [-1])),
            # Without the cast, TensorFlow logs a failed inference of the list's type.
            shapes.write(row, tf.cast(tf.shape(image), tf.int64)),
        )

    with tf.Graph().as_default() as graph, tf.device("/CPU:0"):
        files = tf.compat.v1.placeholder(tf.string, [None])
        orientations = tf.compat.v1.placeholder(tf.int32, [None])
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
    session = tf.compat.v1.Session(graph=graph, config=config)
    call = SessionCall(session, [files.name, orientations.name], results)

    def decode(pictures: Sequence[Picture]) -> tuple[np.ndarray, np.ndarray]:
        feed = {
            files.name: [picture.content for picture in pictures],
            orientations.name: [picture.orientation for picture in pictures],
        }
        try:
            values, shapes = call(feed).values()
        except (tf.errors.InvalidArgumentError, UnicodeDecodeError) as error:
            cause = summary_of(error)
            raise DataError(f"is not a whole JPEG, PNG, GIF, BMP or WebP image ({cause})") from None
        return values, shapes

    return decode
