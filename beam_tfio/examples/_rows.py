"""Blocks of rows to blocks of Example records."""

from collections import Counter

import pyarrow as pa

from beam_tfio._blocks import Block
from beam_tfio.examples._columns import as_columns, to_arrow
from beam_tfio.examples._conform import conform
from beam_tfio.examples._encode import encode_examples
from beam_tfio.examples._features import to_features
from beam_tfio.records._block import RecordBlock
from beam_tfio.records._framing import frame


def rows_to_records(
    block: Block, schema: pa.Schema | None, narrowed: Counter[str], *, flatten: bool = False
) -> RecordBlock:
    rows = as_columns(block) if schema is None else conform(as_columns(block), schema)
    columns = {name: to_arrow(column, name) for name, column in rows.columns.items()}
    features = to_features(columns, narrowed, schema, flatten=flatten)
    return frame(encode_examples(features, len(rows)).to_pylist())
