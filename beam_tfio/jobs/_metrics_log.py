"""A prediction job's rate, latency and failures, as TensorBoard events."""

import time
from collections import Counter
from typing import Any, Self

from beam_tfio.events.writing._event_writer import EventWriter
from beam_tfio.jobs.launch._run import JobResult
from beam_tfio.storage._location import StorageOptions

_INTERVAL_SECONDS = 1.0


class MetricsLog:
    """A point each second while workers on this machine report, and one for the whole job."""

    def __init__(self, logdir: str, storage_options: StorageOptions) -> None:
        self._logdir = logdir
        self._storage_options = storage_options
        self._totals: Counter[str] = Counter()
        self._latencies: list[float] = []
        self._step = self._rows_at_last_point = 0

    def __enter__(self) -> Self:
        self._writer = EventWriter(self._logdir, storage_options=self._storage_options)
        self._last_point_at = time.monotonic()
        return self

    def __exit__(self, *exception: object) -> None:
        self._writer.close()

    def on_message(self, kind: str, value: Any) -> None:
        if kind == "latency":
            self._latencies.append(value)
        else:
            self._totals[kind] += value
        seconds = time.monotonic() - self._last_point_at
        if kind == "rows" and seconds > _INTERVAL_SECONDS:
            rate = (self._totals["rows"] - self._rows_at_last_point) / seconds
            latency = sum(self._latencies) / len(self._latencies) if self._latencies else None
            self._add_point(self._totals["rows"], self._totals["failures"], rate, latency)

    def finish(self, outcome: JobResult, rows: int, failures: int) -> None:
        micros = outcome.distributions.get("batch_latency_us")
        latency = micros.mean / 1e6 if micros else None
        self._add_point(rows, failures, rows / outcome.seconds, latency)

    def _add_point(self, rows: int, failures: int, rate: float, latency: float | None) -> None:
        values = {
            "rows": rows,
            "failures": failures,
            "rows_per_second": rate,
            "batch_latency_ms": latency and latency * 1e3,
        }
        for name, value in values.items():
            if value is not None:
                self._writer.add_scalar(f"predict/{name}", value, self._step)
        self._writer.flush()
        self._step = self._step + 1
        self._rows_at_last_point = rows
        self._latencies = []
        self._last_point_at = time.monotonic()
