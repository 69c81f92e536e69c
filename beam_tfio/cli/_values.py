"""Parsing the values of arguments."""

import json
import re
from argparse import ArgumentTypeError, Namespace
from collections.abc import Iterable
from typing import Any, TypeVar

from beam_tfio._errors import OptionError

T = TypeVar("T")

_UNITS = {"": 0, "k": 1, "m": 2, "g": 3, "t": 4}
# A comma that starts the next NAME=VALUE pair, unlike a comma inside a value.
_BEFORE_A_NAME = re.compile(r',(?=[^,="\]]+=)')
# Storage options with such names stay text even if they look like numbers.
_ALWAYS_TEXT = re.compile(r"key|secret|pass|user|project|account|id$", re.I)


def count(text: str) -> int:
    if not re.fullmatch(r"[0-9][0-9_]*", text):
        raise ArgumentTypeError(f"expected a whole number, got {text!r}")
    return int(text.replace("_", ""))


def positive(text: str) -> int:
    if not (number := count(text)):
        raise ArgumentTypeError("expected at least 1")
    return number


def size(text: str) -> int:
    found = re.fullmatch(r"([0-9]+(?:\.[0-9]+)?) ?(?:([kmgt])(i?))?b?", text.lower())
    nbytes = found and int(float(found[1]) * (1024 if found[3] else 1000) ** _UNITS[found[2] or ""])
    if not nbytes:
        raise ArgumentTypeError(f"expected a size such as 500kB or 128MiB, got {text!r}")
    return nbytes


def pair(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not name or not equals:
        # The text is left out, as it may be a secret.
        raise ArgumentTypeError("expected NAME=VALUE")
    return name, value


def fields_by_input(text: str) -> list[tuple[str, str]]:
    """Parses `x=a,b,y=c`, which gives x the fields a and b."""
    return [(name, field) for name, fields in _assignments(text) for field in fields.split(",")]


def values_by_name(text: str) -> list[tuple[str, Any]]:
    """Parses `name=value` pairs. A value that is JSON is taken as such."""
    values = []
    for name, spelling in _assignments(text):
        value = _from_json(spelling)
        values.append((name, _Number(spelling) if type(value) is float else value))
    return values


class _Number(float):
    """A float that remembers its spelling. To a model input that takes text, 1.10 is not 1.1."""

    def __init__(self, text: str) -> None:
        self._text = text

    def __str__(self) -> str:
        return self._text


def _assignments(text: str) -> list[tuple[str, str]]:
    return list(map(pair, _BEFORE_A_NAME.split(text)))


def new_names(text: str) -> list[tuple[str, str]]:
    """Parses `old=new` pairs. A name alone stays as it is."""
    return [pair(item) if "=" in item else (item, item) for item in text.split(",") if item]


def image_size(text: str) -> tuple[int, int]:
    height, _, width = text.lower().replace(",", "x").partition("x")
    return positive(height), positive(width or height)


def numbers(text: str) -> list[float]:
    return [float(number) for number in text.split(",")]


def by_name(flag: str, given: Iterable[tuple[str, T]]) -> dict[str, T]:
    found: dict[str, T] = {}
    for name, value in given:
        if found.setdefault(name, value) is not value and found[name] != value:
            raise OptionError(f"{flag} has {name!r} twice. Give it once.")
    return found


def names(text: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(text.split(",")))


def pairs(text: str) -> list[tuple[str, str]]:
    return list(map(pair, text.split(",")))


def fraction(text: str) -> float:
    if not re.fullmatch(r"[0-9]*\.?[0-9]+(e-[0-9]+)?", text) or not 0 < float(text) <= 1:
        raise ArgumentTypeError(
            f"expected a fraction above 0 and up to 1, such as 0.1; got {text!r}"
        )
    return float(text)


def seconds(text: str) -> float:
    if not re.fullmatch(r"[0-9]*\.?[0-9]+", text) or not float(text):
        raise ArgumentTypeError(f"expected a number of seconds above 0, got {text!r}")
    return float(text)


def step(name: str, text: str) -> tuple[str, str]:
    """Keeps a step's flag with its text, since all such flags add to one list."""
    return name, text


def delimiter(text: str) -> str:
    return "\t" if text in ("tab", "\\t") else text


def fractions(text: str) -> dict[str, float]:
    pairs = [item.partition("=") for item in text.split(",")]
    try:
        shares = {name: float(share) for name, _, share in pairs}
    except ValueError:
        shares = {}
    is_sound = len(shares) == len(pairs) and all(
        re.fullmatch(r"\w+", name) and share > 0 for name, share in shares.items()
    )
    if not is_sound or abs(sum(shares.values()) - 1) > 1e-6:
        raise ArgumentTypeError(
            f"expected names with fractions that add up to 1, such as train=0.8,eval=0.2; got {text!r}"
        )
    return shares


def storage_options(arguments: Namespace, role: str | None = None) -> dict[str, Any]:
    """The options for fsspec. A dot in a name nests it, and a JSON value is taken as such."""
    options: dict[str, Any] = {}
    pairs = arguments.storage_option + (
        getattr(arguments, f"{role}_storage_option") if role else []
    )
    for name, text in pairs:
        *parents, leaf = name.split(".")
        level = options
        for parent in parents:
            if not isinstance(level.get(parent), dict):
                level[parent] = {}
            level = level[parent]
        level[leaf] = _typed(leaf, text)
    return options


def _typed(name: str, text: str) -> object:
    value = _from_json(text)
    return text if type(value) in (int, float) and _ALWAYS_TEXT.search(name) else value


def _from_json(text: str) -> object:
    try:
        return json.loads(text.lower() if text in ("True", "False") else text)
    except ValueError:
        return text
