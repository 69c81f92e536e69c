"""Which part of an instance goes to which input of the signature.

`bind` gives each input a `Feed`, which is a column with a cell for each row. How it finds the
column depends on the kind of instance:

- A bare value goes to the model's only input.
- A row's fields go to the inputs of the same name, or as the `inputs` option maps them. For an
  input that parses Examples and has no field of its own, the row is encoded as an Example.
- A record goes unchanged to an input that takes records, unless its features must be changed first.
  For the other inputs it is decoded, and its features are matched by name.
"""

import functools
from collections.abc import Callable, Set

import pyarrow as pa

from beam_tfio._errors import BadRowsError, DataError
from beam_tfio.columns._bad_rows import Regroup
from beam_tfio.columns._batch import RowBatch
from beam_tfio.columns._elements import FILE_CONTENT
from beam_tfio.columns._schema import leaf_type
from beam_tfio.columns.conversion._from_python import from_python
from beam_tfio.columns.conversion._objects import is_objects, objects_in
from beam_tfio.examples._decode import decode_examples, looks_like_example, without_single_lists
from beam_tfio.examples._encode import encode_examples
from beam_tfio.examples._features import as_kind, decoded_values, lists_of, to_features
from beam_tfio.examples._messages import FLOAT, parse_or_raise
from beam_tfio.model._plan import Plan
from beam_tfio.model._signature import DENSE, STRING, ExampleParsing, TensorSpec
from beam_tfio.model.feeding._feeds import Feed, as_vector, gaps_of
from beam_tfio.model.feeding._filling import filled
from beam_tfio.model.feeding._instances import Instances, MixedElements, Records, Rows, Values
from beam_tfio.model.feeding._tensors import Cells, absent_in

_Column = Callable[[str, bool], "Cells | None"]
"""Looks up a column, given the field's name and whether rows may lack it. None if no row has it."""


def bind(plan: Plan, instances: Instances) -> dict[str, Feed]:
    """Finds the column that feeds each input.

    Raises DataError if some row does not fit, and Regroup if the rows cannot share a batch.
    """
    if isinstance(instances, MixedElements):
        instances = instances.sorted_out()
    if isinstance(instances, Records):
        feeds = _bind_records(plan, instances)
    elif isinstance(instances, Rows):
        feeds = _bind_rows(plan, instances)
    else:
        return _bind_values(plan, instances)
    if not feeds:
        raise _missing(plan, plan.inputs[0], plan.inputs[0].name, instances)
    return feeds


def _feed_for(
    plan: Plan, spec: TensorSpec, instances: Records | Rows, column_of: _Column
) -> Feed | None:
    """The feed for an input or a parsed feature, or None if the instances lack its field."""
    name = spec.name
    rows = len(instances)
    noun = "feature" if isinstance(instances, Records) else "field"

    def feed_of(field: str) -> Feed | None:
        value = plan.fill.get(field, plan.fill.get(name))
        column = column_of(field, value is not None or spec.optional)
        if value is None:
            return None if column is None else Feed(column, f"{noun} {field!r}")
        gaps = "which is absent" if column is None else "where there is one"
        cells, had_gap = filled(column, value, rows)
        return Feed(cells, f"{noun} {field!r} ({gaps}; or else {value!r})", gaps={field: had_gap})

    if name in plan.constants:
        return Feed([plan.constants[name]] * rows, f"the constant {plan.constants[name]!r}")
    fields = plan.fields_for(name)
    if name not in plan.vectors:
        return feed_of(fields[0]) or (feed_of(FILE_CONTENT) if _takes_files(plan, spec) else None)
    parts = []
    for field in fields:
        if (part := feed_of(field)) is None:
            raise _missing(plan, spec, field, instances)
        parts.append(part)
    source = f"{', '.join(part.source for part in parts)}, side by side"
    return Feed(as_vector(parts, spec), source, gaps=gaps_of(parts))


def _takes_files(plan: Plan, spec: TensorSpec) -> bool:
    """Whether this input falls back to a file's content when no field has the input's name."""
    is_lone_string = spec is plan.lone_input and spec.dtype == STRING and not spec.parsing
    return (is_lone_string or plan.decodes(spec)) and spec.name not in plan.fields


def _unless_defaulted(
    plan: Plan, spec: TensorSpec, feed: Feed | None, instances: Records | Rows
) -> dict[str, Feed]:
    """Returns `{input name: feed}`, or `{}` if no row has a value and the input has a default."""
    has_default = spec.optional and spec is not plan.lone_input
    if has_default and (feed is None or _is_absent(feed.column)):
        return {}
    if feed is None:
        raise _missing(plan, spec, plan.fields_for(spec.name)[0], instances)
    return {spec.name: feed}


def _is_absent(column: Cells) -> bool:
    """Whether no row has a value. Raises Regroup if only some lack one."""
    absent = absent_in(column)
    if absent.any() and not absent.all():
        raise Regroup(absent.tolist())
    return bool(absent[0])


def _missing(plan: Plan, spec: TensorSpec, field: str, instances: Records | Rows) -> DataError:
    names = instances.field_names()
    are_records = isinstance(instances, Records)
    has = ", ".join(map(str, names[:20])) + (", ..." if len(names) > 20 else "")
    other = (isinstance(instances, Rows) and instances.path_ending_in(field)) or "name"
    message = (
        f"it has no {'feature' if are_records else 'field'} {field!r} for the input {spec}; it has: "
        f"{has or 'none'}. If it has another name, map it: inputs={{{spec.name!r}: {other!r}}} "
        f"(--inputs {spec.name}={other})"
    )
    is_lone_string = spec is plan.lone_input and spec.dtype == STRING
    if are_records and is_lone_string and spec.name not in plan.vectors:
        message += (
            ". The model does not parse Examples; to feed it the serialized records all the same, "
            "pass feed='raw' (--feed raw)"
        )
    return DataError(message)


def _bind_values(plan: Plan, instances: Values) -> dict[str, Feed]:
    spec = plan.lone_input
    found = type(instances.values[0]).__name__
    if spec is None:
        needed = [s.name for s in plan.inputs if not s.optional and s.name not in plan.constants]
        raise instances.lacking(needed)
    if spec.parsing and spec.parsing.is_certain:
        raise DataError(
            f"it is a {found}, and the input {spec} takes Examples. Give one, or a dict"
        )
    values = instances.values
    rows = len(instances)
    feeds = {
        s.name: Feed([plan.constants[s.name]] * rows, "a constant")
        for s in plan.inputs
        if s.name in plan.constants
    }
    feed = Feed(values, "the value")
    if spec.name in plan.fill:
        cells, had_gap = filled(values, plan.fill[spec.name], rows)
        feed = feed._replace(column=cells, gaps={spec.name: had_gap})
    return feeds | {spec.name: feed}


def _bind_rows(plan: Plan, rows: Rows) -> dict[str, Feed]:
    feeds = {}
    for spec in plan.inputs:
        # A parsed feature may well have the input's own name, such as `inputs`.
        features = (spec.parsing and spec.parsing.features) or {}
        is_feature = spec.name in features and spec.name not in plan.fields
        feed = None if is_feature else _feed_for(plan, spec, rows, rows.column)
        if feed is None and spec.parsing:
            _refuse_rows_without_features(plan, rows, spec.parsing)
            feeds[spec.name] = _encoded_feed(plan, spec, rows, "the row, encoded as an Example")
        else:
            feeds |= _unless_defaulted(plan, spec, feed, rows)
    return feeds


def _described(plan: Plan, parsing: ExampleParsing, source: str) -> str:
    changed = _changed_features(plan, parsing)
    notes = [f"{n} from {', '.join(fields)}" for n, fields in plan.vectors.items() if n in changed]
    notes += [f"{n} as {value!r}" for n, value in plan.constants.items() if n in changed]
    notes += [f"gaps in {name} as {value!r}" for name, value in plan.fill.items()]
    return f"{source} ({'; '.join(notes)})" if notes else source


def _changed_features(plan: Plan, parsing: ExampleParsing) -> Set[str]:
    return _parsed_among({*plan.vectors, *plan.constants, *plan.fill}, plan, parsing)


def _parsed_among(names: Set[str], plan: Plan, parsing: ExampleParsing) -> Set[str]:
    """Those of `names` that are features which the model parses.

    If the graph does not show its features, every name that is not an input's counts as one.
    """
    if parsing.features is None:
        return names - {spec.name for spec in plan.signature.inputs}
    return names & parsing.features.keys()


def _refuse_rows_without_features(plan: Plan, rows: Rows, parsing: ExampleParsing) -> None:
    """Rejects rows that have none of the features that the model parses.

    The model would silently predict from its default values for such a row.
    """
    if not parsing.features or plan.constants.keys() & parsing.features.keys() or plan.fill:
        return
    fields = [field for name in parsing.features for field in plan.fields_for(name)]
    if lacking := rows.without_any(fields):
        reason = (
            f"it has none of the features that the model parses ({', '.join(sorted(parsing.features))}). "
            "Map their names to your fields with inputs (--inputs)"
        )
        raise BadRowsError.of(dict.fromkeys(lacking, reason))


def _encoded_feed(plan: Plan, spec: TensorSpec, rows: Rows, source: str) -> Feed:
    """The feed for an input that parses Examples, from rows that must be encoded first."""
    parsing = spec.parsing
    assert parsing is not None
    parts = []

    def column_for(name: str, dtype: str) -> "Cells | None":
        feature = TensorSpec(name, dtype, None, optional=parsing.features is not None)
        feed = _feed_for(plan, feature, rows, rows.column)
        if feed is None:
            return None
        parts.append(feed)
        return feed.column

    records = _as_examples(plan, rows, parsing, column_for)
    feed = _records_feed(plan, spec, records, _described(plan, parsing, source))
    return feed._replace(gaps=gaps_of(parts))


def _as_examples(
    plan: Plan,
    rows: Rows,
    parsing: ExampleParsing,
    column_for: Callable[[str, str], "Cells | None"],
) -> Records:
    if parsing.features is None:
        added = _parsed_among(plan.fields.keys(), plan, parsing) | _changed_features(plan, parsing)
        columns = {
            name: from_python(cells, name) if isinstance(cells, list) else cells
            for name in dict.fromkeys([*rows.field_names(), *sorted(added)])
            if (cells := column_for(name, "float32")) is not None
        }
        batch = RowBatch.of(columns, len(rows)).typed()
        return Records([encode_examples(to_features(batch, {}), len(rows))], None)
    features = {}
    for name, parsed in parsing.features.items():
        field = plan.fields.get(name, name)
        if (column := column_for(name, parsed.dtype)) is not None:
            if isinstance(column, list) or is_objects(column.type):
                column = lists_of(column if isinstance(column, list) else objects_in(column), field)
            features[name] = as_kind(column, field, parsed.kind, sequence=parsed.is_sequence)
    return Records([encode_examples(features, len(rows))], None)


def _bind_records(plan: Plan, records: Records) -> dict[str, Feed]:
    feeds = {}
    by_name = []
    for spec in plan.inputs:
        if not _takes_records(plan, spec, records):
            by_name.append(spec)
        elif spec.parsing and (change := _change_needed(plan, spec.parsing, records)):
            rows = _all_features(plan, spec.parsing, records)
            feeds[spec.name] = _encoded_feed(plan, spec, rows, f"the record, with its {change}")
        else:
            feeds[spec.name] = _records_feed(plan, spec, records, "the record, as it is")

    names = {field for spec in by_name for field in plan.fields_for(spec.name)}
    names |= {FILE_CONTENT for spec in by_name if _takes_files(plan, spec)}
    lists = {f for s in by_name if not _takes_one_value(plan, s) for f in plan.fields_for(s.name)}
    singles = names - lists - records.coded.keys()
    features = decode_examples(records.spans, names, singles) if names else {}

    def column_of(spec: TensorSpec, field: str, may_lack: bool) -> "Cells | None":
        if field not in features:
            return None if may_lack or spec.layout == DENSE else pa.nulls(len(records))
        column = _with_floats(features[field], records.coded.get(field))
        if column.null_count and not may_lack and spec.layout == DENSE and _is_absent(column):
            return None
        is_open = spec.shape is None and spec.layout == DENSE
        return without_single_lists(column) if is_open else column

    for spec in by_name:
        feed = _feed_for(plan, spec, records, functools.partial(column_of, spec))
        feeds |= _unless_defaulted(plan, spec, feed, records)
    return feeds


def _records_feed(plan: Plan, spec: TensorSpec, records: Records, source: str) -> Feed:
    is_vector = plan.batched and spec.shape == (None,) and spec.layout == DENSE
    is_changed = spec.name in plan.decode or spec.name in plan.pad
    is_packed = spec.parsing and spec is plan.lone_input and is_vector and not is_changed
    column = records.packed() if is_packed else records.payloads()
    return Feed(column, source, is_records=True)


def _takes_one_value(plan: Plan, spec: TensorSpec) -> bool:
    is_single = spec.layout == DENSE and bool(spec.shape) and set((spec.shape or ())[1:]) <= {1}
    return spec.name in plan.vectors or (is_single and spec.name not in plan.pad)


def _with_floats(feature: pa.Array, coded: pa.Field | None) -> pa.Array:
    """Restores floats stored as their bits. Times stay integers, which is what a model takes."""
    is_float = coded is not None and pa.types.is_floating(leaf_type(coded.type)[1])
    return decoded_values(feature, coded) if is_float else feature


def _parsed_as_floats(plan: Plan, parsing: ExampleParsing) -> set[str]:
    if parsing.features is None:
        # The graph does not show its features, so only the vectors are known to hold floats.
        floats = _parsed_among(plan.vectors.keys(), plan, parsing)
    else:
        floats = {name for name, feature in parsing.features.items() if feature.kind == FLOAT}
    return {field for name in floats for field in plan.fields_for(name)}


def _change_needed(plan: Plan, parsing: ExampleParsing, records: Records) -> str | None:
    if _parsed_among(plan.fields.keys(), plan, parsing):
        return "features renamed"
    if _changed_features(plan, parsing):
        return "features completed"
    if plan.feed != "raw" and records.coded.keys() & _parsed_as_floats(plan, parsing):
        return "exact floats restored"
    return None


def _all_features(plan: Plan, parsing: ExampleParsing, records: Records) -> Rows:
    features = decode_examples(records.spans)
    for name in features.keys() & _parsed_as_floats(plan, parsing):
        features[name] = _with_floats(features[name], records.coded.get(name))
    return Rows(RowBatch.of(features, len(records)))


def _takes_records(plan: Plan, spec: TensorSpec, records: Records) -> bool:
    is_lone_string = spec is plan.lone_input and spec.dtype == STRING and spec.layout == DENSE
    if plan.feed == "raw":
        return is_lone_string
    if plan.feed == "fields" or plan.fields_for(spec.name) != (spec.name,):
        return False
    if spec.parsing:
        if spec.parsing.is_certain:
            _check_nothing_is_dropped(spec.parsing, records)
        return True
    if not is_lone_string and not (spec is plan.lone_input and plan.decodes(spec)):
        return False
    is_example = looks_like_example(records.spans)
    if is_example.any() != is_example.all():
        raise Regroup(is_example.tolist())
    return not is_example[0]


def _check_nothing_is_dropped(parsing: ExampleParsing, records: Records) -> None:
    """Refuses SequenceExamples whose feature lists the model's parser would pass over."""
    if parsing.reads_sequences:
        return
    for payload in records.with_more_than_features():
        if parse_or_raise(payload).feature_lists.feature_list:
            raise DataError(
                "it is a SequenceExample, and the model parses plain Examples, so its feature lists "
                "would be ignored. If that is meant, pass feed='raw' (--feed raw)"
            )
