"""The work of reading any format: fragments in tasks, which a runner can divide while they run.

A task's restriction is a `Span`, with one of two meanings. If the task is a single file whose
reader can claim positions as it goes (`takes_claims`), the span is a range within that file. For
any other task, it is a range of indices into the task's fragments, and each one is claimed whole.
"""

import dataclasses
import pickle
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import apache_beam as beam
import pyarrow as pa
from apache_beam.transforms.core import RestrictionProvider

from beam_tfio._threads import lazy
from beam_tfio.columns._pickling import HoldsSchemas
from beam_tfio.datasets._column_types import ColumnTypes
from beam_tfio.datasets._data_file import Fragment
from beam_tfio.datasets._file_set import cut
from beam_tfio.datasets._scanning import fetched
from beam_tfio.records._reader import Claim
from beam_tfio.records._spans import Boundary, Span
from beam_tfio.transforms.read._span_tracker import SpanTracker

Read = Callable[[Iterable[Fragment], "pa.Schema | None", Claim | None], Iterator[object]]

_FRAGMENT_BYTES = 32 << 20


class Fragments(list[Fragment]):
    """A list that caches its pickle, since Beam pickles elements again to measure their size."""

    @lazy
    def _pickled(self) -> bytes:
        return pickle.dumps(list(self))

    def __reduce__(self) -> tuple[Callable[[bytes], "Fragments"], tuple[bytes]]:
        return _unpickled, (self._pickled,)


def _unpickled(pickled: bytes) -> Fragments:
    fragments = Fragments(pickle.loads(pickled))
    vars(fragments)["_pickled"] = pickled
    return fragments


@dataclass(frozen=True)
class Task(HoldsSchemas):
    index: tuple[int, ...]
    fragments: list[Fragment]
    part_bytes: int | None = None
    """The size to cut a lone file to."""
    schema: pa.Schema | None = None
    types: ColumnTypes | None = None
    """Set while the schema waits for a survey."""
    is_read: bool = True
    """If not, it is only surveyed."""

    @property
    def span(self) -> Span:
        """The span of its one file, if that can be divided; otherwise a range of its fragments."""
        return self.fragments[0].span if self._takes_claims else Span(0, len(self.fragments))

    def cut(self) -> list["Task"]:
        """Cuts a lone file into parts, each of which the runner can divide further."""
        if self.part_bytes is None or len(self.fragments) > 1:
            return [self]
        (whole,) = self.fragments
        if whole.file.takes_claims or self.part_bytes <= _FRAGMENT_BYTES:
            nbytes = self.part_bytes
            fragments = cut(whole, nbytes)
            per_part = 1
        else:
            # A fragment of a table cannot be divided, so a large part is made of several.
            nbytes = _FRAGMENT_BYTES
            fragments = cut(whole, nbytes)
            parts = 1 + (whole.entry.size or 0) // self.part_bytes
            per_part = max(1, len(fragments) // parts)
        return [
            dataclasses.replace(
                self,
                index=(*self.index, start),
                fragments=fragments[start : start + per_part],
                part_bytes=nbytes,
            )
            for start in range(0, len(fragments), per_part)
        ]

    def bytes_in(self, span: Span) -> int:
        if self._takes_claims:
            return span.size
        return sum(
            min(one.entry.size or 1, self.part_bytes or one.span.stop)
            for one in self.fragments[span.start : span.stop]
        )

    def run(self, read: Read, span: Span, claim: Claim) -> Iterator[object]:
        def claimed() -> Iterator[Fragment]:
            fragments = fetched(self.fragments[span.start : span.stop])
            for index, fragment in enumerate(fragments, span.start):
                stop = claim(Boundary(0, index))
                if stop <= index:  # The runner has split off the remaining fragments.
                    return
                yield fragment

        if self._takes_claims:
            file = self.fragments[0].file
            yield from read([Fragment(file, span)], self.schema, claim)
            claim(Boundary(0, file.whole().stop))
        else:
            yield from read(claimed(), self.schema, None)

    @property
    def _takes_claims(self) -> bool:
        return len(self.fragments) == 1 and self.fragments[0].file.takes_claims


class ReadWhole(beam.DoFn):
    """Reads each task whole, for a runner that has no splittable DoFns."""

    def __init__(self, read: Read) -> None:
        self._read = read

    def process(self, task: Task) -> Iterator[Any]:
        yield from task.run(self._read, task.span, lambda _: task.span.stop)


class ReadSpans(beam.DoFn, RestrictionProvider):
    def __init__(self, read: Read) -> None:
        self._read = read

    def initial_restriction(self, element: Task) -> Span:
        return element.span

    def create_tracker(self, restriction: Span) -> SpanTracker:
        return SpanTracker(restriction)

    def restriction_size(self, element: Task, restriction: Span) -> int:
        return element.bytes_in(restriction)

    def process(self, task: Task, tracker: Any = beam.DoFn.RestrictionParam()) -> Iterator[Any]:
        def claim(boundary: Boundary) -> int:
            tracker.try_claim(boundary)
            return int(tracker.current_restriction().stop)

        yield from task.run(self._read, tracker.current_restriction(), claim)
