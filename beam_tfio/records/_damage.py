"""What happens on damage: an error, or a loss that is logged, counted and capped."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from beam_tfio._errors import (
    CorruptRecordError,
    ManifestError,
    OptionError,
    TruncatedRecordError,
    check_whole_number,
)
from beam_tfio.records._decoder import MAX_RECORD_BYTES, Damage, Fault
from beam_tfio.storage._codecs import AUTO, PLAIN

MAX_CORRUPT = 100
_LOG = logging.getLogger("beam_tfio")

_SKIP = "on_corrupt='skip' (--on-corrupt skip)"
_OUTCOMES = {
    Fault.CORRUPT: (
        CorruptRecordError,
        f"Restore the file, or read around the damage with {_SKIP}.",
    ),
    Fault.TRUNCATED: (
        TruncatedRecordError,
        f"Copy or write the file again, or read what is there with {_SKIP}.",
    ),
    Fault.NOT_RECORDS: (CorruptRecordError, "Narrow the pattern, or move the file away."),
    Fault.TOO_LARGE: (
        CorruptRecordError,
        "If records really are that large, raise max_record_bytes (--max-record-bytes).",
    ),
    Fault.CHANGED: (
        ManifestError,
        "Restore the file; or, if the change is meant, run `beam-tfio index` on the shards.",
    ),
}


@dataclass(frozen=True)
class ReadOptions:
    codec: str = AUTO
    on_corrupt: str = "fail"
    max_record_bytes: int = MAX_RECORD_BYTES
    max_corrupt: int = MAX_CORRUPT

    def __post_init__(self) -> None:
        if self.on_corrupt not in ("fail", "skip"):
            raise OptionError(f"on_corrupt must be 'fail' or 'skip', got {self.on_corrupt!r}.")
        check_whole_number("max_record_bytes", self.max_record_bytes)
        check_whole_number("max_corrupt", self.max_corrupt)

    @property
    def on_damage(self) -> dict[str, Any]:
        """The options for damaged records, under the names that the readers take."""
        return {name: value for name, value in vars(self).items() if name != "codec"}

    @property
    def skips(self) -> bool:
        return self.on_corrupt == "skip"


class Losses:
    """The damage met in one read of one file."""

    def __init__(
        self,
        options: ReadOptions,
        on_loss: Callable[[int], None] | None = None,
        *,
        quiet: bool = False,
    ) -> None:
        self._quiet = quiet
        self.count = 0
        self._options = options
        self._on_loss = on_loss

    def report(self, damage: Damage, codec: str, bytes_left: int = 0) -> None:
        """Counts damage, or raises. `bytes_left` is lost if the rest of the file must be given up."""
        description = describe(damage, codec)
        # A record over the size limit is not damaged, so it is an error even in skip mode.
        if not self._options.skips or damage.fault is Fault.TOO_LARGE:
            error_class, remedy = _OUTCOMES[damage.fault]
            raise error_class(f"{description}. {remedy}")
        self.count += 1
        if self.count > self._options.max_corrupt:
            raise CorruptRecordError(
                f"{description}. That is more than {self._options.max_corrupt:,} damaged places in "
                "one file. Restore the file, or raise max_corrupt (--max-corrupt)."
            )
        lost = bytes_left if damage.bytes_lost is None else damage.bytes_lost
        if not self._quiet:
            _LOG.warning("%s. Skipped %s bytes.", description, f"{lost:,}")
        if self._on_loss:
            self._on_loss(lost)


def describe(damage: Damage, codec: str) -> str:
    file = damage.origin.file
    if damage.fault is Fault.CHANGED:
        return f"{file} {damage.reason}"
    inflated = "" if codec == PLAIN else f" after {codec} decompression"
    if damage.fault is Fault.NOT_RECORDS:
        return f"{file} is not a TFRecord file: at record 1, offset 0{inflated}, {damage.reason}"
    return f"{damage.origin}{inflated}: {damage.reason}"
