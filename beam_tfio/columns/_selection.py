"""Choosing, dropping and renaming columns. A dotted path reaches into structs."""

from collections import Counter
from collections.abc import Container, Mapping
from dataclasses import dataclass

import pyarrow as pa

from beam_tfio._errors import DataError
from beam_tfio.columns._arrays import nulls_of, struct_array, struct_parts
from beam_tfio.columns._batch import RowBatch
from beam_tfio.columns._schema import PATH_SEPARATOR, no_such_column, spread_fields
from beam_tfio.columns.conversion._from_python import from_python
from beam_tfio.columns.conversion._objects import is_objects, objects_in


@dataclass(frozen=True)
class Selection:
    columns: tuple[str, ...] | None
    exclude: tuple[str, ...]
    rename: Mapping[str, str]

    def apply(self, rows: RowBatch) -> RowBatch:
        for path in self.exclude:
            column_at(rows, path)  # Raises if the column to exclude does not exist.
        names = rows.columns if self.columns is None else self.columns
        chosen = {name: column_at(rows, name) for name in names}
        for path in self.exclude:
            chosen = _without(chosen, path)
        if missing := [name for name in self.rename if name not in chosen]:
            raise no_such_column(missing, chosen)
        fields = [
            pa.field(self.rename.get(name, name), column.type, metadata=_metadata(rows, name))
            for name, column in chosen.items()
        ]
        for name, count in Counter(field.name for field in fields).items():
            if count > 1:
                raise DataError(f"Two columns would be called {name!r}. Rename or exclude one.")
        renamed = dict(zip((field.name for field in fields), chosen.values(), strict=True))
        return RowBatch.of(renamed, len(rows), rows.sources, pa.schema(fields))


def column_at(rows: RowBatch, path: str) -> pa.Array:
    column = _find(rows.columns, path)
    if column is None:
        raise no_such_column([path], [field.name for field in spread_fields(rows.schema)])
    return column


def holder_of(path: str, names: Container[str]) -> str | None:
    """The column that holds a dotted path: the longest prefix of the path that is in `names`."""
    while path and path not in names:
        path = path.rpartition(PATH_SEPARATOR)[0]
    return path if path in names else None


def _find(columns: Mapping[str, pa.Array], path: str) -> pa.Array | None:
    name = holder_of(path, columns)
    if name is None or name == path:
        return columns.get(path)
    column = _typed(columns[name], name)
    if pa.types.is_null(column.type):
        return column
    is_struct = pa.types.is_struct(column.type)
    return _find(struct_parts(column), path[len(name) + 1 :]) if is_struct else None


def _without(columns: Mapping[str, pa.Array], path: str) -> dict[str, pa.Array]:
    name = holder_of(path, columns)
    rest = {other: column for other, column in columns.items() if other != path}
    if name is None or name == path:
        return rest
    if pa.types.is_struct((struct := _typed(columns[name], name)).type):
        fields = _without(struct_parts(struct), path[len(name) + 1 :])
        rest[name] = struct_array(fields, len(struct), nulls_of(struct))
    return rest


def _typed(column: pa.Array, name: str) -> pa.Array:
    return from_python(objects_in(column), name) if is_objects(column.type) else column


def _metadata(rows: RowBatch, path: str) -> object:
    """The column's metadata, which says whether floats are stored bit for bit."""
    return rows.schema.field(holder_of(path, rows.columns)).metadata
