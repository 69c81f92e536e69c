"""Comparing models by what a manifest says of them."""

from collections.abc import Collection, Mapping
from typing import Any

_FOR_SPEED = ("batch_size", "max_batch_bytes", "threads", "engine", "large_model")


def identity_of(model: Mapping[str, Any], ignored: Collection[str] = ()) -> object:
    """The parts of a model's provenance that decide its rows, apart from the `ignored` options."""
    ignored = (*_FOR_SPEED, *ignored)
    options = {name: value for name, value in model["options"].items() if name not in ignored}
    return model["name"], model["fingerprint"], model["signature"], options
