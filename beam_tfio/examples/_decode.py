"""Serialized Examples to columns, a batch at a time.

A feature becomes a column of lists, null where it is absent or has no kind. A feature list of a
SequenceExample becomes a column of lists of lists.
"""

from collections import defaultdict
from collections.abc import Collection

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from beam_tfio._errors import BadRowsError, DataError
from beam_tfio.columns._arrays import is_list, list_parts, lone_values
from beam_tfio.columns.conversion._objects import is_objects, object_array
from beam_tfio.columns.conversion._to_python import to_python
from beam_tfio.examples._decode_kernels import HAS_FEATURES
from beam_tfio.examples._messages import (
    VALUE_TYPES,
    FeatureValue,
    features_of,
    parse,
    parse_or_raise,
)
from beam_tfio.examples._payloads import Payloads
from beam_tfio.examples._scan import ScannedExamples, is_worth_scanning, scan_examples


def decode_examples(
    payloads: Payloads, names: Collection[str] | None = None, as_values: Collection[str] = ()
) -> dict[str, pa.Array]:
    """Decodes the features in `names`, or all. A feature that no record has is left out.

    A feature in `as_values` may be returned as plain values and not as lists, if each of its lists
    holds one value. Raises BadRowsError for the records that are not Examples.
    """
    if is_worth_scanning(payloads):
        return decode_with_kernels(payloads, names, as_values)
    return decode_with_protobuf(payloads, names)


def decode_with_kernels(
    payloads: Payloads, names: Collection[str] | None = None, as_values: Collection[str] = ()
) -> dict[str, pa.Array]:
    scan = payloads.scan = payloads.scan or scan_examples(payloads)
    wanted = sorted(scan.features if names is None else scan.features.keys() & set(names))
    mixed = {name for name in wanted if not scan.features[name].has_one_type}
    columns = decode_with_protobuf(payloads, mixed) if mixed else {}
    uniform = [name for name in wanted if name not in mixed]
    columns.update(zip(uniform, scan.columns(uniform, as_values), strict=True))
    return {name: columns[name] for name in wanted}


def decode_with_protobuf(
    payloads: Payloads, names: Collection[str] | None = None
) -> dict[str, pa.Array]:
    found: dict[str, dict[int, FeatureValue]] = defaultdict(dict)
    reasons = {}
    wanted = None if names is None else set(names)
    for row, payload in enumerate(payloads):
        try:
            for name, feature in features_of(parse_or_raise(payload), wanted):
                found[name][row] = feature
        except DataError as error:
            reasons[row] = str(error)
    if reasons:
        raise BadRowsError.of(reasons)
    return {name: _column_of(name, found[name], len(payloads)) for name in sorted(found)}


def without_single_lists(column: pa.Array) -> pa.Array:
    """Turns each list of one value into that value. Examples do not tell the two apart."""
    if not is_objects(column.type):
        if not is_list(column.type) or is_list(column.type.value_type):
            return column
        lengths, values = list_parts(column)
        single = lengths == 1
        if single.sum() + column.null_count == len(column):
            return lone_values(lengths, values)
        if not single.any():
            return column
    mixed = (
        value[0] if value and len(value) == 1 and not isinstance(value[0], list) else value
        for value in to_python(column)
    )
    return object_array(mixed, "")


def looks_like_example(payloads: Payloads) -> NDArray[np.bool_]:
    """Which payloads are Examples or SequenceExamples with at least one feature."""
    found: NDArray[np.bool_] = np.zeros(len(payloads), np.bool_)
    doubtful: Collection[int] = range(len(payloads))
    if is_worth_scanning(payloads):
        scan = ScannedExamples(payloads)
        found = scan.findings & HAS_FEATURES != 0
        doubtful = scan.unusual
    for row in doubtful:
        message = parse(payloads[row])
        found[row] = bool(
            message and (message.context.feature or message.feature_lists.feature_list)
        )
    return found


def _column_of(name: str, features: dict[int, FeatureValue], length: int) -> pa.Array:
    values = [features[row].value if row in features else None for row in range(length)]
    kinds = frozenset().union(*(feature.kinds for feature in features.values()))
    depths = {feature.is_sequence for feature in features.values() if feature.value is not None}
    if not depths:
        return pa.nulls(length)
    if len(kinds) > 1 or len(depths) > 1:
        return object_array(values, name)
    list_type = pa.large_list(VALUE_TYPES[min(kinds)] if kinds else pa.null())
    return pa.array(values, pa.large_list(list_type) if True in depths else list_type)
