"""How TensorFlow's parser must be told to read some records."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import pyarrow as pa

from beam_tfio._errors import OptionError
from beam_tfio.columns._known_types import KnownTypes, coded_fields
from beam_tfio.columns._schema import (
    is_exact,
    leaf_type,
    overlaid,
    shape_of,
    spell_type,
    spread_fields,
)
from beam_tfio.datasets._file_set import FileSet
from beam_tfio.examples._features import kind_for
from beam_tfio.examples._messages import BYTES, FLOAT, INT64
from beam_tfio.examples._summary import summarise
from beam_tfio.model.loading._tensorflow import tensorflow
from beam_tfio.records._block import RecordBlock

_DTYPES = {BYTES: "string", FLOAT: "float32", INT64: "int64"}
FIXED = "FixedLenFeature"
VARYING = "VarLenFeature"
STEPS = "RaggedFeature"


class FeatureSpec(NamedTuple):
    feature: str
    """The class in `tf.io`."""
    dtype: str
    shape: list[int] | None
    holds: str | None
    """The type that the feature's integers encode. None if the values are plain."""

    def source(self) -> str:
        shape = "" if self.shape is None else f"{self.shape}, "
        return f"tf.io.{self.feature}({shape}tf.{self.dtype})"


def feature_specs(files: FileSet) -> dict[str, FeatureSpec]:
    """Returns each feature's spec.

    This reads every record, because one record of another length would break a FixedLenFeature.
    """
    if not files.reader.holds_records:
        raise OptionError(
            "A feature spec describes records, and this is a table. Convert it first."
        )
    blocks = files.blocks(None, is_quiet=False)
    summary = summarise(block for block in blocks if isinstance(block, RecordBlock))
    listed = KnownTypes.of_records(files.inputs).schema
    facts = files.first_file and files.first_file.input.facts
    if facts and facts.features:
        listed = overlaid(listed, facts.features.plain_tensors)
    declared = overlaid(listed, files.options.given)
    fields = {f.name: f for f in spread_fields(declared)}
    coded = coded_fields(declared)
    specs = {}
    for name, feature in summary.features.items():
        field = fields.get(name, pa.field(name, pa.null()))
        length = feature.max_length
        leaf = leaf_type(field.type)[1]
        dtype = _DTYPES[summary.only_kind(name) or kind_for(leaf, is_exact(field)) or BYTES]
        holds = None
        if name in coded:
            holds = "the bits of float64" if is_exact(field) else spell_type(leaf)
        if feature.is_sequence:
            specs[name] = FeatureSpec(STEPS, dtype, None, holds)
        elif feature.present == summary.records and length and feature.min_length == length:
            inner = list(shape_of(field) or [length])[1:]
            shape = [length // math.prod(inner), *inner] if length > 1 or shape_of(field) else []
            specs[name] = FeatureSpec(FIXED, dtype, shape, holds)
        else:
            specs[name] = FeatureSpec(VARYING, dtype, None, holds)
    return {name: spec for name, spec in specs.items() if name in (files.options.columns or specs)}


def tensorflow_features(specs: Mapping[str, FeatureSpec]) -> Any:
    tf = tensorflow()
    context: dict[str, Any] = {}
    steps: dict[str, Any] = {}
    for name, (feature, dtype, shape, _) in specs.items():
        arguments = [tf.as_dtype(dtype)] if shape is None else [shape, tf.as_dtype(dtype)]
        (steps if feature == STEPS else context)[name] = getattr(tf.io, feature)(*arguments)
    return (context, steps) if steps else context


def source_lines(specs: Mapping[str, FeatureSpec]) -> list[str]:
    """The same as Python source, which needs no TensorFlow to make."""

    def lines(variable: str, are_steps: bool) -> list[str]:
        entries = (
            f"    {name!r}: {spec.source()}," + (f"  # holds {spec.holds}" if spec.holds else "")
            for name, spec in specs.items()
            if (spec.feature == STEPS) == are_steps
        )
        return [f"{variable} = {{", *entries, "}"]

    has_steps = any(spec.feature == STEPS for spec in specs.values())
    return lines("features", False) + (lines("sequence_features", True) if has_steps else [])
