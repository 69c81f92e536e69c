"""The types of what a model is given, and of the rows that it gives."""

import pyarrow as pa

from beam_tfio._blocks import Block, ListBlock
from beam_tfio.columns._elements import as_batch
from beam_tfio.columns._known_types import KnownTypes, coded_fields
from beam_tfio.columns._schema import SIMPLE_TYPES
from beam_tfio.examples._rows import with_stored_types
from beam_tfio.model._plan import dtypes_taken
from beam_tfio.model._scoring import Scoring
from beam_tfio.model._signature import STRING
from beam_tfio.model.feeding._calls import output_fields
from beam_tfio.records._writer import is_record


def with_known_types(instances: Block, types: KnownTypes, *, keeps_all: bool) -> Block:
    """Restores the types that Python instances had before they passed through a user's step."""
    if not isinstance(instances, ListBlock):
        return instances
    if not types.are_stored:
        is_certain = types.is_known
        return as_batch(instances, types, keep_exact=True) if is_certain else instances
    matters = keeps_all or coded_fields(types.schema)
    if matters and all(map(is_record, instances)):
        return with_stored_types(instances, types)
    return instances


def prediction_types(scoring: Scoring, instances: KnownTypes) -> KnownTypes:
    plans = scoring.plans
    keep = scoring.keep
    outputs = [field for plan in plans for field in output_fields(plan)]
    kept = keep.fields(instances)
    if instances.is_known:
        keep.refuse_clashes([field.name for field in kept], scoring.output_columns)
    schema = pa.schema([*(f for f in kept if f.name not in scoring.output_columns), *outputs])
    # A model's strings are bytes, but are mostly read back from JSON or CSV as text.
    has_strings = any(spec.dtype == STRING for plan in plans for spec in plan.outputs.specs) or (
        instances.are_stored and "binary" in str(schema.types)
    )
    is_open = (
        has_strings or pa.null() in schema.types or any(plan.has_open_shapes for plan in plans)
    )
    if keep.is_everything:
        return KnownTypes(schema, instances.is_known, is_open or instances.has_open_columns)
    return KnownTypes(schema, is_known=True, has_open_columns=is_open)


def types_for_text(scoring: Scoring) -> dict[str, pa.DataType]:
    """The type to which each field of a CSV file should be parsed, to suit the models' inputs."""
    types: dict[str, pa.DataType] = {}
    for plan in reversed(scoring.plans):
        specs = {spec.name: spec for spec in plan.inputs if not spec.parsing}
        for name, dtype in dtypes_taken(plan.signature).items():
            spec = specs.get(name)
            if dtype is None or dtype not in SIMPLE_TYPES or (spec and plan.decodes(spec)):
                continue
            leaf = pa.float64() if "float" in dtype else SIMPLE_TYPES[dtype]
            is_lone = spec is None or name in plan.vectors or set((spec.shape or ())[1:]) <= {1}
            if is_lone or (dtype != STRING and spec and len(spec.shape or ()) == 2):
                types |= dict.fromkeys(plan.fields_for(name), leaf if is_lone else pa.list_(leaf))
    return types
