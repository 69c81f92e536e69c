"""The options that every way of predicting takes, and which model each of them is for."""

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Annotated, Any, TypedDict, cast

from beam_tfio._errors import OptionError, check_whole_number
from beam_tfio._options import Default, with_defaults
from beam_tfio.model._choices import CHOICES
from beam_tfio.storage._location import StorageOptions, Url

Names = str | Iterable[str]
Models = Url | Mapping[str, Url | Mapping[str, Any]]
"""One model; or several by name, each a URL, or a dict of `model` and its own options."""

IMAGE = "image"
ENCODINGS = (IMAGE, "tensor", "raw", "npy")
BY_INPUT = ("inputs", "fill", "constants", "decode", "pad")
_SHARED = ("keep", "batch_size", "max_batch_bytes", "prediction_logs", "threads")


class ModelOptions(TypedDict, total=False):
    """The options of `Predict`, which docs/prediction.md explains."""

    signature: Annotated[str | None, Default(None)]
    tags: Annotated[Names | None, Default(None)]
    batch_size: Annotated[int | None, Default(None)]
    max_batch_bytes: Annotated[int, Default(16 << 20)]
    keep: Annotated[Names, Default(())]
    outputs: Annotated[Names | Mapping[str, str] | None, Default(None)]
    scalars: Annotated[bool, Default(False)]
    with_model: Annotated[bool, Default(False)]
    top_k: Annotated[int | None, Default(None)]
    labels: Annotated[Url | None, Default(None)]
    nan: Annotated[str, Default("fail")]
    inputs: Annotated[Mapping[str, str | Sequence[str]] | None, Default(None)]
    fill: Annotated[Mapping[str, Any] | None, Default(None)]
    constants: Annotated[Mapping[str, Any] | None, Default(None)]
    decode: Annotated[Mapping[str, str] | None, Default(None)]
    image_size: Annotated[Sequence[int] | int | None, Default(None)]
    image_scale: Annotated[float | None, Default(None)]
    image_fit: Annotated[str, Default("stretch")]
    image_crop: Annotated[float, Default(1.0)]
    image_mean: Annotated[Sequence[float] | float | None, Default(None)]
    image_std: Annotated[Sequence[float] | float | None, Default(None)]
    image_resample: Annotated[str, Default("bilinear")]
    image_antialias: Annotated[bool, Default(False)]
    image_orientation: Annotated[str, Default("exif")]
    pad: Annotated[Mapping[str, Any] | None, Default(None)]
    feed: Annotated[str, Default("auto")]
    batched: Annotated[bool, Default(True)]
    prediction_logs: Annotated[bool, Default(False)]
    imports: Annotated[Names, Default(())]
    custom_objects: Annotated[Mapping[str, Any] | None, Default(None)]
    allow_code: Annotated[bool, Default(False)]
    threads: Annotated[int | None, Default(None)]
    large_model: Annotated[bool, Default(False)]
    engine: Annotated[str, Default("auto")]
    precision: Annotated[str, Default("float32")]
    storage_options: Annotated[StorageOptions, Default(None)]


def completed(options: Mapping[str, Any]) -> ModelOptions:
    """The options, with the default for each that is not given."""
    return cast(ModelOptions, with_defaults(ModelOptions, options))


def names_in(names: Names | None) -> tuple[str, ...]:
    given = names.split(",") if isinstance(names, str) else names or ()
    return tuple(dict.fromkeys(name for name in given if name))


def listed(names: Iterable[object]) -> str:
    return ", ".join(map(str, names)) or "none"


def columns_by_output(outputs: Names | Mapping[str, str] | None) -> dict[str, str] | None:
    if outputs is None or isinstance(outputs, Mapping):
        return outputs if outputs is None else dict(outputs)
    return {name: name for name in names_in(outputs)}


def check_options(options: Mapping[str, Any]) -> None:
    if unknown := options.keys() - ModelOptions.__optional_keys__:
        raise OptionError(
            f"Unknown option {listed(sorted(unknown))}. The options are: "
            f"{listed(ModelOptions.__annotations__)}."
        )
    for name in ("batch_size", "max_batch_bytes", "threads", "top_k"):
        if (value := options.get(name)) is not None:
            check_whole_number(name, value, 1)
    for name in BY_INPUT:
        if not isinstance(options.get(name) or {}, Mapping):
            raise OptionError(f"{name} must be a dict by the model's names, got {options[name]!r}.")
    if isinstance(options.get("keep"), Mapping):
        raise OptionError("keep takes names. To rename a kept field, use Select after the model.")
    for name, choices in CHOICES.items():
        if name in options and options[name] not in choices:
            raise OptionError(f"{name} must be one of {listed(choices)}; got {options[name]!r}.")
    for encoding in (options.get("decode") or {}).values():
        if encoding not in ENCODINGS:
            raise OptionError(f"decode takes one of {listed(ENCODINGS)}; got {encoding!r}.")
    if options.get("image_scale") not in (None, 1, 255):
        raise OptionError(
            f"image_scale is the value of white, 255 or 1; got {options['image_scale']!r}."
        )


def entries_of(models: Models) -> dict[str, tuple[Url, dict[str, Any]]]:
    """Each model's URL and own options, by name. A lone model has no name."""
    if not isinstance(models, Mapping):
        return {"": (models, {})}
    entries = {}
    for name, entry in models.items():
        own = dict(entry) if isinstance(entry, Mapping) else {"model": entry}
        url = own.pop("model", None)
        if not name or not isinstance(name, str) or not isinstance(url, (str, os.PathLike)):
            raise OptionError(
                "Each of several models needs a name, and a URL or a dict with one under 'model'. "
                f"The entry {name!r} has not."
            )
        check_options(own)
        if shared := own.keys() & set(_SHARED):
            raise OptionError(
                f"{listed(sorted(shared))} is for all models. Move it out of {name!r}."
            )
        entries[name] = url, own
    if not entries:
        raise OptionError("The dict of models is empty. Give at least one.")
    return entries


def share_out(
    option: str, given: Mapping[str, Any], known: Mapping[str, Collection[str] | None]
) -> dict[str, dict[str, Any]]:
    """Shares an option's keys out among the models.

    A key goes to each model that knows it; `old.x` goes only to the model `old`. `known` is None
    for a model whose names cannot be told.
    """
    shares: dict[str, dict[str, Any]] = {model: {} for model in known}
    for key, value in given.items():
        takers = [model for model, names in known.items() if names is None or key in names]
        model, _, name = key.partition(".")
        if model in known and name and not any(key in (names or ()) for names in known.values()):
            shares[model][name] = value
        elif not takers:
            everything = sorted({name for names in known.values() for name in names or ()})
            raise OptionError(
                f"{option} (--{option}) names {key}, which no model has. They have: {listed(everything)}."
            )
        else:
            for taker in takers:
                shares[taker].setdefault(key, value)
    return shares
