"""The transforms that apply one step each, and ErrorBudget."""

from typing import Any

from apache_beam.pvalue import PCollection

from beam_tfio._errors import OptionError
from beam_tfio.steps import (
    _bigquery,
    _columns,
    _examples,
    _explode,
    _limit,
    _map_batches,
    _pack,
    _shuffle,
    _split,
)
from beam_tfio.steps._checks import Budget
from beam_tfio.steps._graph import Stream, within_budget
from beam_tfio.transforms._graph import graph_of
from beam_tfio.transforms._transform import JobTransform, transform_of

AddColumns = transform_of(_columns.AddColumns)
DecodeExamples = transform_of(_examples.DecodeExamples)
EncodeExamples = transform_of(_examples.EncodeExamples)
Explode = transform_of(_explode.Explode)
Limit = transform_of(_limit.Limit)
MapBatches = transform_of(_map_batches.MapBatches)
Pack = transform_of(_pack.Pack)
Sample = transform_of(_split.Sample)
Select = transform_of(_columns.Select)
Shuffle = transform_of(_shuffle.Shuffle)
Split = transform_of(_split.Split)
ToBigQueryRows = transform_of(_bigquery.ToBigQueryRows)
Where = transform_of(_columns.Where)


def bigquery_schema(rows: PCollection) -> dict[str, Any]:
    """The `schema` for Beam's WriteToBigQuery. It takes the rows that ToBigQueryRows gave."""
    step = graph_of(rows.pipeline).stream_of(rows).node.operation
    if not isinstance(step, _bigquery.ToBigQueryRows):
        raise OptionError("bigquery_schema takes the rows that come straight from ToBigQueryRows.")
    return step.table_schema


class ErrorBudget(JobTransform):
    """Takes a list of several steps' failures, and gives them as one PCollection.

    The job fails if there are more than `max_errors` in all. The sinks that any of those steps feeds
    commit only if there are not.
    """

    def __init__(self, max_errors: int) -> None:
        super().__init__()
        Budget(max_errors=max_errors)  # Checks the number.
        self._max_errors = max_errors

    def __ror__(self, failures: Any, label: str | None = None) -> Any:
        # Beam would treat a list as input data and run a new pipeline on it. A tuple is safe.
        return super().__ror__(tuple(failures) if isinstance(failures, list) else failures, label)

    def add_to(self, failures: Stream | tuple[Stream, ...]) -> Stream:
        parts = [failures] if isinstance(failures, Stream) else failures
        return within_budget(parts, self._max_errors)
