"""Checks that new rows are compatible with those of earlier entries."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pyarrow as pa

from beam_tfio._errors import DataError, OptionError, OutputExistsError
from beam_tfio.columns._known_types import coded_fields
from beam_tfio.columns._schema import spell_field
from beam_tfio.columns._schema_files import unpack_schema
from beam_tfio.columns._widening import LeafRule, first_clash, is_wider_integer, is_wider_number
from beam_tfio.datasets._found_types import FoundTypes
from beam_tfio.datasets.ledger._entries import JobRecord, LedgerEntry, SetRecord
from beam_tfio.datasets.ledger._target import SYNC, Target
from beam_tfio.model._provenance import identity_of
from beam_tfio.records._writer import RECORD_FORMATS

# These options only choose which columns are written beside a model's predictions. A set may gain
# columns, so they are ignored when models are compared.
_OPTIONS_FOR_COLUMNS = ("keep", "with_model")


def refuse_other_layout(entries: Iterable[LedgerEntry], target: Target) -> None:
    """Raises if an earlier job wrote to other sets, because of another split or format.

    Adding to such an output would duplicate some rows, or leave them out.
    """
    if not target.owns_prefix:
        return
    for entry in entries:
        if entry.layout and entry.layout != set(target.sets):
            raise OptionError(
                f"{target.prefix} was written with another --split, --format or --compression, as "
                f"{', '.join(sorted(name.pattern for name in entry.layout))}. Pass the same ones."
            )


def refuse_other_format(entries: Iterable[LedgerEntry], target: Target, file_format: str) -> None:
    """Raises if the earlier output has another file format.

    Other programs may read the output in that format, so it is not replaced silently.
    """
    if not target.owns_prefix:
        return
    for job in _jobs_of(entries):
        for record in job.sets:
            if not record.is_optional and record.file_format != file_format:
                raise OutputExistsError(
                    f"{target.directory.child(record.name.pattern)} is an earlier output in another "
                    "format, which this job does not replace. Remove it, or write to another prefix."
                )


def refuse_other_models(entries: Sequence[LedgerEntry], target: Target) -> None:
    """Raises unless the job's models match those of an earlier job, or new ones are allowed."""
    earlier = [job.models for job in _jobs_of(entries) if job.layout]
    now = target.recipe.models
    if target.allow_new_model or not earlier or _answers_of(now) in map(_answers_of, earlier):
        return
    redo = "Add their files to the input" if target.if_exists == SYNC else "Use --sync"
    raise DataError(
        f"Cannot add to {target.prefix}: {_how_models_differ(earlier[-1], now)}. {redo} to make "
        "the earlier rows again, or pass --allow-new-model (allow_new_model=True) to keep them."
    )


def refuse_misfit(
    entries: Sequence[LedgerEntry], job: JobRecord, target: Target, *, compares_types: bool = True
) -> None:
    """Raises if the job's splits or types conflict with those of an earlier entry.

    Pass `compares_types=False` while the types of the job's output are still unknown.
    """
    for entry in entries:
        with_rows = {shard.set_name for shard in entry.shards if shard.records}
        for earlier in entry.jobs:
            has_rows = not earlier.layout.isdisjoint(with_rows)
            differences = [_input_difference(earlier, job) if has_rows else None]
            for new in job.sets:
                old = earlier.record_of(new.name)
                if old is None or new.is_optional:
                    continue
                if old.shares != new.shares:
                    differences.append("its rows were split or sampled in another way")
                if compares_types and (old.schema or new.name in with_rows):
                    differences.append(_set_difference(old, new))
            if difference := next(filter(None, differences), None):
                remedy = "--overwrite" if target.if_exists == SYNC else "--sync"
                raise DataError(
                    f"Cannot add to {target.prefix}: {difference}. To make the earlier rows again "
                    f"in the new way, use {remedy}."
                )


def _jobs_of(entries: Iterable[LedgerEntry]) -> list[JobRecord]:
    return list(dict.fromkeys(job for entry in entries for job in entry.jobs))


def _answers_of(models: Iterable[Mapping[str, Any]]) -> list[object]:
    """Returns what determines each model's predictions, in a form that can be compared."""
    return [
        (identity_of(model, _OPTIONS_FOR_COLUMNS), model.get("labels_fingerprint"))
        for model in models
    ]


def _how_models_differ(before: list[dict[str, Any]], now: list[dict[str, Any]]) -> str:
    was, is_now = (
        ", ".join(f"{model['url']} ({model['fingerprint']})" for model in some) or "no model"
        for some in (before, now)
    )
    if was != is_now:
        return f"its rows were made by {was}, and the new ones by {is_now}"
    for old, new in zip(before, now, strict=True):
        labels = new["options"].get("labels")
        if labels and old.get("labels_fingerprint") != new["labels_fingerprint"]:
            return f"the labels in {labels} have changed"
    return f"its rows were made by {was}, and the new ones with other options"


@functools.lru_cache(256)
def _input_difference(earlier: JobRecord, job: JobRecord) -> str | None:
    if earlier.input_schema is None or job.input_schema is None:
        return None
    found = FoundTypes.unpacked(earlier.input_found) if earlier.input_found else FoundTypes()
    old = unpack_schema(earlier.input_schema)
    new = unpack_schema(job.input_schema)
    # Skip the columns that held small integers and are now float64. A float64 holds those integers
    # exactly, so the earlier job's steps saw the same values.
    as_floats = found.small_integers & {f.name for f in new if f.type == pa.float64()}
    old = pa.schema(field for field in old if field.name not in as_floats)
    if clash := first_clash(old, new, is_wider_number, compares_storage=False):
        was, is_now = map(spell_field, clash)
        return (
            f"the input's column {clash[0].name!r} was read as {was}, and with the new files it is "
            f"{is_now}"
        )
    return None


@functools.lru_cache(256)
def _set_difference(old: SetRecord, new: SetRecord) -> str | None:
    if old.schema is None or new.schema is None:
        # If only one side has a schema, the combined manifest will have none. That is a problem
        # only for coded columns, which cannot be decoded without a schema.
        known = old.schema or new.schema
        is_records = new.file_format in RECORD_FORMATS
        if known and is_records and (coded := coded_fields(unpack_schema(known))):
            return f"only some of the rows say how the column {next(iter(coded))!r} is stored"
        return None
    schemas = unpack_schema(old.schema), unpack_schema(new.schema)
    if clash := first_clash(*schemas, _widening_in(new.file_format), compares_storage=True):
        was, is_now = map(spell_field, clash)
        is_now = "stored in another way" if was == is_now else is_now
        return f"column {clash[0].name!r} is {was} there, and {is_now} in the new rows"
    return None


def _widening_in(file_format: str) -> LeafRule:
    """The rule for which types may widen in this format.

    Floats may not widen in a text format. A float32 is written with its shortest digits, and
    parsing those as a float64 gives a different value.
    """
    is_binary = file_format in (*RECORD_FORMATS, "parquet")
    return is_wider_number if is_binary else is_wider_integer
