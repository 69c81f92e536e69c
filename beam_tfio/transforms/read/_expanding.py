"""The Beam steps of a scan.

1. `Match` lists the files and groups them into tasks.
2. With several workers, `spread` cuts large files and redistributes the tasks.
3. If the column types must be inferred, each task is surveyed. The surveys are merged into one
   schema, which every task then receives as a side input.
4. The reader turns each task into blocks.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import apache_beam as beam
import pyarrow as pa
from apache_beam.pvalue import PBegin, PCollection
from apache_beam.transforms.combiners import ToList

from beam_tfio._blocks import Block
from beam_tfio.columns._known_types import KnownTypes
from beam_tfio.datasets._data_file import Fragment
from beam_tfio.datasets._options import InputOptions
from beam_tfio.datasets._scan import FILE_KEY, Scan, ScanReport
from beam_tfio.datasets._scanning import survey_fragments
from beam_tfio.records._reader import Claim
from beam_tfio.steps._running import Duties, Reporter, scan_results
from beam_tfio.steps._step import MAIN
from beam_tfio.transforms._run_step import apply_with_outputs, tagged
from beam_tfio.transforms._whole_input import ShuffleByKey
from beam_tfio.transforms.read._matching import REPORTS, Match
from beam_tfio.transforms.read._tasks import ReadSpans, ReadWhole, Task
from beam_tfio.transforms.runners._capabilities import can_split_dofns, parallelism

TASKS = "tasks"
SURVEY_REPORT = "survey_report"


def expand_scan(
    scan: Scan, duties: Duties, on_match: Callable[[Match], None], start: PBegin | PCollection
) -> dict[str, PCollection]:
    """Gives the scan's outputs, and its tasks and reports too.

    `on_match` is given the DoFn that will find the files, as a sink may have more to tell it.
    """
    pipeline = start.pipeline
    if scan.patterns:
        is_one_table = True
        start = pipeline | beam.Impulse()
    else:
        is_one_table = scan.gives_rows and start.is_bounded and start.windowing.is_default()
        # Match takes lists of patterns, and the files of one list share a schema.
        if is_one_table:
            start |= "Together" >> ToList()
        else:
            start |= "Alone" >> beam.Map(lambda pattern: [pattern])
    workers = parallelism(pipeline)
    match = beam.ParDo(Match(scan, pipeline, workers, is_one_table))
    on_match(match.fn)
    matched = start | "Match" >> match.with_output_types(Any).with_outputs(REPORTS, main=TASKS)
    tasks = matched[TASKS]
    outputs = {REPORTS: matched[REPORTS]}
    outputs[REPORTS].element_type = beam.typehints.Any
    if workers > 1:
        tasks = spread(tasks, Task.cut, workers)
    if scan.may_need_survey and is_one_table:
        outputs[SURVEY_REPORT] = (
            tasks
            | "Survey" >> beam.Map(_survey, scan.options).with_output_types(Any)
            | "Gather" >> ToList()
            | "ChooseTypes" >> beam.Map(_choose_types).with_output_types(Any)
        )
        settle = beam.FlatMap(_settled, beam.pvalue.AsSingleton(outputs[SURVEY_REPORT]))
        tasks |= "Settle" >> settle.with_output_types(Any)
    outputs[TASKS] = tasks
    reader = ReadSpans if can_split_dofns(pipeline) else ReadWhole
    read = beam.ParDo(reader(functools.partial(_read, scan, duties)))
    return outputs | apply_with_outputs(tasks, read, duties, {MAIN: Block})


def element_type_of(scan: Scan) -> Any:
    value: Any = Any if scan.gives_rows else bytes
    if scan.key is None:
        return value
    return beam.typehints.Tuple[str if scan.key == FILE_KEY else Any, value]


def types_found_by(
    scan: Scan, outputs: Mapping[str, PCollection]
) -> tuple[PCollection, beam.ParDo]:
    """One of the scan's outputs, and the step that turns it into KnownTypes."""
    if scan.gives_rows:
        return outputs[SURVEY_REPORT], beam.Map(lambda survey: scan.types_for(survey.schema))
    return outputs[TASKS], beam.Map(_stored_types)


def spread(tasks: PCollection, cut: Callable[[Any], Iterable[Any]], workers: int) -> PCollection:
    """Cuts tasks and spreads them over the workers. Cutting can walk a file, so it is spread too."""
    is_shared = workers > 1 and tasks.is_bounded
    tasks = tasks | "SpreadFiles" >> ShuffleByKey() if is_shared else tasks
    parts = tasks | "Cut" >> beam.FlatMap(lambda task: cut(task)).with_output_types(Any)
    return parts | "SpreadParts" >> beam.Reshuffle() if is_shared else parts


def _read(
    scan: Scan,
    duties: Duties,
    fragments: Iterable[Fragment],
    schema: pa.Schema | None,
    claim: Claim | None,
) -> Iterator[object]:
    results = scan_results(scan, scan.read(fragments, schema, claim))
    return (tagged(output.name, output.value) for output in Reporter(duties).outputs(results))


def _stored_types(task: Any) -> Any:
    """Only a hint: the form of the rows cannot wait for the pipeline to find the files."""
    return KnownTypes.of_records([one.file.input for one in task.fragments]).as_hint()


def _survey(task: Task, options: InputOptions) -> Any:
    survey = task.types and survey_fragments(task.fragments, task.types, options)
    return [task.index, survey, dataclasses.replace(task, fragments=[])]


class _Surveyed(NamedTuple):
    schema: pa.Schema | None
    report: ScanReport
    """Empty if the types were settled before the survey, and so have been reported."""


def _choose_types(surveys: Any) -> Any:
    # Each item is `[task index, survey, task]`, from `_survey`. They are put in the files' order,
    # because that decides the order of the columns.
    surveys = sorted(surveys, key=lambda survey: survey[0])
    surveys = [survey for survey in surveys if survey[2].types] or surveys
    task = surveys[0][2] if surveys else None
    if task is None or task.types is None:
        return _Surveyed(task and task.schema, ScanReport())
    survey = task.types.merge(survey for _, survey, _ in surveys)
    schema = task.types.schema(survey)
    return _Surveyed(schema, ScanReport(None, schema, task.types.found([], survey).packed()))


def _settled(task: Task, surveyed: Any) -> Iterator[Task]:
    if task.is_read:
        yield dataclasses.replace(task, schema=surveyed.schema, types=None)
