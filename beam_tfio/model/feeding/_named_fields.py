"""Finding out whether the instances have the fields that the options name."""

import logging
from collections.abc import Iterator
from typing import NamedTuple

import pyarrow as pa

from beam_tfio._blocks import Block, KeyedBlock
from beam_tfio.columns._batch import RowBatch, has_objects
from beam_tfio.columns._schema import no_such_column
from beam_tfio.columns.conversion._from_python import as_mapping
from beam_tfio.examples._name_search import NameSearch, absent_from, paths_in
from beam_tfio.model._scoring import Scoring
from beam_tfio.model.feeding._instances import Rows, is_bare_value
from beam_tfio.records._block import RecordBlock

_LOG = logging.getLogger("beam_tfio")


class NamedFields(NamedTuple):
    option: str
    fields: list[str]
    advice: str = ""


def fields_by_option(scoring: Scoring) -> list[NamedFields]:
    taken = list(scoring.keep.names)
    filled: list[str] = []
    for plan in scoring.plans:
        taken += plan.fields.values()
        taken += [field for fields in plan.vectors.values() for field in fields]
        filled += [field for name in plan.fill for field in plan.fields_for(name)]
    return [
        NamedFields("keep or inputs", list(dict.fromkeys(taken))),
        NamedFields(
            "fill",
            [field for field in dict.fromkeys(filled) if field not in taken],
            "To give every row one value, use constants (--constants).",
        ),
    ]


def named_fields(scoring: Scoring) -> list[str]:
    return [field for named in fields_by_option(scoring) for field in named.fields]


def check_named_fields(scoring: Scoring, schema: pa.Schema) -> None:
    """Refuses a name that rows of this schema cannot have."""
    for named in fields_by_option(scoring):
        missing = absent_from(paths_in(schema), named.fields)
        if missing and not FieldSearch.may_lie_deeper(schema):
            raise no_such_column(missing, schema.names, named.option, named.advice)


class FieldSearch(NameSearch):
    """Finds a field as the model's binding does, which also takes `pair/0` and `user_age`."""

    @staticmethod
    def may_lie_deeper(schema: pa.Schema) -> bool:
        return has_objects(schema) or any(map(pa.types.is_struct, schema.types))

    def warn_once(self, first_block: Block) -> None:
        """Warns of fields that the first block lacks, for a caller that never sees the job end."""
        if not self.has_looked:
            self.look_at(first_block)
            for name in self.missing:
                _LOG.warning("None of the first %d rows has the field %r.", len(first_block), name)

    def _names_in(self, block: Block) -> Iterator[str]:
        yield from super()._names_in(block)
        if isinstance(block, (KeyedBlock, RecordBlock)):
            return
        if not isinstance(block, RowBatch) and any(map(is_bare_value, block)):
            # A bare value feeds the model's only input under any name, so no name is missing.
            yield from self.missing
        rows = Rows(block if isinstance(block, RowBatch) else [as_mapping(r) or {} for r in block])
        yield from (name for name in self.missing if rows.column(name, may_lack=True) is not None)
