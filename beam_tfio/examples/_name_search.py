"""Looking for named columns in rows or records whose columns are not known beforehand."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

import pyarrow as pa

from beam_tfio._blocks import Block, KeyedBlock, ListBlock
from beam_tfio.columns._batch import RowBatch, has_objects
from beam_tfio.columns._elements import KEY, SOURCE_FILE, SOURCE_OFFSET, keys_apart
from beam_tfio.columns._schema import PATH_SEPARATOR, spread_fields
from beam_tfio.columns._schema_files import unpack_schema
from beam_tfio.columns.conversion._from_python import as_mapping
from beam_tfio.examples._summary import summarise
from beam_tfio.records._block import RecordBlock, Source
from beam_tfio.records._writer import as_records, is_record

# Nearly every name shows in the first few elements.
_FIRST_LOOK = 4
_MOST_OTHER_NAMES = 1000


class NameSearch:
    """Inspects blocks until it has found each wanted name. A dotted name reaches into structs."""

    def __init__(self, wanted: Iterable[str]) -> None:
        self.missing = list(wanted)
        self.seen: dict[str, None] = {}
        """The wanted names found so far, and some other names for an error message to list."""
        self.has_looked = False

    @staticmethod
    def may_lie_deeper(schema: pa.Schema) -> bool:
        """Whether rows of this schema may have a name that the schema does not show."""
        return False

    def look_at(self, block: Block) -> None:
        if not len(block):
            return
        self.has_looked = True
        for part in block.slice(0, min(len(block), _FIRST_LOOK)), block:
            if self.missing:
                self.note(name for run in keys_apart(part) for name in self._names_in(run))

    def note(self, names: Iterable[str]) -> None:
        present = dict.fromkeys(names)
        still_missing = absent_from(present, self.missing)
        self.seen |= dict.fromkeys(name for name in self.missing if name not in still_missing)
        self.missing = still_missing
        if len(self.seen) < _MOST_OTHER_NAMES:
            self.seen |= present

    def _names_in(self, block: Block) -> Iterator[str]:
        if isinstance(block, KeyedBlock):
            has_sources = isinstance(next(iter(block.keys)), Source)
            yield from (SOURCE_FILE, SOURCE_OFFSET) if has_sources else (KEY,)
            yield from self._names_in(block.values)
        elif isinstance(block, RecordBlock):
            if block.schema:
                yield from paths_in(unpack_schema(block.schema))
            yield from summarise([block]).features
        elif isinstance(block, RowBatch) and not has_objects(block.schema):
            yield from paths_in(block.schema)
        else:
            if records := [element for element in block if is_record(element)]:
                yield from self._names_in(as_records(ListBlock(records)))
            for element in block:
                yield from _paths_in_row(as_mapping(element) or {})


def paths_in(schema: pa.Schema) -> list[str]:
    """The names of its columns, and the dotted names of the fields in its structs."""
    return list(dict.fromkeys([*schema.names, *(field.name for field in spread_fields(schema))]))


def absent_from(present: Collection[str], wanted: Iterable[str]) -> list[str]:
    """The wanted names that are not there. A struct is there if one of its fields is."""
    return [
        name
        for name in wanted
        if name not in present
        and not any(other.startswith(name + PATH_SEPARATOR) for other in present)
    ]


def _paths_in_row(row: Mapping[Any, Any]) -> Iterator[str]:
    for name, value in row.items():
        yield str(name)
        for path in _paths_in_row(as_mapping(value) or {}):
            yield f"{name}{PATH_SEPARATOR}{path}"
