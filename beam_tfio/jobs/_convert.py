"""The job behind `beam-tfio convert`."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from beam_tfio._errors import DataError, OptionError
from beam_tfio.datasets.ledger._target import Recipe
from beam_tfio.jobs._builder import JobBuilder
from beam_tfio.jobs._input import JobInput
from beam_tfio.jobs._output import OutputOptions
from beam_tfio.jobs._row_steps import DryRun, RowOptions
from beam_tfio.jobs.launch._channel import Channel
from beam_tfio.jobs.launch._run import Execution, JobResult, Launch
from beam_tfio.jobs.launch._shipping import prepare_workers
from beam_tfio.steps._columns import Select
from beam_tfio.steps._examples import EncodeExamples
from beam_tfio.steps._job import Job
from beam_tfio.steps._recipe import recipe_of_steps
from beam_tfio.steps._shuffle import Shuffle
from beam_tfio.steps._split import Split
from beam_tfio.steps._step import Step
from beam_tfio.transforms.runners._capabilities import is_on_this_machine


@dataclass(frozen=True)
class ConvertRequest:
    """What the user has asked for."""

    input: JobInput
    output: OutputOptions
    rows: RowOptions = field(default_factory=RowOptions)
    splits: Mapping[str, float] = field(default_factory=dict)
    split_by: tuple[str, ...] = ()
    split_seed: int | None = None
    shuffle_seed: int | None = None
    floats: str | None = None
    max_errors: int = 0
    sequences: tuple[str, ...] = ()

    def recipe(self) -> Recipe:
        split = list(self.splits.items()), self.split_by, self.split_seed, self.shuffle_seed
        storing = self.floats, self.sequences, self.output.raw_csv
        return recipe_of_steps(self.rows.all_steps, (self.input.options, split, storing), [])


def run_convert(request: ConvertRequest, execution: Execution) -> JobResult:
    source = request.input
    output = request.output
    check_convert(request)
    with Launch(execution) as launch:
        places = [*source.places_read, output.names().directory]
        prepare_workers(
            launch.pipeline, places, extras=[*source.extras, *request.rows.extras, *output.extras]
        )
        interval = output.checkpoint_interval
        source.leaves_types_to_workers = not is_on_this_machine(launch.pipeline) and not interval
        return launch.run(convert_job(request, launch.channel), output.location, interval)


def convert_job(request: ConvertRequest, channel: Channel | None) -> Job:
    source = request.input
    output = request.output
    options = request.rows
    changes_records = options.needs_columns or request.sequences
    is_copy = output.holds_records and source.can_be_copied and not changes_records
    old_names = {new: old for old, new in options.rename.items()}
    by = [old_names.get(name, name) for name in request.split_by]
    steps: list[Step] = []
    selection: list[Step] = []
    if by or not is_copy or output.partition_by:
        steps, selection = _row_steps(request, by)
    # The --split-by columns may be left out of the output. If there are any, the output's columns
    # are therefore selected after the split.
    before_split = [*steps, *options.thinning(), *([] if by else selection)]
    after_split = list(selection) if by else []
    if request.shuffle_seed is not None:
        after_split.append(Shuffle(request.shuffle_seed))

    builder = JobBuilder(output, request.max_errors, channel)
    limit = options.rows_to_read(request.max_errors)
    rows = builder.read(source.scan(as_rows=not is_copy, limit=limit))
    builder.show_progress_of(rows)
    sets = [builder.then(rows, before_split)]
    if request.splits:
        sets = builder.outputs_of(sets[0], Split(request.splits, by=by, seed=request.split_seed))
    sets = [builder.then(one, after_split) for one in sets]
    encoder = None
    if output.holds_records and not is_copy:
        encoder = EncodeExamples(floats=request.floats, sequences=request.sequences)
    return builder.job(dict(zip(output.parts, sets, strict=True)), encoder, request.recipe())


def check_convert(request: ConvertRequest) -> None:
    if request.split_by and not request.splits:
        raise OptionError("--split-by needs --split, as in --split train=0.8,eval=0.2.")
    if request.split_seed is not None and not request.splits and request.rows.sample is None:
        raise OptionError("--split-seed needs --split or --sample. For --shuffle, use --seed.")
    if request.sequences and not request.output.holds_records:
        raise OptionError(
            "--sequences says how Examples store lists. Leave it out, or write tfrecord."
        )
    request.output.check(request.input.files, keeps_rows=True)


def _row_steps(request: ConvertRequest, by: list[str]) -> tuple[list[Step], list[Step]]:
    """Narrows the input to the columns that are needed, and tries the steps before the job runs.

    Returns the user's steps, and separately the step (if any) that selects the output's columns.
    """
    source = request.input
    options = request.rows
    unread = source.narrow_for(options, by)
    if not len(source.schema()) and not source.holds_records:
        raise DataError(f"{', '.join(map(str, source.locations))} has no columns: it is empty.")
    first_rows = source.first_rows(with_values=options.has_function)
    trial = DryRun(first_rows, tolerant=request.max_errors > 0)
    steps = trial.ordered(options.steps)
    # This Select and the one below only check that the --split-by and --partition-by columns exist.
    DryRun(trial.rows, tolerant=False).run([Select(by)])
    selection = trial.run(options.selection(unread))
    trial.run([Select(request.output.partition_by)])
    return steps, selection
