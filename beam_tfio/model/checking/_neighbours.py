"""Made-up rows that would change their neighbour's answer, if any row could.

A trial starts from the inputs of a few copies of a real row, and alters all but one. The made-up rows
are only ever fed to the model. Their answers are dropped.
"""

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from beam_tfio._protos.example_pb2 import Feature, FeatureList, SequenceExample
from beam_tfio.columns._arrays import is_utf8
from beam_tfio.columns.conversion._from_python import is_sequence
from beam_tfio.columns.conversion._to_python import to_python
from beam_tfio.examples._messages import parse, parse_or_raise
from beam_tfio.examples._payloads import Payloads
from beam_tfio.model._invoking import PreparedCall
from beam_tfio.model._plan import Plan
from beam_tfio.model._signature import DENSE, RAGGED, SPARSE, STRING, TensorSpec
from beam_tfio.model.checking._lengths import records_in
from beam_tfio.model.feeding._feeds import Components, tensors_for
from beam_tfio.model.feeding._tensors import lengths_of
from beam_tfio.model.loading._packed_strings import PackedStrings

COPIES = 3
OWN_ROW = 1
"""The position of the row whose answer counts. It has a neighbour on each side."""
# We cannot know where the model cuts a text, so a longer text has each usual separator.
_SEPARATORS = (" ", ",", ";", "|", "\t", "\n", "/")
_MOST_REPEATED_CHARACTERS = 4096
_LARGER_BY = 16


class Change(NamedTuple):
    """One way to alter a row. What it has no function for stays as it is."""

    lists: Callable[[list[Any]], list[Any]] | None = None
    text: Callable[[str], str] | None = None
    floats: Callable[[Any], Any] | None = None
    integers: Callable[[Any], Any] | None = None


def _longer_text(text: str) -> str:
    piece = text[:_MOST_REPEATED_CHARACTERS] or "a"
    return text + "".join(separator + piece for separator in _SEPARATORS)


def _larger(values: Any) -> Any:
    return _LARGER_BY * (np.abs(values) + values / 2 + 1)


LONGER_LISTS = Change(lists=lambda items: 2 * items)
LONGER_TEXTS = Change(text=_longer_text)
# Integers change by only 1, because they are often ids, and a model rejects ids out of range.
LARGER = Change(floats=_larger, integers=lambda values: values + 1)
SMALLER = Change(floats=lambda values: -_larger(values), integers=lambda ids: ids - (ids != 0))

# The changes below apply to the row under test, because the real row may not reveal padding.
# A model that truncates rows to a limit pads only shorter rows, so the row is made short.
SHORT_LISTS = Change(lists=lambda items: items[:1])
SHORT_TEXTS = Change(text=lambda text: text.strip()[:1])
# Padding with zeros changes a maximum only if all of the row's values are negative.
NEGATED_LISTS = Change(lists=list, floats=lambda values: -abs(values) - 1)


class Field(NamedTuple):
    """An input, or one feature of an input of records."""

    spec: TensorSpec
    feature: str = ""


def fields_to_alter(change: Change, plan: Plan, copies: PreparedCall) -> list[Field]:
    fields = []
    for spec in plan.inputs:
        if spec.name not in copies.tensors or spec.name in copies.calls.unbatched:
            continue
        if spec.parsing:
            record = records_in(copies.tensors[spec.name])[OWN_ROW]
            fields += [Field(spec, name) for name in _features_to_alter(change, spec, record)]
        elif _alters_input(change, spec, copies):
            fields.append(Field(spec))
    return fields


def altered(
    change: Change,
    fields: Sequence[Field],
    plan: Plan,
    copies: PreparedCall,
    *,
    all_rows: bool = False,
) -> PreparedCall:
    """The inputs with those fields changed in the neighbours, or in `all_rows`."""
    is_changed = [all_rows or row != OWN_ROW for row in range(len(copies.instances))]
    feeds = dict(copies.feeds)
    tensors = dict(copies.tensors)
    lengths = dict(copies.lengths)
    for name, spec in {field.spec.name: field.spec for field in fields}.items():
        if spec.parsing:
            features = {field.feature for field in fields if field.spec is spec}
            tensors[name] = _altered_records(change, features, tensors[name], is_changed)
        elif change.lists:
            column = feeds[name].column
            cell = (column if isinstance(column, list) else to_python(column))[OWN_ROW]
            other = _altered_cell(change, cell, _depth_of_lists(spec), spec)
            cells = [other if changed else cell for changed in is_changed]
            feeds[name] = feeds[name]._replace(column=cells)
            tensors[name] = tensors_for(plan, spec, feeds[name], copies.calls)
            if name in lengths:
                lengths[name] = lengths_of(cells)
        else:
            tensors[name] = _altered_values(change, spec, tensors[name], is_changed)
    return copies._replace(feeds=feeds, tensors=tensors, lengths=lengths)


def _alters_input(change: Change, spec: TensorSpec, copies: PreparedCall) -> bool:
    if change.lists:
        has_open_length = spec.shape is None or None in spec.shape[1:]
        may_be_padded = has_open_length and (spec.name in copies.lengths or spec.layout != DENSE)
        return may_be_padded and not spec.has_length_limit and (spec.is_float or not change.floats)
    if spec.dtype == STRING:
        return bool(change.text)
    return bool(change.floats) and spec.numpy_dtype.kind in "iuf"


def _altered_text(change: Change, content: bytes) -> bytes:
    """Bytes that are not text, such as a picture, would only be damaged."""
    return change.text(content.decode()).encode() if change.text and is_utf8(content) else content


def _altered_values(
    change: Change, spec: TensorSpec, parts: Components, is_changed: Sequence[bool]
) -> Components:
    """Applies the change to the values of the rows that `is_changed` marks.

    All rows are copies of one, so an equal split of the values gives each row's, in any layout.
    """
    result = [part.copy() for part in parts]
    shares = np.split(result[1 if spec.layout == SPARSE else 0], len(is_changed))
    alter = change.floats if spec.is_float else change.integers
    for share in itertools.compress(shares, is_changed):
        if spec.dtype == STRING:
            share[...] = np.frompyfunc(functools.partial(_altered_text, change), 1, 1)(share)
        elif alter:
            with np.errstate(over="ignore", invalid="ignore"):
                share[...] = alter(share)
    return result


def _depth_of_lists(spec: TensorSpec) -> int:
    """How many levels of a cell's lists may differ in length from row to row."""
    if spec.layout == SPARSE:
        return len(spec.shape or (None, None)) - 1
    return spec.ragged_rank if spec.layout == RAGGED else 1


def _altered_cell(change: Change, cell: Any, depth: int, spec: TensorSpec) -> Any:
    assert change.lists
    if not depth:
        if cell is None:
            return b"a" if spec.dtype == STRING else 0
        return change.floats(np.asarray(cell, float)).tolist() if change.floats else cell
    if isinstance(cell, Mapping):  # A sparse cell. Any further values go beyond its last.
        indices = np.asarray(cell["indices"], np.int64)
        values = [
            _altered_cell(change, value, 0, spec) for value in change.lists(list(cell["values"]))
        ]
        places = [*indices, *(indices + indices.max(initial=0) + 1)]
        return {"indices": places[: len(values)], "values": values}
    items = list(cell) if is_sequence(cell) else [cell]
    return change.lists([_altered_cell(change, item, depth - 1, spec) for item in items or [None]])


def _features_to_alter(change: Change, spec: TensorSpec, record: bytes) -> Iterator[str]:
    message = parse(record)
    if message is None:
        return
    parsed = (spec.parsing and spec.parsing.features) or {}
    for name in sorted([*message.context.feature, *message.feature_lists.feature_list]):
        if parsed and (name not in parsed or (change.lists and parsed[name].has_length_limit)):
            continue
        before = _features_called(name, message)
        if _altered_features(change, name, message) != before:
            yield name


def _features_called(name: str, message: SequenceExample) -> list[Feature]:
    """The one feature of that name, or the steps of that feature list."""
    if name in message.context.feature:
        return [message.context.feature[name]]
    return list(message.feature_lists.feature_list[name].feature)


def _altered_features(change: Change, name: str, message: SequenceExample) -> list[Feature]:
    features = _features_called(name, message)
    if change.lists and name not in message.context.feature:
        # The steps are the list. What each holds keeps its length.
        features = change.lists(features)
        change = change._replace(lists=None)
    return [_altered_feature(change, feature) for feature in features]


def _altered_feature(change: Change, feature: Feature) -> Feature:
    kind = feature.WhichOneof("kind")
    if kind is None:
        return feature
    values = list(getattr(feature, kind).value)
    alter = change.floats if kind == "float_list" else change.integers
    if kind == "bytes_list":
        values = [_altered_text(change, value) for value in values]
    elif alter and values:
        values = alter(np.array(values)).tolist()
    contents: dict[str, Any] = {kind: {"value": change.lists(values) if change.lists else values}}
    return Feature(**contents)


def _altered_records(
    change: Change, names: set[str], parts: Components, is_changed: Sequence[bool]
) -> Components:
    record = records_in(parts)[OWN_ROW]
    message = parse_or_raise(record)
    for name in names:
        features = _altered_features(change, name, message)
        if name in message.context.feature:
            message.context.feature[name].CopyFrom(features[0])
        else:
            message.feature_lists.feature_list[name].CopyFrom(FeatureList(feature=features))
    other = message.SerializeToString()
    records = [other if changed else record for changed in is_changed]
    # The records keep the form that they came in. Another form makes the session set up a new call.
    if isinstance(parts, PackedStrings):
        return PackedStrings.of([Payloads.of(records)])
    return [np.array(records, object).reshape(parts[0].shape)]
