"""Following logdirs as they grow."""

import itertools
import logging
import time
from collections.abc import Iterator, MutableMapping, Sequence
from dataclasses import dataclass, replace

from beam_tfio._blocks import Block
from beam_tfio._errors import OptionError, StorageError, UnfinishedCommitError
from beam_tfio.events._discovery import find_runs
from beam_tfio.events._rows import Row
from beam_tfio.events._selection import EventFilter, NamePatterns, warn_of_unmatched
from beam_tfio.events.reading._event_file import EventReadOptions, FileReplacedError
from beam_tfio.events.reading._run_reader import RunReader
from beam_tfio.records._damage import ReadOptions
from beam_tfio.records._find import Patterns, locations_of
from beam_tfio.storage._listing import Entry, stat
from beam_tfio.storage._location import Location, StorageOptions

POLL_SECONDS = 2.0
_LOG = logging.getLogger("beam_tfio")


@dataclass(frozen=True)
class Polling:
    poll_interval: float = POLL_SECONDS
    idle_timeout: float | None = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            is_unset = value is None and name == "idle_timeout"
            if not is_unset and not (isinstance(value, (int, float)) and value >= 0):
                raise OptionError(f"{name} must be a number of seconds, got {value!r}.")

    def has_timed_out(self, idle_seconds: float) -> bool:
        return self.idle_timeout is not None and idle_seconds >= self.idle_timeout


def follow_events(
    logdir: Patterns,
    *,
    kinds: NamePatterns = "scalar",
    tags: NamePatterns = None,
    runs: NamePatterns = None,
    poll_interval: float = POLL_SECONDS,
    idle_timeout: float | None = None,
    on_corrupt: str = "fail",
    storage_options: StorageOptions = None,
) -> Iterator[Row]:
    """Yields the rows that are in a logdir, and then each new one as it is written.

    Args:
        logdir: A logdir, an event file, a pattern, or a list of these. It need not exist yet.
        kinds: Any of scalar, histogram, image, audio, text, tensor and hparams; None for all.
        tags: Only these tags. Here and in runs, `*` and `?` are wildcards.
        runs: Only these runs.
        poll_interval: The seconds between two looks.
        idle_timeout: Ends after this many seconds with no new record. None never ends.
        on_corrupt: `fail`, or `skip` to log damage and read on.
        storage_options: Passed to fsspec.
    """
    blocks = follow(
        locations_of(logdir, storage_options),
        EventFilter(kinds=kinds, tags=tags, runs=runs),
        EventReadOptions(ReadOptions(on_corrupt=on_corrupt)),
        Polling(poll_interval, idle_timeout),
    )
    return itertools.chain.from_iterable(blocks)


def follow(
    logdirs: Sequence[Location], selection: EventFilter, reading: EventReadOptions, polling: Polling
) -> Iterator[Block]:
    readers: dict[str, RunReader] = {}
    last_data_at = time.monotonic()
    for look in itertools.count():
        looked_at = time.monotonic()
        for _, blocks in poll(logdirs, selection, reading, readers):
            yield from filter(len, blocks)
            last_data_at = time.monotonic()
        if look == 0:
            warn_of_nothing(logdirs, selection, readers)
        # The idle time ends at the start of this poll, so that the time which a slow consumer
        # spends on its rows does not count as the writer's silence.
        if polling.has_timed_out(looked_at - last_data_at):
            return
        time.sleep(polling.poll_interval)


def poll(
    logdirs: Sequence[Location],
    selection: EventFilter,
    reading: EventReadOptions,
    readers: MutableMapping[str, RunReader],
) -> Iterator[tuple[str, Sequence[Block]]]:
    """Lists the logdirs once, and yields (run name, blocks) for the new rows.

    The run's reader in `readers` has already advanced past the blocks when they are yielded.
    """
    try:
        runs = find_runs(logdirs, allow_empty=True)
    except UnfinishedCommitError as error:
        _LOG.warning("%s", error)
        return
    reading = replace(reading, expects_tails=True)
    for run in filter(lambda run: selection.run(run.name), runs):
        if run.name not in readers:
            readers[run.name] = RunReader(run.name, selection)
        for entry in run.files:
            for blocks in _read_on(readers[run.name], entry, reading):
                yield run.name, blocks


def warn_of_nothing(
    logdirs: Sequence[Location], selection: EventFilter, readers: MutableMapping[str, RunReader]
) -> None:
    """Warns of names that match nothing. A mistyped one would otherwise look like a quiet log."""
    if known := {tag for reader in readers.values() for tag in reader.tags}:
        warn_of_unmatched(selection.tag, known, known, "tag")
    if readers:
        warn_of_unmatched(selection.run, readers, readers, "run")
    else:
        _LOG.warning("No matching runs in %s yet. Waiting.", ", ".join(map(str, logdirs)))


def _read_on(
    reader: RunReader, entry: Entry, reading: EventReadOptions
) -> Iterator[Sequence[Block]]:
    try:
        yield from reader.read(entry, reading)
    except FileReplacedError:
        reading.count("replaced_files", 1)
        _LOG.warning("%s was replaced. Reading it again from its start.", entry.location)
        del reader.cursors[entry.name]
        yield from _read_on(reader, entry, reading)
    except StorageError:
        now = stat(entry.location)
        # If it has changed or gone since it was listed, the next look will tell.
        if now is not None and (now.size, now.version) == (entry.size, entry.version):
            raise
