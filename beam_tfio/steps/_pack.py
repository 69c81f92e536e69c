"""Pack.

Which lists share a row must not depend on how the runner divides the input. So packing is the last
part of a shuffle: the lists of each bucket are laid end to end in their shuffled order, and then cut.
"""

import copy
from collections.abc import Collection, Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from beam_tfio._blocks import BLOCK_BYTES, Block, Indices
from beam_tfio._errors import DataError, OptionError, check_whole_number
from beam_tfio._options import column_names
from beam_tfio.columns._arrays import is_list, is_number, list_parts, tensor_array
from beam_tfio.columns._batch import RowBatch, type_in
from beam_tfio.columns._conform import conform_column
from beam_tfio.columns._elements import as_batch, values_of
from beam_tfio.columns._known_types import KnownTypes
from beam_tfio.columns._pickling import HoldsSchemas
from beam_tfio.columns._schema import select, spell_type, tensor_field
from beam_tfio.steps._shuffle import Shuffle
from beam_tfio.steps._step import Description, Step

SEGMENT_IDS = "segment_ids"


class Pack(HoldsSchemas, Shuffle):
    """Lays lists of tokens end to end in a shuffled order, and cuts them into rows of one length.

    No token is dropped: a list that does not fit goes on in the next row. Each row has the packed
    columns and `segment_ids`, which numbers its lists from 1, and is 0 for padding. Other columns
    are left out. The same input gives the same rows, with any number of workers.

    Args:
        columns: A column of lists of numbers, or several whose lists have one length in each row.
        length: The tokens in each row.
        pad: Fills the last row of each 64 MiB or so of input.
        seed: Decides the order of the lists.
    """

    keeps_elements = False
    keeps_keys = False
    keeps_row_count = False

    def __init__(
        self, columns: str | Iterable[str], length: int, *, pad: int = 0, seed: int = 0
    ) -> None:
        super().__init__(seed)
        check_whole_number("length", length, 1)
        self._names = column_names(columns) or ()
        if not self._names or SEGMENT_IDS in self._names:
            raise OptionError(
                f"Pack takes at least one column of lists, and adds {SEGMENT_IDS} itself."
            )
        self._length = length
        self._pad = pad
        self._lists = pa.schema([])
        """The types in which the lists are read."""

    @classmethod
    def from_flag(cls, text: str) -> "Pack":
        names, _, length = text.rpartition("=")
        if not names or not length.isdecimal():
            raise OptionError(f"--pack takes COLUMN=LENGTH, such as tokens=2048; got {text!r}.")
        return cls(names.split(","), int(length))

    def fitted_to(self, given: Description) -> Step:
        super().fitted_to(given)
        known = given.types.of_kind(are_stored=False)
        schema = select(known.schema, self._names) if known.is_known else pa.schema([])
        fitted = copy.copy(self)
        fields = [(name, pa.list_(self._token_type(name, schema))) for name in self._names]
        fitted._lists = pa.schema(fields)  # noqa: SLF001
        return fitted

    def _token_type(self, name: str, schema: pa.Schema) -> pa.DataType:
        """Tokens whose type is not known before the job runs are int64."""
        data_type = type_in(schema, name)
        token = data_type.value_type if is_list(data_type) else None
        if pa.null() in (data_type, token):
            token = pa.int64()
        if token is None or not is_number(token):
            raise OptionError(
                f"Pack takes lists of numbers, and {name!r} is {spell_type(data_type)}."
            )
        try:
            conform_column(pa.array([self._pad]), pa.field("pad", token))
        except DataError:
            raise OptionError(
                f"pad={self._pad!r} does not fit {name!r}, which holds {token}."
            ) from None
        return token

    def output_types(self, types: KnownTypes) -> KnownTypes:
        tokens = {field.name: field.type.value_type for field in self._lists}
        tokens[SEGMENT_IDS] = pa.int32()
        return KnownTypes.exact(
            pa.schema(tensor_field(name, one, (self._length,)) for name, one in tokens.items())
        )

    def gives_typed_blocks(self, given: Description) -> bool:
        return True

    def columns_used(self, present: Sequence[str]) -> Collection[str]:
        return [name for name in present if name in self._names]

    def columns_added(self) -> Collection[str]:
        return [SEGMENT_IDS]

    def identity(self) -> object:
        return type(self), self._names, self._length, self._pad, self.seed

    def rows_to_hash(self, block: Block, types: KnownTypes) -> Block:
        rows = as_batch(values_of(block), types, keep_exact=True)
        select(rows.schema, self._names)  # Refuses a name that the rows lack.
        lists = RowBatch(rows.data.select(list(self._names))).cast(self._lists)
        parts = {name: list_parts(column) for name, column in lists.columns.items()}
        for name, (lengths, tokens) in parts.items():
            if tokens.null_count:
                raise DataError(
                    f"Cannot pack {name!r}, as a list holds a null. Remove or fill it first."
                )
            if (lengths != parts[self._names[0]][0]).any():
                raise DataError(
                    f"Cannot pack {self._names[0]!r} with {name!r}, as their lengths differ in a row."
                )
        return lists

    def blocks_of(self, rows: Block, order: Indices) -> Iterator[tuple[Block, float]]:
        lists = as_batch(rows).take(order)
        lengths = list_parts(lists.columns[self._names[0]])[0]
        ends = np.cumsum(lengths[lengths > 0])
        if not len(ends):
            return
        total = int(ends[-1])
        tokens = {name: column.flatten().to_numpy(False) for name, column in lists.columns.items()}
        schema = self.output_types(KnownTypes()).schema
        tokens_per_block = self._length * max(1, BLOCK_BYTES // self._length)
        for start in range(0, total, tokens_per_block):
            stop = min(start + tokens_per_block, total)
            columns = {
                name: self._in_rows(some[start:stop], self._pad) for name, some in tokens.items()
            }
            # `owners` has the index of each token's list, and -1 for padding.
            owners = self._in_rows(np.searchsorted(ends, np.arange(start, stop), side="right"), -1)
            first_owner_in_row = owners[:, :1]
            columns[SEGMENT_IDS] = np.where(owners < 0, 0, owners - first_owner_in_row + 1)
            arrays = {name: tensor_array(values) for name, values in columns.items()}
            yield RowBatch.of(arrays, len(owners)).cast(schema), stop / total

    def _in_rows(self, values: np.ndarray, pad: int) -> np.ndarray:
        missing_in_last_row = -len(values) % self._length
        padded = np.pad(values, (0, missing_in_last_row), constant_values=pad)
        return padded.reshape(-1, self._length)
