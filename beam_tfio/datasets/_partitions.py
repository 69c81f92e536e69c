"""Hive partitions: columns whose values are in the names of `key=value` folders."""

import functools
import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from urllib.parse import unquote

import pyarrow as pa

from beam_tfio._errors import DataError
from beam_tfio.columns._batch import RowBatch
from beam_tfio.columns._pruning import Bounds, may_match
from beam_tfio.storage._data_names import is_partition
from beam_tfio.tables._cells import cell_values

_NULL = "__HIVE_DEFAULT_PARTITION__"
_MAX_NAME_BYTES = 255


# Spark decodes each %XX as a character of its own, so only ASCII can be escaped.
_TO_ESCAPE = re.compile(r"[^\w.~\-\x80-\U0010ffff]", re.ASCII)
# `month=01` is a number, as it is in Spark and pyarrow. `zip=01234` is text, as it is in a CSV.
_INTEGER = r"-?[1-9][0-9]*|0[0-9]?"


@functools.lru_cache(1024)
def partition_of(folder: str) -> Mapping[str, str | None]:
    """The text of each key in a path."""
    pairs = (name.split("=", 1) for name in folder.split("/") if is_partition(name))
    try:
        return {_unescaped(key): None if text == _NULL else _unescaped(text) for key, text in pairs}
    except UnicodeError:
        raise DataError(
            f"The escapes in the folder {folder} are not UTF-8. Rename it, or pass "
            "partitioning=False (--no-partitioning)."
        ) from None


@functools.lru_cache(1 << 14)
def folder_of(keys: tuple[str, ...], texts: tuple[str | None, ...]) -> str:
    """A path that Spark, pyarrow and DuckDB all read as these values, and that stays in its parent."""
    names = []
    for key, text in zip(keys, texts, strict=True):
        names.append(f"{_escaped(key)}={_NULL if text is None else _escaped(text)}")
        if text in ("", _NULL):
            raise DataError(
                f"Column {key!r} holds {text!r}, which cannot name a folder, as other tools read "
                f"that as a null. Make it one, as with --add \"{key}=nullif({key}, '{text}')\"."
            )
        if len(names[-1].encode()) > _MAX_NAME_BYTES:
            raise DataError(
                f"Column {key!r} holds {(text or '')[:40]!r}, which cannot name a folder: it is "
                "too long. Partition by another column."
            )
    return "".join(f"{name}/" for name in names)


def _escaped(text: str) -> str:
    if text.upper() == "NULL":  # DuckDB reads the bare word as a null.
        return f"%{ord(text[0]):02X}{text[1:]}"
    return _TO_ESCAPE.sub(lambda found: f"%{ord(found[0]):02X}", text)


def _unescaped(text: str) -> str:
    return unquote(text, errors="strict")


def partition_column(texts: Sequence[str | None], field: pa.Field) -> pa.Array:
    try:
        return cell_values(pa.array(texts, pa.string()), field, ".")
    except DataError as error:
        raise DataError(
            f"{str(error).rstrip('.')}, in a folder named {field.name}=. Correct the schema."
        ) from None


def key_schema(folders: Iterable[str], known: Mapping[str, pa.Field]) -> pa.Schema:
    """The keys that the folders have. The type of one that is not `known` is inferred."""
    texts: dict[str, set[str]] = {}
    for folder in folders:
        for key, text in partition_of(folder).items():
            texts.setdefault(key, set()).update(() if text is None else [text])
    return pa.schema(known.get(key, (key, _inferred(some))) for key, some in texts.items())


def ruled_out(folders: Iterable[str], condition: str, keys: pa.Schema) -> set[str]:
    """The folders in which no row can meet the condition, if the rows have the folders' keys."""
    by_keys = defaultdict(list)
    for folder in folders:
        by_keys[tuple(key for key in partition_of(folder) if key in keys.names)].append(folder)
    by_keys.pop((), None)
    found: set[str] = set()
    for names, alike in by_keys.items():
        columns = {
            key: partition_column([partition_of(one)[key] for one in alike], keys.field(key))
            for key in names
        }
        bounds = Bounds.of_constants(RowBatch.of(columns, len(alike)))
        found.update(itertools.compress(alike, ~may_match(condition, bounds)))
    return found


def with_partition(rows: RowBatch, folder: str) -> RowBatch:
    """Fills in the folder's keys. A row that has a value of its own for a key keeps that."""
    data = rows.data
    for key, text in partition_of(folder).items():
        index = data.schema.get_field_index(key)
        if index < 0 or text is None or not data.column(index).null_count:
            continue
        field = data.schema.field(index)
        value = partition_column([text], field)[0]
        own = data.column(index)
        filled = (
            pa.repeat(value, len(rows)) if own.null_count == len(rows) else own.fill_null(value)
        )
        data = data.set_column(index, field, filled)
    return RowBatch(data, rows.sources)


def _inferred(texts: set[str]) -> pa.DataType:
    for pattern, data_type in (_INTEGER, pa.int64()), (r"[0-9]{4}-[0-9]{2}-[0-9]{2}", pa.date32()):
        if texts and all(re.fullmatch(pattern, text) for text in texts):
            try:
                values = pa.array(list(texts)).cast(data_type)
            except pa.ArrowInvalid:
                continue
            # With both `01` and `1`, two folders would become one value.
            return data_type if len(values.unique()) == len(texts) else pa.string()
    return pa.string()
