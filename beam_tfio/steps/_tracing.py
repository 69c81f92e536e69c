"""Noting which files' rows pass a point of a job, for the ledger."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from beam_tfio._blocks import Block
from beam_tfio._errors import DataError
from beam_tfio.columns._bad_rows import sources_of
from beam_tfio.datasets._partition_writer import folders_of_rows
from beam_tfio.datasets.ledger._inputs import as_text
from beam_tfio.datasets.ledger._lineage import Lineage, Trace, merged_traces
from beam_tfio.steps._step import Context, Description, Result, RunningStep, Step


class TraceFiles(Step):
    """Records which input files its rows came from, and gives one `Traced` for each bundle.

    It runs on a side branch, and does not pass the rows on.
    """

    can_set_rows_aside = False
    gives_blocks = False
    ignores_time = True

    def __init__(self, partition_by: Sequence[str] = ()) -> None:
        self._partition_by = partition_by

    def describe(self, given: Description, output: str) -> Description:
        return Description()

    def identity(self) -> object:
        return None

    def start(self, *, is_tolerant: bool) -> RunningStep:
        return _Tracing(self._partition_by)


class Traced(NamedTuple):
    trace: Trace


def lineage_of(
    after_filters: Iterable[Iterable[Traced]], at_sinks: Iterable[Iterable[Traced]]
) -> Lineage:
    """Merges the values of each branch in `Job.traces` into one trace for that branch."""
    return Lineage(
        [merged_traces(one.trace for one in point) for point in after_filters],
        [merged_traces(one.trace for one in point) for point in at_sinks],
    )


class _Tracing(RunningStep):
    def __init__(self, partition_by: Sequence[str]) -> None:
        self._partition_by = partition_by
        self._folders: dict[str, set[str]] | None = {}
        """For each input file, its rows' partition folders. None once a row could not be traced."""
        self._context = Context()

    def process(self, block: Block, context: Context) -> Iterable[Result]:
        self._context = context
        if self._folders is not None and len(block):
            try:
                self._note(block, self._folders)
            except DataError:  # The sink reports that row.
                self._folders = None
        return ()

    def finish(self) -> Iterable[Result]:
        folders = self._folders
        self._folders = {}
        trace = None
        if folders is not None:
            trace = {as_text(file): sorted(some) for file, some in folders.items()}
        return [Result(self._context, [Traced(trace)])]

    def _note(self, block: Block, by_file: dict[str, set[str]]) -> None:
        sources = sources_of(block)
        if sources is None:
            self._folders = None
            return
        each_file = sources.files.tolist()
        files = list(dict.fromkeys(each_file))
        for file in files:
            by_file.setdefault(file, set())
        if not self._partition_by:
            return
        # Each row's (file, folder) pair is encoded as `file index * len(folders) + folder index`,
        # so that NumPy can find the distinct pairs. With one file, that is just the folder index.
        folders, pairs = folders_of_rows(block, self._partition_by)
        if len(files) > 1:
            numbers = {file: number for number, file in enumerate(files)}
            pairs = pairs + len(folders) * np.array([numbers[file] for file in each_file])
        for pair in np.unique(pairs).tolist():
            file_index, folder_index = divmod(pair, len(folders))
            by_file[files[file_index]].add(folders[folder_index])
