"""From the flags of `predict` to its models and their options."""

import os
import re
from argparse import Namespace
from collections import defaultdict
from typing import Any

from beam_tfio._errors import OptionError
from beam_tfio.cli._values import by_name, storage_options
from beam_tfio.model._options import ModelOptions, Models, listed
from beam_tfio.storage._location import Location

_NAMED = re.compile(r"([\w-]+)=(.+)", re.S)


def models_of(arguments: Namespace) -> tuple[Models, ModelOptions]:
    urls = _urls_by_name(arguments.model)
    entries: dict[str, dict[str, Any]] = {name: {"model": url} for name, url in urls.items()}
    options = _shared_options(arguments)
    for option in ("signature", "tags"):
        given = [_for_model(text, urls) for text in getattr(arguments, option)]
        if len({value for name, value in given if not name}) > 1:
            raise OptionError(
                f"A model takes one --{option}. For two, name the model twice: --model a=URL "
                f"--model b=URL --{option} a=... --{option} b=..."
            )
        for name, value in by_name(f"--{option}", given).items():
            (entries[name] if name else options)[option] = value
    # A single model with no name is stored under "", and is returned as a bare URL.
    return urls.get("") or entries, options


def _urls_by_name(texts: list[str]) -> dict[str, str]:
    """Maps each model's name to its URL.

    An unnamed model is named after the end of its path. If it is the only model, its name is "".
    """
    urls = {}
    for text in texts:
        named = None if os.path.exists(text) else _NAMED.fullmatch(text)
        name, url = named.groups() if named else ("", text)
        if not name and len(texts) > 1:
            name = Location(url.rstrip("/")).name.partition(".")[0]
        if name in urls or (len(texts) > 1 and not name):
            raise OptionError(
                f"Two models would be called {name!r}. Name each, as in --model old=URL --model new=URL."
            )
        urls[name] = url
    return urls


def _for_model(text: str, urls: dict[str, str]) -> tuple[str, str]:
    """Parses `[NAME=]VALUE` into (model name, value). The name is "" if the value is for all."""
    named = None if "" in urls else _NAMED.fullmatch(text)
    if named and named[1] not in urls:
        raise OptionError(
            f"{text} is for a model called {named[1]!r}, and the models are: {listed(urls)}."
        )
    return (named[1], named[2]) if named else ("", text)


def _shared_options(arguments: Namespace) -> ModelOptions:
    fields = defaultdict(list)
    for name, field in arguments.inputs:
        fields[name].append(field)
    return ModelOptions(
        batch_size=arguments.batch_size,
        keep=arguments.keep,
        outputs=by_name("--outputs", arguments.outputs) or None,
        scalars=arguments.scalars,
        with_model=arguments.with_model,
        top_k=arguments.top_k,
        labels=arguments.labels,
        inputs={name: some if len(some) > 1 else some[0] for name, some in fields.items()},
        fill=by_name("--fill", arguments.fill),
        constants=by_name("--constants", arguments.constants),
        decode=by_name("--decode", arguments.decode),
        image_size=arguments.image_size,
        image_scale=arguments.image_scale,
        image_fit=arguments.image_fit,
        image_crop=arguments.image_crop,
        image_mean=arguments.image_mean,
        image_std=arguments.image_std,
        image_resample=arguments.image_resample,
        image_antialias=arguments.image_antialias,
        image_orientation=arguments.image_orientation,
        nan=arguments.nan,
        engine=arguments.engine,
        precision=arguments.precision,
        pad=by_name("--pad", arguments.pad),
        feed=arguments.feed,
        batched=not arguments.no_batched,
        prediction_logs=arguments.format == "prediction-log",
        imports=arguments.imports,
        allow_code=arguments.allow_code,
        threads=arguments.threads,
        large_model=arguments.large_model,
        storage_options=storage_options(arguments, "model"),
    )
