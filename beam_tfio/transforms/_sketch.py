"""A pipeline that is built only to learn its steps, which Resumable then runs itself."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import apache_beam as beam
from apache_beam.pvalue import PCollection

from beam_tfio._errors import OptionError
from beam_tfio.datasets._file_set import FileSet
from beam_tfio.storage.shards._commit import NewSet

if TYPE_CHECKING:
    from beam_tfio.transforms.read._reading import SourceSpec
    from beam_tfio.transforms.write._shards import StagedSet


class SketchedSource(NamedTuple):
    spec: "SourceSpec"
    files: FileSet


class SketchedCommit(NamedTuple):
    staged: Sequence["StagedSet"]
    removed: Sequence[NewSet]


class Sketch(beam.Pipeline):
    """A pipeline that only records a resumable job's steps.

    In it, a source, a sink and an error limit leave out whatever needs all of the input.
    """

    def __init__(self, real: beam.Pipeline) -> None:
        super().__init__(real.runner, real.options)
        self.source: SketchedSource | None = None
        self.commit: SketchedCommit | None = None
        self.checks: list[tuple[PCollection, Callable[[list[Any]], None]]] = []
        """PCollections, each with a function that judges all of its elements before the commit."""

    def note_source(self, spec: "SourceSpec", files: FileSet) -> None:
        if self.source:
            raise OptionError("Resumable takes one source. Give that a list of patterns.")
        self.source = SketchedSource(spec, files)

    def note_commit(self, staged: Sequence["StagedSet"], removed: Sequence[NewSet]) -> None:
        if self.commit:
            raise OptionError("Resumable takes one sink. Join several with WriteTogether.")
        self.commit = SketchedCommit(staged, removed)
