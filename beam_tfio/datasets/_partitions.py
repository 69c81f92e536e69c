"""Hive partitions: columns whose values are in the names of `key=value` folders."""

import functools
import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from urllib.parse import quote, unquote

import pyarrow as pa

from beam_tfio._errors import DataError
from beam_tfio.columns._batch import RowBatch
from beam_tfio.columns._pruning import Bounds, may_match
from beam_tfio.storage._data_names import is_partition
from beam_tfio.tables._cells import cell_values

_NULL = "__HIVE_DEFAULT_PARTITION__"
_MAX_NAME_BYTES = 255


@functools.lru_cache(1024)
def partition_of(folder: str) -> Mapping[str, str | None]:
    """The text of each key in a path."""
    pairs = (name.split("=", 1) for name in folder.split("/") if is_partition(name))
    return {unquote(key): None if text == _NULL else unquote(text) for key, text in pairs}


@functools.lru_cache(1 << 14)
def folder_of(keys: tuple[str, ...], texts: tuple[str | None, ...]) -> str:
    """Every character that could leave the folder, or that a store minds, is escaped."""
    names = []
    for key, text in zip(keys, texts, strict=True):
        names.append(f"{quote(key, '')}={_NULL if text is None else quote(text, '')}")
        if text == _NULL or len(names[-1]) > _MAX_NAME_BYTES:
            raise DataError(
                f"Column {key!r} holds {(text or '')[:40]!r}, which cannot name a folder: it is "
                "too long, or stands "
                "for a null there. Partition by another column."
            )
    return "".join(f"{name}/" for name in names)


def partition_column(texts: Sequence[str | None], field: pa.Field) -> pa.Array:
    try:
        return cell_values(pa.array(texts, pa.string()), field, ".")
    except DataError as error:
        raise DataError(
            f"{str(error).rstrip('.')}, in a folder named {field.name}=. Correct the schema."
        ) from None


class Partitions:
    """The keys that an input's folders have shown so far."""

    def __init__(self, condition: str | None, given: pa.Schema) -> None:
        self._condition = condition
        self._given = given
        self._stated: dict[str, pa.Field] = {}
        self._texts: dict[str, set[str | None]] = defaultdict(set)

    def state(self, schema: pa.Schema) -> None:
        self._stated |= {field.name: field for field in schema}

    def schema(self) -> pa.Schema:
        known = self._stated | {field.name: field for field in self._given}
        return pa.schema(
            known.get(key, (key, _inferred(texts))) for key, texts in list(self._texts.items())
        )

    def chosen(self, folders: Iterable[str]) -> list[str]:
        """The folders in which a row may meet the condition. The others still count for the types."""
        by_keys = defaultdict(list)
        for folder in dict.fromkeys(folders):
            by_keys[tuple(partition_of(folder))].append(folder)
            for key, text in partition_of(folder).items():
                self._texts[key].add(text)
        return [folder for keys, alike in by_keys.items() for folder in self._matching(keys, alike)]

    def _matching(self, keys: tuple[str, ...], folders: list[str]) -> Iterable[str]:
        if self._condition is None or not keys:
            return folders
        schema = self.schema()
        texts = list(map(partition_of, folders))
        columns = {
            key: partition_column([one[key] for one in texts], schema.field(key)) for key in keys
        }
        return itertools.compress(
            folders,
            may_match(self._condition, Bounds.of_constants(RowBatch.of(columns, len(folders)))),
        )


def with_partition(rows: RowBatch, folder: str) -> RowBatch:
    """Fills in the folder's keys. A file that holds a key's column itself keeps its own values."""
    data = rows.data
    for key, text in partition_of(folder).items():
        index = data.schema.get_field_index(key)
        if index >= 0 and text is not None and data.column(index).null_count == len(rows):
            field = data.schema.field(index)
            data = data.set_column(
                index, field, pa.repeat(partition_column([text], field)[0], len(rows))
            )
    return RowBatch(data, rows.sources)


def _inferred(texts: set[str | None]) -> pa.DataType:
    present = [text for text in list(texts) if text is not None]
    # As in Spark and pyarrow, `month=01` is a number; but not if it would then be `month=1` as well.
    for pattern, data_type in (
        (r"-?[0-9]+", pa.int64()),
        (r"[0-9]{4}-[0-9]{2}-[0-9]{2}", pa.date32()),
    ):
        if present and all(re.fullmatch(pattern, text) for text in present):
            try:
                is_distinct = len(pa.array(present).cast(data_type).unique()) == len(present)
            except pa.ArrowInvalid:
                continue
            return data_type if is_distinct else pa.string()
    return pa.string()
