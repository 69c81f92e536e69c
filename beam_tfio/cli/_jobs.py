"""What the commands that run a pipeline share: their input, steps and output."""

from argparse import Namespace
from collections import Counter
from collections.abc import Callable

from beam_tfio._errors import OptionError
from beam_tfio.cli._datasets import reading_options
from beam_tfio.cli._step_flags import steps_of
from beam_tfio.cli._terminal import complain, pass_on, tell
from beam_tfio.cli._values import storage_options
from beam_tfio.datasets._detection import format_by_name
from beam_tfio.datasets._patterns import InputPatterns
from beam_tfio.datasets._registry import ARRAY_RECORD, FIXED_LENGTH, RECORDS
from beam_tfio.datasets.ledger._target import APPEND, FAIL, REPLACE, SYNC
from beam_tfio.jobs._input import JobInput
from beam_tfio.jobs._output import OutputOptions
from beam_tfio.jobs._row_steps import RowOptions
from beam_tfio.jobs.launch._run import Execution
from beam_tfio.records._fixed_length import RecordLayout
from beam_tfio.storage._codecs import without_codec_extension
from beam_tfio.tables._formats import TABLE_FORMATS

_CHECKPOINT_SECONDS = 60


def input_of(arguments: Namespace, rows: RowOptions) -> JobInput:
    storage = storage_options(arguments, "input")
    layout = None
    if length := getattr(arguments, "record_bytes", None):
        layout = RecordLayout(
            length, arguments.header_bytes, arguments.footer_bytes, arguments.hop_bytes or length
        )
    options = reading_options(
        arguments,
        storage,
        FIXED_LENGTH if layout else arguments.input_format,
        is_tolerant=arguments.max_errors > 0,
        prune=rows.first_condition,
        layout=layout,
    )
    return JobInput(InputPatterns(arguments.input, storage), options)


def _if_exists(arguments: Namespace) -> str:
    modes = {"--overwrite": REPLACE, "--append": APPEND, "--sync": SYNC}
    given = [flag for flag in modes if getattr(arguments, flag[2:])]
    if len(given) > 1:
        raise OptionError(
            f"{' and '.join(given)} each say what becomes of the earlier output. Choose one."
        )
    for flag in ("--allow-new-model", "--allow-missing-inputs"):
        is_given = getattr(arguments, flag[2:].replace("-", "_"), False)
        if is_given and not (arguments.append or arguments.sync):
            raise OptionError(f"{flag} needs --append or --sync.")
    return modes[given[0]] if given else FAIL


def _check_incremental_options(arguments: Namespace) -> None:
    """Refuses options that need all of the rows at once, in a job that resumes or appends."""
    flags: dict[str, object] = {"--limit": arguments.limit is not None}
    if arguments.resume:
        seed = getattr(arguments, "seed", None)
        flags["--shuffle"] = getattr(arguments, "shuffle", False) or seed is not None
        flags["--num-shards"] = arguments.num_shards
        flags["--redistribute"] = getattr(arguments, "redistribute", None)
    elif arguments.checkpoint_interval:
        raise OptionError("--checkpoint-interval needs --resume.")
    given = [flag for flag, is_given in flags.items() if is_given]
    modes = [name for name in ("resume", "append", "sync") if getattr(arguments, name)]
    if given and modes:
        raise OptionError(
            f"{given[0]} does not go with --{modes[0]}, as it "
            "needs all of the rows at once. Do that in a second job, on this one's output."
        )


def row_options_of(arguments: Namespace) -> RowOptions:
    return RowOptions(
        steps=steps_of(arguments.steps),
        sample=getattr(arguments, "sample", None),
        sample_seed=getattr(arguments, "split_seed", None),
        limit=arguments.limit,
        columns=tuple(dict.fromkeys(getattr(arguments, "columns", ()))) or None,
        exclude=tuple(arguments.exclude),
        rename=_new_names("--rename", arguments.rename),
    )


def row_options_after_model(arguments: Namespace) -> RowOptions:
    return RowOptions(
        steps=steps_of(arguments.then_steps),
        columns=tuple(dict.fromkeys(arguments.then_columns)) or None,
        exclude=tuple(arguments.then_exclude),
        rename=_new_names("--then-rename", arguments.then_rename),
    )


def _new_names(flag: str, pairs: list[tuple[str, str]]) -> dict[str, str]:
    for name, times in Counter(old for old, _ in pairs).items():
        if times > 1:
            raise OptionError(f"{flag} has {name!r} twice. To copy a column, use --add.")
    return dict(pairs)


def output_format(arguments: Namespace) -> str:
    """A single file's name gives its format, unless --format is there."""
    if arguments.single_file and "--format" not in getattr(arguments, "given", ()):
        name = without_codec_extension(arguments.output)
        if name.endswith((".tfrecord", ".tfrecords")):
            return RECORDS
        if name.endswith((".array_record", ".arrayrecord")):
            return ARRAY_RECORD
        if (named := format_by_name(name)) in TABLE_FORMATS:
            return str(named)
    return str(arguments.format)


def _refuse_what_needs_several_files(arguments: Namespace) -> None:
    flags = "split", "partition_by", "append", "sync", "resume", "num_shards", "shard_size"
    for name in flags:
        if getattr(arguments, name, None):
            flag = "--" + name.replace("_", "-")
            raise OptionError(f"{flag} writes several files, so it does not go with --single-file.")


def output_of(
    arguments: Namespace, file_format: str, default_codec: str, shard_bytes: int | None = None
) -> OutputOptions:
    _check_incremental_options(arguments)
    if arguments.single_file:
        _refuse_what_needs_several_files(arguments)
        default_codec = "auto"  # It follows the file's name.
        shard_bytes = None
    elif (named := format_by_name(arguments.output)) not in (None, file_format):
        complain(
            "warning",
            f"--output is only the start of the files' names, and they will be {file_format}. For "
            f"{named}, pass --format {named}.",
        )
    interval = arguments.checkpoint_interval or _CHECKPOINT_SECONDS
    splits = getattr(arguments, "split", None) or ()
    return OutputOptions(
        prefix=arguments.output,
        format=file_format,
        compression=arguments.compression or default_codec,
        if_exists=_if_exists(arguments),
        num_shards=arguments.num_shards or 0,
        shard_bytes=shard_bytes,
        raw_csv=arguments.raw_csv,
        storage_options=storage_options(arguments, "output"),
        partition_by=tuple(arguments.partition_by),
        checkpoint_interval=interval if arguments.resume else None,
        is_single_file=arguments.single_file,
        allow_new_model=getattr(arguments, "allow_new_model", False),
        allow_missing_inputs=arguments.allow_missing_inputs,
        parts=tuple(f"-{name}" for name in splits) or ("",),
    )


def execution_of(arguments: Namespace, on_progress: Callable[[int], None] | None) -> Execution:
    return Execution(
        arguments.pipeline_flags,
        arguments.workers,
        on_progress,
        lambda url: tell("note", f"The job is at {url}"),
        pass_on,
        dict(getattr(arguments, "model_resource_hint", ())),
    )
