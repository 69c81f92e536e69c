"""Writing whole runs into a logdir: one file for each, through the shared commit."""

import contextlib
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence

from beam_tfio._errors import DataError, OptionError, OutputExistsError, StorageError
from beam_tfio._protos import tensor_pb2
from beam_tfio._protos.event_pb2 import Event
from beam_tfio.columns._elements import gather
from beam_tfio.events._discovery import COMMIT_PREFIX, ROOT_RUN, Run, find_runs, identity
from beam_tfio.events._values import TagMetadata, kind_of, own_metadata, scalar_in, tag_of
from beam_tfio.events.writing._encode import version_event
from beam_tfio.events.writing._ordering import in_step_order
from beam_tfio.records._block import RecordBlock
from beam_tfio.records._framing import frame
from beam_tfio.storage._codecs import EXTENSIONS, PLAIN, Compression
from beam_tfio.storage._location import Location
from beam_tfio.storage.shards._claims import Claimant, claim_name
from beam_tfio.storage.shards._commit import NewSet, abandon, commit, move_for, recover_first
from beam_tfio.storage.shards._moving import move_all
from beam_tfio.storage.shards._shard_file import Shard, ShardFile
from beam_tfio.storage.shards._shard_names import ShardNames, new_run, temporary_directory_for

DEFAULT_NAME = "beam-tfio"
_UNCOMPRESSED = Compression(PLAIN)
_LEAVES_ITS_PARENT = re.compile(r"^/|(^|[/\\])\.\.([/\\]|$)|\0|://")


def checked_run(run: object) -> str:
    """The run's name in one spelling, so that two names never compete for one file."""
    if not isinstance(run, str) or _LEAVES_ITS_PARENT.search(run):
        raise DataError(
            f"The run {run!r:.200} does not name a directory inside the logdir. Use a relative "
            "path with no '..', or '.' for the logdir itself."
        )
    return "/".join(part for part in run.split("/") if part not in ("", ".")) or ROOT_RUN


class EventOutput:
    def __init__(
        self, logdir: Location, compression: Compression = _UNCOMPRESSED, name: str = DEFAULT_NAME
    ) -> None:
        if not isinstance(name, str) or not re.fullmatch(r"[\w-]+", name):
            raise OptionError(f"name must be letters, digits, '_' and '-', got {name!r}.")
        self.logdir = logdir
        self._name = name
        self.compression = compression.for_name("")
        # The name's timestamp is always 0, so that a rerun replaces the file. The file also sorts
        # before other writers' files. That matters because TensorBoard's Python loader watches
        # only the last file of a directory for new events.
        self._stem = f"events.out.tfevents.0000000000.{name}"
        self.prefix = logdir.child(COMMIT_PREFIX)
        self._job = new_run()
        # Temporary files stay out of the runs' directories. Another job may use one of those as its
        # logdir, and clean up the temporary files that it finds there.
        self._temporary_directory = temporary_directory_for(logdir, f"**/{self._stem}")

    def directory(self, run: str) -> Location:
        run = checked_run(run)
        if "::" in run and not self.logdir.is_local:
            raise DataError(f"The run {run!r} holds '::', which chains URLs. Rename the run.")
        return self.logdir if run == ROOT_RUN else self.logdir.child(run)

    def write_ordered(
        self, run: str, events: Iterable[Event], wall_time: float | None = None
    ) -> Shard:
        """Takes events in any order, and leaves them as TensorBoard's loaders need them."""
        metadata = TagMetadata()
        ordered = in_step_order(events, metadata)
        return self.write(run, described(ordered, metadata, as_float32=True), wall_time)

    def write(self, run: str, events: Iterable[Event], wall_time: float | None = None) -> Shard:
        """Writes a temporary file, which no reader takes for a log."""
        payloads = (e.SerializeToString() for e in events if not e.HasField("file_version"))
        return self.write_records(run, (frame(list(some)) for some in gather(payloads)), wall_time)

    def write_records(
        self, run: str, blocks: Iterable[RecordBlock], wall_time: float | None = None
    ) -> Shard:
        """The same for serialized events, among which there is no file version."""
        file = ShardFile(self._names(run).new_temporary(), self.compression)
        try:
            file.write(frame([version_event(wall_time)]))
            for block in blocks:
                file.write(block)
            return file.close()
        except BaseException:
            file.abort()
            raise

    def write_all(
        self,
        runs: Collection[str],
        write: Callable[[str], Shard],
        sources: Sequence[Run],
        overwrite: bool,
        before_commit: Callable[[], None] = lambda: None,
    ) -> list[Shard]:
        """Writes and publishes runs that are made from `sources`."""
        recover_first(self.prefix, replaces=overwrite)
        self._check(runs, sources, overwrite)
        try:
            written = {run: write(run) for run in runs}
            before_commit()
            self.commit(written)
        except BaseException as error:
            with contextlib.suppress(StorageError):
                names = self._names(ROOT_RUN)
                abandon([names], finish=isinstance(error, KeyboardInterrupt), prefix=self.prefix)
            raise
        return list(written.values())

    def publish_pane(
        self, run: str, events: Iterable[Event], end: int, pane: str, claimant: Claimant
    ) -> Location:
        """Writes a stream's pane. A retry replaces its own file, and no other job's."""
        names = self._names(run)
        shard = self.write_ordered(run, events, end)
        stem = f"events.out.tfevents.{max(end, 0):010d}.{self._name}.{pane}"
        extension = EXTENSIONS[self.compression.codec]
        name = claim_name(names.directory, lambda job: stem + job + extension, claimant)
        move = move_for(names, shard, name)
        move_all([move])
        return move.target

    def commit(self, shards: Mapping[str, Shard]) -> list[Location]:
        """Publishes a file for each run, all or none."""
        sets = []
        for run, shard in shards.items():
            # An earlier file with another compression would double the points. Committing an empty
            # set for each other codec removes such a file.
            for codec in EXTENSIONS:
                names = self._names(run, codec)
                is_ours = codec == self.compression.codec
                sets.append(NewSet(names, {names.pattern: shard} if is_ours else {}))
        return commit(sets, prefix=self.prefix) if sets else []

    def _check(self, runs: Iterable[str], sources: Sequence[Run], overwrite: bool) -> None:
        read = {identity(run.directory) for run in sources}
        for target in map(self.directory, runs):
            if identity(target) in read:
                raise OptionError(
                    f"{target} is both read and written, which would double or replace its points. "
                    "Copy to another directory."
                )
        if not overwrite and find_runs([self.logdir], allow_empty=True):
            raise OutputExistsError(
                f"{self.logdir} already holds event files. Copy to a new directory, or pass "
                "--overwrite to replace an earlier copy and leave other files as they are."
            )

    def _names(self, run: str, codec: str | None = None) -> ShardNames:
        return ShardNames(
            self.directory(run).child(self._stem),
            "",
            EXTENSIONS[codec or self.compression.codec],
            run=self._job,
            temporary_directory=self._temporary_directory,
        )


def described(
    events: Iterable[Event], metadata: TagMetadata, *, as_float32: bool = False
) -> Iterator[Event]:
    """Copies each tag's metadata onto its first value, if that value has none of its own.

    Sorting or thinning may have moved or dropped the event that carried the metadata.
    """
    done: set[str] = set()
    for event in events:
        for value in event.summary.value:
            tag = tag_of(value)
            if tag not in done and (known := metadata.of(value)).plugin_data.plugin_name:
                done.add(tag)
                if own_metadata(value) is None:
                    value.metadata.MergeFrom(known)
            if as_float32 and value.HasField("tensor") and kind_of(metadata.of(value)) == "scalar":
                _make_float32(value.tensor)
        yield event


def _make_float32(tensor: tensor_pb2.Tensor) -> None:
    """Makes a scalar a float32 of rank 0. TensorBoard's fast loader silently drops any other."""
    has_value = tensor.tensor_content or tensor.float_val
    if tensor.dtype == tensor_pb2.DT_FLOAT and not tensor.tensor_shape.dim and has_value:
        return
    if (number := scalar_in(tensor)) is not None:
        tensor.Clear()
        tensor.dtype = tensor_pb2.DT_FLOAT
        tensor.tensor_shape.SetInParent()
        tensor.float_val.append(number)
