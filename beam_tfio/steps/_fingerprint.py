"""A hash of what an object would do to rows, which is the same in every process."""

import copyreg
import enum
import hashlib
import inspect
import sys
import types
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from google.protobuf.message import Message

from beam_tfio.steps._user_code import (
    imports_in,
    is_installed,
    names_in,
    sources_of,
    top_of,
)
from beam_tfio.storage._location import Location
from beam_tfio.storage._secrets import hide_url_secrets

_PLAIN = (str, int, float, complex, type(None), enum.Enum, pa.DataType, np.generic)


class _Unordered(list[Any]):
    """Values whose order does not count. They are sorted, so that a cycle is always entered alike."""


_UNORDERED = (set, frozenset, _Unordered)


def fingerprint(value: Any) -> str:
    """An object counts by what pickle would store of it, and the user's code by all that it uses.

    A class of ours may have a method `identity`, which gives what counts of it.
    """
    # The values are kept with their hashes, so that no id is given out twice.
    known: dict[int, tuple[object, str]] = {}

    def hashed(item: Any) -> str:
        if isinstance(item, _PLAIN):
            return repr(item)
        if isinstance(item, bytes):
            return hashlib.sha256(item).hexdigest()
        if id(item) not in known:
            known[id(item)] = item, "itself"
            parts = _parts_of(item)
            texts = list(map(hashed, parts))
            text = ascii(sorted(texts) if isinstance(parts, _UNORDERED) else texts)
            known[id(item)] = item, hashed(text.encode())
        return known[id(item)][1]

    return hashed([value])[:32]


def _parts_of(value: Any) -> Any:
    kind = type(value)
    method = getattr(kind, "identity", None)
    if inspect.isfunction(method) and _is_ours(method):
        return kind, value.identity()
    if isinstance(value, _UNORDERED):
        return value
    if isinstance(value, list | tuple):
        return kind, *value
    if isinstance(value, Mapping):
        pairs = _Unordered(sorted(value.items(), key=lambda pair: repr(pair[0])))
        return kind, getattr(value, "default_factory", None), pairs
    if isinstance(value, types.ModuleType):
        return value.__name__, is_installed(vars(value)) or sources_of([top_of(value.__name__)])
    if isinstance(value, types.CodeType):
        return value.co_code, value.co_consts, value.co_names
    if isinstance(value, types.FunctionType):
        return _function_parts(value)
    if isinstance(value, types.MethodType):
        return value.__func__, value.__self__
    if isinstance(value, staticmethod | classmethod):
        return kind, value.__func__
    if isinstance(value, property):
        return kind, value.fget
    if inspect.isclass(value):
        return _class_parts(value)
    if isinstance(value, Location):  # Its pickle says which process made it.
        return [hide_url_secrets(value.absolute_url)]
    if isinstance(value, pa.Schema):
        return [value.serialize().to_pybytes()]
    if isinstance(value, Message):  # Its pickle has its maps in a new order each time.
        return kind, value.SerializePartialToString(deterministic=True)
    if _is_ours(kind) and hasattr(value, "__dict__"):  # Our pickles hold schemas as opaque bytes.
        return kind, _attributes(vars(value))
    return kind, _pickled_parts(value)


def _function_parts(function: types.FunctionType) -> tuple[object, ...]:
    code = function.__code__
    namespace = function.__globals__
    cells = [cell.cell_contents for cell in function.__closure__ or ()]
    if is_installed(namespace):
        return function.__qualname__, code, cells
    names = names_in(code)
    used = {name: namespace[name] for name in names & namespace.keys()}
    # A module's source does not show a setting that was made, or read, when the program started.
    settings = {
        (module.__name__, name): vars(module)[name]
        for module in (*cells, *used.values())
        if isinstance(module, types.ModuleType) and not is_installed(vars(module))
        for name in names & vars(module).keys()
    }
    imported = sources_of(imports_in(code, namespace.get("__package__")))
    return code, function.__defaults__, function.__kwdefaults__, cells, used, settings, imported


def _class_parts(kind: type) -> tuple[object, ...]:
    module = sys.modules.get(kind.__module__)
    if module and is_installed(vars(module)):
        return kind.__qualname__, _is_ours(kind) and vars(kind).get("__new__")
    members = {n: m for n, m in vars(kind).items() if inspect.isfunction(m) or n[:2] != "__"}
    return kind.__qualname__, _attributes(members), kind.__bases__


def _pickled_parts(value: Any) -> object:
    """Attributes alone would miss what a DataFrame, a tensor or a class with slots holds."""
    reduce = copyreg.dispatch_table.get(type(value), lambda one: one.__reduce_ex__(4))
    try:
        parts: Any = reduce(value)
    except Exception:  # Each class has its own way to refuse. A lock is one that does.
        parts = ()
    if isinstance(parts, str) or not parts:
        return parts, _attributes(getattr(value, "__dict__", {}))
    return [
        list(p) if isinstance(p, Iterator) else _attributes(p) if type(p) is dict else p
        for p in parts
    ]


def _attributes(state: Mapping[Any, Any]) -> dict[Any, Any]:
    # Beam notes type hints on its objects when it first needs them.
    return {name: item for name, item in state.items() if "type_hints" not in str(name)}


def _is_ours(value: object) -> bool:
    return top_of(getattr(value, "__module__", None) or "") == "beam_tfio"
