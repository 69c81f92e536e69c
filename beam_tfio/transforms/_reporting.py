"""Counters, lineage and display data."""

import contextlib
import functools
import itertools
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar

from apache_beam.metrics.metric import Lineage, Metrics
from apache_beam.metrics.metricbase import Counter
from apache_beam.options.value_provider import StaticValueProvider, ValueProvider

from beam_tfio.storage._location import Location, Url

T = TypeVar("T")

NAMESPACE = "beam_tfio"
_LINEAGE_SYSTEMS = {"gs": "gcs", "gcs": "gcs", "s3": "s3", "s3a": "s3"}

RuntimeUrl = Url | ValueProvider
"""A URL that a template may be given only when it runs."""
RuntimePatterns = RuntimeUrl | Sequence[Url]


def count(name: str, amount: int = 1) -> None:
    _counter(name).inc(amount)


def observe(name: str, value: float) -> None:
    Metrics.distribution(NAMESPACE, name).update(round(value))


@contextlib.contextmanager
def timing(name: str) -> Iterator[None]:
    """Counts the microseconds that pass."""
    started = time.perf_counter()
    yield
    count(name, round((time.perf_counter() - started) * 1e6))


def timed(name: str, items: Iterable[T]) -> Iterator[T]:
    """Counts the time that each item takes to come, and not that of the steps after."""
    rest = iter(items)
    while True:
        with timing(name):
            taken = list(itertools.islice(rest, 1))
        if not taken:
            return
        yield taken.pop()


def count_loss(nbytes: int) -> None:
    count("corrupt_places")
    count("corrupt_bytes", nbytes)


def report_source(location: Location) -> None:
    _report(Lineage.sources(), location)


def report_written(files: Sequence[Location]) -> list[str]:
    """Returns the URLs, which are what a sink gives."""
    count("shards_written", len(files))
    for file in files:
        _report(Lineage.sinks(), file)
    return [file.url for file in files]


def settled(value: Any) -> Any:
    """A ValueProvider's value if it is known when the pipeline is built; anything else as it is."""
    return value.get() if isinstance(value, StaticValueProvider) else value


def shown(value: Location | ValueProvider) -> str:
    """The text for display data. A runtime parameter's default is left out: it may be a secret."""
    name = getattr(value, "option_name", "runtime value")
    return str(value) if isinstance(value, Location) else f"<{name}>"


@functools.cache
def _counter(name: str) -> Counter:
    return Metrics.counter(NAMESPACE, name)


def _report(lineage: Lineage, location: Location) -> None:
    # The same names that Beam's own filesystems report.
    if location.is_local:
        lineage.add("filesystem", "localhost", location.path, last_segment_sep="/")
    else:
        bucket, _, key = str(location).partition("://")[2].partition("/")
        system = _LINEAGE_SYSTEMS.get(location.protocol, location.protocol)
        lineage.add(system, bucket, key, last_segment_sep="/")
