"""Pickling a schema once, however many steps and tasks hold it."""

import functools
import pickle
import zlib

import pyarrow as pa

from beam_tfio.columns._schema import for_each_schema


class HoldsSchemas:
    """A base class for objects that have a schema as an attribute and are sent to workers.

    It caches the pickled form of each schema. Beam pickles each step about ten times, and a wide
    schema is slow to pickle because Arrow does it field by field.
    """

    def __getstate__(self) -> dict[str, object]:
        return {
            name: _pickled(value) if isinstance(value, pa.Schema) else value
            for name, value in vars(self).items()
        }

    def __setstate__(self, state: dict[str, object]) -> None:
        for name, value in state.items():
            vars(self)[name] = _unpickled(value) if isinstance(value, _PickledSchema) else value


class _PickledSchema(bytes):
    pass


@for_each_schema
def _pickled(schema: pa.Schema) -> _PickledSchema:
    return _PickledSchema(zlib.compress(pickle.dumps(schema), 1))


@functools.lru_cache(8)
def _unpickled(pickled: _PickledSchema) -> pa.Schema:
    return pickle.loads(zlib.decompress(pickled))
