"""What an input's pixels must be like, from its signature and the picture options."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import NamedTuple

import numpy as np

from beam_tfio._errors import OptionError
from beam_tfio.model._options import ModelOptions, completed
from beam_tfio.model._signature import DENSE, TensorSpec

_CHANNELS = (1, 3, 4)


@dataclass(frozen=True)
class Images:
    """The picture options, checked."""

    size: tuple[int, int] | None
    scale: float | None
    fit: str
    crop: float
    mean: tuple[float, ...]
    std: tuple[float, ...]
    resample: str
    antialias: bool
    orientation: str

    @property
    def is_default(self) -> bool:
        return self == Images.of(completed({}))

    @classmethod
    def of(cls, options: ModelOptions) -> "Images":
        images = cls(
            _height_and_width(options["image_size"]),
            options["image_scale"],
            options["image_fit"],
            options["image_crop"],
            _for_each_channel("image_mean", options["image_mean"]),
            _for_each_channel("image_std", options["image_std"]),
            options["image_resample"],
            bool(options["image_antialias"]),
            options["image_orientation"],
        )
        if not _is_finite_number(images.crop) or not 0 < images.crop <= 1:
            raise OptionError(
                f"image_crop is the share that is kept, above 0 and up to 1; got {images.crop!r}."
            )
        if images.crop != 1 and images.fit != "crop":
            raise OptionError("image_crop needs image_fit='crop' (--image-fit crop).")
        if any(value <= 0 for value in images.std):
            raise OptionError(f"image_std must be above 0, got {options['image_std']!r}.")
        return images

    def layout_for(self, spec: TensorSpec, is_batched: bool) -> "PixelLayout":
        shape = _shape_of_one_picture(spec, is_batched)
        is_first = len(shape) == 3 and _has_channels_first(shape)
        if is_first:
            shape = (*shape[1:], shape[0])
        can_hold_pixels = spec.is_float or (spec.numpy_dtype.kind in "iu" and spec.dtype != "int8")
        if len(shape) != 3 or shape[2] not in (*_CHANNELS, None) or not can_hold_pixels:
            raise OptionError(f"The input {spec} cannot hold an image's pixels. Do not decode it.")
        height, width, channels = shape
        size = self.size or (None if height is None or width is None else (height, width))
        if size and (height or size[0], width or size[1]) != size:
            raise OptionError(
                f"image_size (--image-size) is {size}, and the input {spec} has its own."
            )
        is_batch_of_one = _is_batch_of_one(spec, is_batched)
        dtype = spec.dtype or "uint8"
        layout = PixelLayout(size, channels or 3, is_first, dtype, is_batch_of_one, self)
        self._check_values(spec, layout.channels)
        if not size and (self.fit, self.resample, self.antialias) != ("stretch", "bilinear", False):
            raise OptionError(
                f"The input {spec} takes pictures of any size, so none is resized. Pass image_size "
                "(--image-size), or leave out image_fit, image_resample and image_antialias."
            )
        return layout

    def _check_values(self, spec: TensorSpec, channels: int) -> None:
        if spec.is_float and self.scale is None:
            raise OptionError(
                f"The input {spec} takes floats, and the model does not say whether white is 255 or 1. "
                "Pass the one that it was trained with as image_scale (--image-scale)."
            )
        if not spec.is_float and (self.scale == 1 or self.mean or self.std):
            raise OptionError(
                f"The input {spec} takes whole numbers. Leave out image_scale (--image-scale), "
                "image_mean and image_std."
            )
        for name, values in ("image_mean", self.mean), ("image_std", self.std):
            if len(values) not in (0, 1, channels):
                raise OptionError(
                    f"{name} has {len(values)} values, and the input {spec} has {channels} channels. "
                    "Give one value, or one for each."
                )


class PixelLayout(NamedTuple):
    size: tuple[int, int] | None
    channels: int
    are_channels_first: bool
    dtype: str
    is_batch_of_one: bool
    options: Images

    @property
    def is_float(self) -> bool:
        return "float" in self.dtype

    def __str__(self) -> str:
        """All that is done to a picture, in order."""
        options = self.options
        is_turned = options.orientation == "exif"
        steps = ["decoded as an image", "turned upright" if is_turned else "as it is stored"]
        if self.size:
            size = "{} by {}".format(*self.size)
            fitted = {
                "stretch": f"stretched to {size}",
                "crop": f"resized and its central {options.crop:.1%} cropped to {size}",
                "pad": f"resized and padded to {size}",
            }[options.fit]
            steps.append(f"{fitted} ({options.resample}{', antialiased' * options.antialias})")
        if self.is_float:
            steps.append(f"from 0 to {options.scale:g}")
        if options.mean:
            steps.append(f"less {list(options.mean)}")
        if options.std:
            steps.append(f"divided by {list(options.std)}")
        if self.are_channels_first:
            steps.append("with its channels first")
        return ", ".join(steps)


def looks_like_pixels(spec: TensorSpec, is_batched: bool) -> bool:
    shape = spec.shape or ()
    if is_batched or _is_batch_of_one(spec, is_batched):
        shape = shape[1:]
    is_numeric = spec.layout == DENSE and (spec.dtype in ("uint8", "uint16") or spec.is_float)
    return (
        is_numeric and len(shape) == 3 and (shape[2] in (*_CHANNELS, None) or shape[0] in _CHANNELS)
    )


def _is_batch_of_one(spec: TensorSpec, is_batched: bool) -> bool:
    """Whether the input has a leading batch axis although the user passed `batched=False`."""
    shape = spec.shape or ()
    return not is_batched and len(shape) == 4 and shape[0] in (1, None)


def _shape_of_one_picture(spec: TensorSpec, is_batched: bool) -> tuple[int | None, ...]:
    """The input's shape without its batch axis. A grey picture gains an axis of one channel."""
    shape = spec.shape
    if shape is None:
        return None, None, None
    if len(shape) == 3 and shape[2] in _CHANNELS:
        return shape
    if _is_batch_of_one(spec, is_batched) or (is_batched and len(shape) > 2):
        shape = shape[1:]
    return (*shape, 1) if len(shape) == 2 else shape


def _has_channels_first(shape: tuple[int | None, ...]) -> bool:
    """Where both ends could be channels, as in [3, 3, 3], they are last, as is TensorFlow's habit."""
    return shape[2] not in _CHANNELS and shape[0] in _CHANNELS


def _height_and_width(size: object) -> tuple[int, int] | None:
    if size is None:
        return None
    pair = (size, size) if isinstance(size, int) else size
    is_pair = isinstance(pair, Sequence) and len(pair) == 2
    if not isinstance(pair, Sequence) or not is_pair or not all(map(_is_size, pair)):
        raise OptionError(f"image_size is a height and a width, such as (224, 224); got {size!r}.")
    return pair[0], pair[1]


def _is_size(value: object) -> bool:
    return isinstance(value, int) and value > 0


def _for_each_channel(name: str, given: object) -> tuple[float, ...]:
    if given is None:
        return ()
    values = np.ravel(np.array(given, object)).tolist()
    if not values or not all(map(_is_finite_number, values)):
        raise OptionError(f"{name} is a number, or one for each channel; got {given!r}.")
    return tuple(map(float, values))


def _is_finite_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)
