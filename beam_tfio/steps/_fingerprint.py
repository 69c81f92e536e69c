"""A hash of what an object would do to rows, which is the same in every process.

A later run compares fingerprints to learn whether it may reuse an earlier run's output. Hashing the
object's pickle would not work: a pickle can differ between processes, and it names a function
without including its code.

So `_parts_of` breaks an object into the values that matter, and each of those is hashed in the same
way, down to plain values. The user's code is followed into the globals and modules that it uses.
Installed code is not: a class or module is identified by its name, and a function by its name,
bytecode and closure.
"""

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
    """Values whose order must not affect the hash.

    The caller still sorts them. The hashes within a reference cycle depend on which of its objects
    is visited first, so the visits need a fixed order.
    """


_UNORDERED = (set, frozenset, _Unordered)


def fingerprint(value: Any) -> str:
    """Hashes the state that pickle would store, and for the user's code, all that the code uses.

    If a class of ours has a method `identity`, its result is hashed in place of the object's state.
    """
    # This cache is keyed by id. It keeps each object alive, so that Python cannot reuse the id.
    known: dict[int, tuple[object, str]] = {}

    def hashed(item: Any) -> str:
        if isinstance(item, _PLAIN):
            return repr(item)
        if isinstance(item, bytes):
            return hashlib.sha256(item).hexdigest()
        if id(item) not in known:
            known[id(item)] = item, "itself"  # This placeholder ends the recursion in a cycle.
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
        if is_installed(vars(value)):
            return value.__name__, True  # An installed module is identified by its name alone.
        return value.__name__, sources_of([top_of(value.__name__)])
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
    if isinstance(value, Location):  # A Location's pickle differs from process to process.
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
    # A module attribute such as `config.THRESHOLD` may have been set when the program started.
    # The module's source would not show that, so the attribute's current value is hashed too.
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
        # `load_function` makes classes of ours whose `__new__` holds the user's code.
        return kind.__qualname__, _is_ours(kind) and vars(kind).get("__new__")
    # Special methods such as `__call__` are hashed. Special attributes such as `__doc__` are not.
    members = {
        name: member
        for name, member in vars(kind).items()
        if inspect.isfunction(member) or name[:2] != "__"
    }
    return kind.__qualname__, _attributes(members), kind.__bases__


def _pickled_parts(value: Any) -> object:
    """The state that pickle would store, or the attributes if the value cannot be pickled.

    Attributes alone would miss the data of a DataFrame, a tensor or a class with slots.
    """
    reduce = copyreg.dispatch_table.get(type(value), lambda one: one.__reduce_ex__(4))
    try:
        parts: Any = reduce(value)
    except Exception:  # An unpicklable object, such as a lock, may raise any exception.
        parts = ()
    if isinstance(parts, str) or not parts:
        return parts, _attributes(getattr(value, "__dict__", {}))
    stable_parts: list[object] = []
    for part in parts:
        if isinstance(part, Iterator):
            stable_parts.append(list(part))
        elif type(part) is dict:
            stable_parts.append(_attributes(part))
        else:
            stable_parts.append(part)
    return stable_parts


def _attributes(state: Mapping[Any, Any]) -> dict[Any, Any]:
    # Beam caches type hints on an object at their first use, which must not change the hash.
    return {name: item for name, item in state.items() if "type_hints" not in str(name)}


def _is_ours(value: object) -> bool:
    return top_of(getattr(value, "__module__", None) or "") == "beam_tfio"
