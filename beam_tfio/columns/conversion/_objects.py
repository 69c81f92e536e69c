"""A column of Python values that no one Arrow type holds, such as a mix of numbers and lists."""

import pickle
from collections.abc import Iterable
from typing import Any

import cloudpickle
import pyarrow as pa

from beam_tfio._errors import DataError


class _ObjectType(pa.ExtensionType):  # type: ignore[misc]
    """The type of a column of pickled values.

    It must never be registered with Arrow. If it were, a file could declare a column of this type,
    and reading the file would unpickle untrusted bytes.
    """

    def __init__(self) -> None:
        super().__init__(pa.large_binary(), "beam_tfio.object")

    def __arrow_ext_serialize__(self) -> bytes:
        return b""

    @classmethod
    def __arrow_ext_deserialize__(cls, storage_type: pa.DataType, serialized: bytes) -> Any:
        return cls()

    def __hash__(self) -> int:
        return hash(self.extension_name)


_OBJECTS = _ObjectType()


def is_objects(data_type: pa.DataType) -> bool:
    return isinstance(data_type, _ObjectType)


def object_array(values: Iterable[Any], name: str) -> pa.Array:
    try:
        pickles = [None if value is None else cloudpickle.dumps(value) for value in values]
    except (pickle.PicklingError, TypeError) as error:
        raise DataError(
            f"Field {name!r} holds a value that cannot be copied ({error}). Leave the field out."
        ) from None
    return _OBJECTS.wrap_array(pa.array(pickles, pa.large_binary()))


def objects_in(array: pa.Array) -> list[Any]:
    return [value and pickle.loads(value) for value in array.storage.to_pylist()]
