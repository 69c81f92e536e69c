"""The exceptions that the package raises.

Beam rebuilds an exception from its first argument, and some runners pass on only the text.
So each takes one message, and that message says everything.
"""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Self


class BeamTfioError(Exception):
    """The base of every error that beam_tfio raises."""


class OptionError(BeamTfioError, ValueError):
    """An argument is wrong, or two arguments contradict each other."""


class MissingExtraError(BeamTfioError, ImportError):
    """An optional dependency is not installed."""


class StorageError(BeamTfioError, OSError):
    """A filesystem refused a request, or kept failing."""


class AccessDeniedError(StorageError, PermissionError):
    """A filesystem refused a request for lack of permission."""


class NoMatchError(StorageError, FileNotFoundError):
    """An input names no file."""


class OutputExistsError(StorageError, FileExistsError):
    """Output is already there, and replacing it was not asked for."""


class UnfinishedCommitError(StorageError):
    """An input is being replaced, or its replacement was interrupted."""


class LostShardError(StorageError):
    """A commit cannot go on, because somebody has removed one of its temporary files."""


class CorruptRecordError(BeamTfioError, ValueError):
    """A file is damaged, or is not a record file."""


class TruncatedRecordError(CorruptRecordError):
    """A file ends early."""


class ManifestError(CorruptRecordError):
    """A manifest is unreadable, or a shard that it lists is missing or changed."""


class NewerFormatError(BeamTfioError):
    """A manifest, schema file or commit plan was written by a later release."""


class DataError(BeamTfioError, ValueError):
    """A value cannot be converted or fed to the model without changing it."""


class BadRowsError(DataError):
    """An error that names the bad rows of a block, so the caller need not search for them."""

    reasons: Mapping[int, str] = MappingProxyType({})

    @classmethod
    def of(cls, reasons: Mapping[int, str]) -> Self:
        error = cls(reasons[min(reasons)])
        error.reasons = reasons
        return error


class ColumnError(DataError):
    """A whole column needs a decision of the user's, so no row may be set aside for it."""


class JobError(BeamTfioError):
    """A command's pipeline failed, for a reason that is the runner's or the machine's."""


class FunctionError(BeamTfioError):
    """A user's function failed in a command. The lines after the first are its traceback."""


class ModelError(BeamTfioError):
    """A model cannot be found, loaded or run."""


def check_whole_number(name: str, value: object, least: int = 0) -> None:
    if not isinstance(value, int) or value < least:
        raise OptionError(f"{name} must be a whole number from {least} up, got {value!r}.")


def check_format_version(file: object, version: int, newest: int) -> None:
    if version > newest:
        raise NewerFormatError(
            f"{file} has format version {version}, and this beam-tfio reads up to {newest}. "
            "Upgrade beam-tfio."
        )
