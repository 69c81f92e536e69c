"""The ops that turn one encoded picture into an input's pixels."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from beam_tfio.model.loading._tensorflow import tensorflow
from beam_tfio.model.pictures._headers import PNG, WEBP
from beam_tfio.model.pictures._layout import PixelLayout

if TYPE_CHECKING:
    from tensorflow import Tensor

_WHITE = 255
_WHITE_IN_16_BITS = 65535
# Before resizing, a very long picture is trimmed so that it ends up about this many crops long at
# most. Otherwise a picture that is one pixel high would be resized to gigabytes.
_MOST_CROPS_IN_LENGTH = 8


class RareWork(NamedTuple):
    """The rare work that some picture of a batch needs. A graph without it is quicker to build."""

    alpha: bool
    turning: bool
    is_16_bit: bool


def pixels_of(
    file: "Tensor", orientation: "Tensor", layout: PixelLayout, needs: RareWork
) -> "Tensor":
    tf = tensorflow()
    image = _decoded(file, max(layout.channels, 3), needs, as_pillow=layout.options.antialias)
    if layout.channels == 1:  # Only some formats can be decoded as grey.
        image = _grey(image)
    if needs.turning:
        image = _upright(image, orientation)
    white = _WHITE_IN_16_BITS if needs.is_16_bit else _WHITE
    if layout.size:
        image = _fitted(image, layout.size, layout, white)
    image = _scaled(image, layout, white)
    if layout.are_channels_first:
        image = tf.transpose(image, [2, 0, 1])
    return tf.cast(image, layout.dtype)


def _decoded(file: "Tensor", channels: int, needs: RareWork, *, as_pillow: bool) -> "Tensor":
    tf = tensorflow()

    def decoded(channels: int) -> "Tensor":
        if needs.is_16_bit:
            image = tf.io.decode_png(file, channels, tf.uint16)
        elif as_pillow:
            # TensorFlow's default JPEG decoding is less exact than Pillow's, by enough to change
            # the top class when two scores are close.
            image = tf.cond(
                tf.io.is_jpeg(file),
                lambda: tf.io.decode_jpeg(file, min(channels, 3), dct_method="INTEGER_ACCURATE"),
                lambda: tf.io.decode_image(file, channels, expand_animations=False),
            )
        else:
            image = tf.io.decode_image(file, channels, expand_animations=False)
        return tf.ensure_shape(image, [None, None, None])

    def converted() -> "Tensor":
        """TensorFlow cannot drop a WebP's alpha, nor add one to most formats."""
        image = decoded(0)
        if channels == 3:
            return image[..., :3]
        opaque = _WHITE * tf.ones_like(image[..., :1])
        colours = tf.broadcast_to(image[..., :3], [*tf.unstack(tf.shape(image)[:2]), 3])
        return tf.concat([colours, image[..., 3:], opaque], -1)[..., :4]

    if needs.is_16_bit or not needs.alpha:
        return decoded(channels)
    magic = tf.strings.substr(file, 0, 4)
    is_direct = tf.not_equal(magic, WEBP) if channels == 3 else tf.equal(magic, PNG)
    return tf.cond(is_direct, lambda: decoded(channels), converted)


def _grey(image: "Tensor") -> "Tensor":
    """Converts to grey, and leaves pixels that are already grey unchanged.

    TensorFlow's channel weights add up to 0.9999, which would alter grey pixels of 16 bits.
    """
    tf = tensorflow()
    first = image[..., :1]
    is_grey = tf.reduce_all(tf.equal(tf.cast(image, tf.int32), tf.cast(first, tf.int32)), -1, True)
    return tf.where(is_grey, first, tf.image.rgb_to_grayscale(image))


def _upright(image: "Tensor", orientation: "Tensor") -> "Tensor":
    """EXIF's eight orientations: a transposition or none, and then a flip of each axis or none."""
    tf = tensorflow()
    flips_columns = tf.gather([0, 0, 1, 1, 0, 0, 1, 1, 0], orientation) > 0
    flips_rows = tf.gather([0, 0, 0, 1, 1, 0, 0, 1, 1], orientation) > 0
    turned = tf.cond(orientation > 4, lambda: tf.transpose(image, [1, 0, 2]), lambda: image)
    return tf.reverse(turned, tf.where([flips_rows, flips_columns])[:, 0])


def _fitted(image: "Tensor", size: tuple[int, int], layout: PixelLayout, white: int) -> "Tensor":
    tf = tensorflow()
    options = layout.options

    def resized(source: "Tensor", to: "Tensor | tuple[int, int]") -> "Tensor":
        result = tf.image.resize(source, to, options.resample, antialias=options.antialias)
        if options.antialias and result.dtype.is_floating:
            result = tf.round(result)  # Pillow's pictures hold whole values.
        # A cubic overshoots at sharp edges.
        return tf.clip_by_value(result, 0, white) if options.resample == "bicubic" else result

    if options.fit == "stretch":
        return resized(image, size)
    own = tf.cast(tf.shape(image)[:2], tf.float64)
    if options.fit == "pad":
        inside = tf.maximum(tf.round(own * tf.reduce_min(size / own)), 1)
        return tf.image.resize_with_crop_or_pad(resized(image, tf.cast(inside, tf.int32)), *size)
    # The sizes and the corner are rounded as torchvision and timm round them, since most published
    # models were measured with those. The small addition keeps 255.999... from becoming 255.
    least = np.floor(np.array(size) / options.crop + 1e-9)
    ratio = tf.reduce_max(least / own)
    kept = tf.minimum(own, tf.math.ceil(_MOST_CROPS_IN_LENGTH * least / ratio))
    covering = tf.cast(tf.floor(kept * ratio + 1e-9), tf.int32)
    return _centre(resized(_centre(image, tf.cast(kept, tf.int32)), covering), size)


def _centre(image: "Tensor", size: "Tensor | tuple[int, int]") -> "Tensor":
    tf = tensorflow()
    corner = tf.cast(tf.round((tf.shape(image)[:2] - size) / 2), tf.int32)
    return image[corner[0] : corner[0] + size[0], corner[1] : corner[1] + size[1]]


def _scaled(image: "Tensor", layout: PixelLayout, white: int) -> "Tensor":
    """Scales and normalizes the pixels for a float input.

    An integer input gets the picture's own values. They are scaled down to 8 bits only if the
    picture has 16 bits and the input's type cannot hold them.
    """
    tf = tensorflow()
    options = layout.options
    if not layout.is_float:
        if white > np.iinfo(layout.dtype).max:
            image = tf.cast(image, tf.float32) * (_WHITE / white)
        return tf.round(image) if image.dtype.is_floating else image
    image = tf.cast(image, tf.float32) / (white / (options.scale or _WHITE))
    if options.mean:
        image -= options.mean
    if options.std:
        image /= options.std
    return image
