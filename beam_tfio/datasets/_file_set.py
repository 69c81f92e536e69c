"""The files of one input, seen as one table or one run of records.

A `FileSet` keeps two lists. `files` are the files to read. `_typed_by` are the files that decide
the schema, which also include pruned files, so that a filter does not change the columns.

For a job that appends or syncs, `files` has only those that the output still needs. Their schema
may show that a sync must read more files again. `grow_for` then adds those, and the schema is
worked out again.
"""

import dataclasses
import logging
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import pyarrow as pa

from beam_tfio._blocks import Block
from beam_tfio._errors import CorruptRecordError, DataError, OptionError
from beam_tfio._threads import lazy
from beam_tfio.datasets._column_types import ColumnTypes
from beam_tfio.datasets._data_file import DataFile, Fragment, Request
from beam_tfio.datasets._detection import InputListing, format_by_name
from beam_tfio.datasets._following import compare, files_to_read
from beam_tfio.datasets._options import InputOptions
from beam_tfio.datasets._registry import FOLDERS, RECORDS, TEXT, reader_of
from beam_tfio.datasets._scanning import fetched, read_fragments, survey_fragments
from beam_tfio.datasets.ledger._comparison import Comparison
from beam_tfio.records._array_record import ARRAY_RECORD, is_array_record
from beam_tfio.records._damage import ReadOptions
from beam_tfio.records._find import Finder
from beam_tfio.storage._location import Location
from beam_tfio.storage._prefetch import small_ones_together

_SAMPLED_FILES = 32
_PARTS_PER_WORKER = 4
_MIN_PART_BYTES = 1 << 20
_MAX_PART_BYTES = 1 << 30
_LONG_SURVEY_BYTES = 8 << 30
_LOG = logging.getLogger("beam_tfio")


class FileSet:
    def __init__(self, listing: InputListing, comparison: Comparison | None = None) -> None:
        """With a comparison, it has only the files that an output still needs."""
        self.patterns = listing.patterns
        self.options = listing.options
        self.lost_bytes = listing.lost_bytes
        self.tables = listing.tables
        self.extras = listing.extras
        self.partition_schema = listing.partition_schema
        self._choose_files(listing, comparison)
        if self.format == RECORDS and any(map(is_array_record, self.inputs)):
            self.extras.add(ARRAY_RECORD)
        self._check_options()
        self._following = comparison and (listing, comparison)

    @classmethod
    def matching(
        cls,
        patterns: Sequence[Location],
        options: InputOptions,
        finder: Finder | None = None,
        on_empty: Callable[[Location], None] | None = None,
        *,
        is_quiet: bool = True,
    ) -> "FileSet":
        """The arguments are InputListing's."""
        listing = InputListing(patterns, options, finder, on_empty, is_quiet=is_quiet)
        return cls(listing, compare(listing, options.unseen_by) if options.unseen_by else None)

    def __getstate__(self) -> dict[str, object]:
        """Drops the full listing, which can be huge. The files are chosen before pickling."""
        return vars(self) | {"_following": None}

    def _choose_files(self, listing: InputListing, comparison: Comparison | None) -> None:
        opened = listing.opened(files_to_read(listing, comparison))
        self.format = opened.format
        self.reader: type[DataFile] = reader_of(self.format)
        self._typed_by = opened.typed_by
        self.has_pruned = opened.has_pruned
        self.files = opened.to_read
        self.inputs = [file.input for file in self.files]
        self.changes = comparison.changes if comparison else None
        """What the commit must do to the ledger, for a job that appends or syncs."""
        self._earlier_types = comparison.earlier_types() if comparison else []

    @property
    def first_file(self) -> DataFile | None:
        """The first file that decides the schema. There may be one even with nothing to read."""
        return self._typed_by[0] if self._typed_by else None

    @property
    def table_columns(self) -> frozenset[str]:
        """A digest of the columns of each Delta or Iceberg table."""
        facts = (file.input.facts for file in self._typed_by) if self.tables else ()
        return frozenset(one.layout.digest for one in facts if one)

    @property
    def nbytes(self) -> int:
        return sum(file.entry.size or 0 for file in self.inputs)

    def with_options(self, **changes: Any) -> None:
        """Changes `columns` or `schema`, on which nothing that has been found so far depends."""
        self.options = dataclasses.replace(self.options, **changes)
        self._forget("types", "_has_shown_given_names")

    @property
    def may_grow_with_types(self) -> bool:
        """Whether a sync may need more files, once the types are known."""
        return bool(self._following and self._following[1].may_drop_for_types)

    def grow_for(self, schema: pa.Schema) -> bool:
        """Adds the files that a sync must read again in these types. Returns whether it did."""
        if not self._following or not self._following[1].drop_for_types(schema):
            return False
        self._choose_files(*self._following)
        self._forget("types", "_has_shown_given_names", "_survey")
        return True

    def found_types(self) -> bytes:
        """What the files have shown of their types so far, for the ledger."""
        survey = vars(self).get("_survey", self.types.merge([]))
        return self.types.found(self._typed_by, survey).packed()

    @property
    def was_surveyed(self) -> bool:
        return "_survey" in vars(self)

    def _forget(self, *names: str) -> None:
        """Clears the cached values of these lazy properties."""
        for name in names:
            vars(self).pop(name, None)

    @lazy
    def types(self) -> ColumnTypes:
        return self.reader.column_types(
            self._typed_by, self.options, self.partition_schema, self._earlier_types
        )

    def stated_schema(self) -> pa.Schema | None:
        """The schema, or None if rows must be read to find it."""
        stated = self.types.stated_schema(self._typed_by)
        if stated is None or not self._has_shown_given_names:
            return None
        return self.stated_schema() if self.grow_for(stated) else stated

    def stated_names(self) -> list[str] | None:
        return self.types.stated_names(self._typed_by)

    def schema(self) -> pa.Schema:
        """The rows' schema. It may read the whole input, once."""
        if (stated := self.stated_schema()) is not None:
            return stated
        schema = self.types.schema(self._survey)
        return self.schema() if self.grow_for(schema) else schema

    def names(self) -> list[str]:
        """The names of all columns, whichever are chosen. It may read the whole input, once."""
        return self.stated_names() or self.types.names(self._survey)

    def sample(self, rows: int) -> list[Fragment]:
        """The starts of files from across the input."""
        step = max(1, math.ceil(len(self._typed_by) / _SAMPLED_FILES))
        files = self._typed_by[::step]
        return [Fragment(file, file.whole(), math.ceil(rows / len(files))) for file in files]

    def sample_schema(self, sample: Sequence[Fragment]) -> pa.Schema:
        """The schema of a sample. The other rows may need wider types, and more columns."""
        stated = self.types.stated_schema(self._typed_by)
        if stated is not None:
            return stated
        return self.types.schema(survey_fragments(sample, self.types, self.options), is_sample=True)

    def fragments(self) -> list[Fragment]:
        return [Fragment(file, file.whole()) for file in self.files]

    def keep_first(self, rows: int, schema: pa.Schema | None) -> None:
        """Leaves out the files, in the order of their names, that come after so many rows."""
        kept = []
        for file in sorted(self.files, key=lambda file: file.input.url):
            kept.append(file)
            known = file.rows_in(file.whole())
            whole = [Fragment(file, file.whole())]
            # A file with no stated row count is read, but only until the limit is reached.
            counts = map(len, self.blocks(schema, whole)) if known is None else [known]
            for count in counts:
                rows -= count
                if rows <= 0:
                    self.files = kept
                    self.inputs = [one.input for one in kept]
                    return

    def groups(self, workers: int) -> list[list[Fragment]]:
        """Whole files. Small ones go together, so that they can be fetched ahead and joined."""
        return list(small_ones_together(self.fragments(), lambda one: one.entry, workers))

    def groups_to_survey(self, workers: int) -> list[list[Fragment]]:
        return list(
            small_ones_together(self._fragments_to_survey(), lambda one: one.entry, workers)
        )

    def _fragments_to_survey(self) -> list[Fragment]:
        files = self._typed_by if self.has_pruned else self.files
        return [Fragment(file, file.whole()) for file in files]

    def part_bytes(self, workers: int) -> int:
        """The size to cut files to, so that each worker gets several parts."""
        share = self.nbytes // (_PARTS_PER_WORKER * workers)
        return min(max(share, _MIN_PART_BYTES), _MAX_PART_BYTES)

    def blocks(
        self,
        schema: pa.Schema | None,
        fragments: Sequence[Fragment] | None = None,
        *,
        is_quiet: bool = True,
    ) -> Iterator[Block]:
        """Yields rows, or records if `schema` is None. Tolerated bad rows are dropped."""
        request = Request(schema, self.options, is_quiet)
        chosen = self.fragments() if fragments is None else fragments
        items = read_fragments(fetched(chosen), request)
        return (item for item in items if isinstance(item, Block))

    def warn_of_unused_options(self) -> None:
        """Warns of options that do not apply to this format.

        The constructor does not call this, because every worker would repeat the warnings.
        """
        options = self.options
        kind = self.format
        text = {name for name, value in vars(options.text).items() if value is not None}
        usual = ReadOptions().on_damage
        damage = {name for name, value in options.records.on_damage.items() if value != usual[name]}
        if kind == TEXT and (text or damage):
            named = {options.format} & {"csv", "tsv", "jsonl"}
            named = named or {format_by_name(file.entry.name) for file in self.inputs}
            if named == {"jsonl"}:
                # Of the text options, only the encoding applies to JSON Lines.
                kind = "jsonl"
                text = text - {"encoding"}
            else:
                text = set()
        unused = text if kind == RECORDS else text | damage
        for name in sorted(unused):
            flag = name.replace("_", "-")
            _LOG.warning("%s (--%s) has no effect on this input, which is %s.", name, flag, kind)

    @lazy
    def _has_shown_given_names(self) -> bool:
        """Whether a quick look finds each name in the user's schema. If not, one may be misspelt."""
        types = self.types
        seen = types.merge([])
        if types.lists_all_names(self._typed_by):
            return True
        options = dataclasses.replace(self.options, is_tolerant=True)
        for start_of_file in self.sample(1):
            if not types.unconfirmed_names(seen):
                break
            try:
                seen = types.merge([seen, survey_fragments([start_of_file], types, options)])
            except (CorruptRecordError, DataError):
                return False  # The full read reports that, in the way that the user has chosen.
        return not types.unconfirmed_names(seen)

    @lazy
    def _survey(self) -> Any:
        if self.nbytes > _LONG_SURVEY_BYTES and not self.reader.states_types:
            _LOG.warning(
                "This one process reads all %d GiB of the input to infer its types. To spare that, "
                "state them in a schema (--schema).",
                self.nbytes >> 30,
            )
        return survey_fragments(
            self._fragments_to_survey() or self.sample(1), self.types, self.options
        )

    def _check_options(self) -> None:
        options = self.options
        if options.load_files and (self.reader.holds_records or self.format == FOLDERS):
            raise OptionError("--load-files names a column of a table, and the input is not one.")
        if (options.vocabulary or options.image_sizes) and self.format != FOLDERS:
            raise OptionError(
                "--vocabulary and --image-sizes are for a tree of pictures, and the input is not one."
            )


def cut(fragment: Fragment, nbytes: int) -> list[Fragment]:
    """Cuts a whole file into fragments of about `nbytes`."""
    if (fragment.entry.size or 0) <= nbytes // 2:
        return [fragment]
    return [Fragment(fragment.file, span) for span in fragment.file.cut(nbytes)]
