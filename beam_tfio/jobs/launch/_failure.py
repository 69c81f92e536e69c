"""From whatever a runner raises to one error of ours."""

import re
import traceback

from beam_tfio import _errors

_OUR_ERROR = re.compile(r"beam_tfio\._errors\.(\w+): (.*?)(?: \[while running |$)", re.M)
_ANY_ERROR = re.compile(r"^(?:Caused by: )?[\w.]*(?:Error|Exception)\b.*", re.M)
# Below this frame of MapBatches, a traceback is the user's own.
_USERS_FRAMES = re.compile(
    r"in _users_code\n(?:    .*\n)*((?:  .*\n)*)(.*?)(?: \[while running |$)", re.M
)
_INTERRUPT = re.compile(r"^KeyboardInterrupt\b", re.M)
_MAX_REASON = 500


def our_error_in(error: BaseException) -> BaseException | None:
    """Our own error inside the one that Beam raised, if there is one.

    Beam adds the step's name to our message; from another process, only a traceback arrives.
    """
    text = str(error)
    if isinstance(error, KeyboardInterrupt) or _INTERRUPT.search(text):
        return KeyboardInterrupt()
    if isinstance(error, Exception) and (in_function := function_error(error)):
        return in_function
    if isinstance(error, _errors.BeamTfioError):
        return type(error)(text.partition(" [while running ")[0])
    if isinstance(error.__context__, KeyboardInterrupt):
        return KeyboardInterrupt()
    # If the text names several errors of ours, the last one is returned.
    for name, message in reversed(_OUR_ERROR.findall(text)):
        found: _errors.BeamTfioError = getattr(_errors, name, _errors.BeamTfioError)(message)
        return found
    return None


def function_error(error: Exception) -> _errors.FunctionError | None:
    """Our error for this one, if its traceback passes through a function of the user's."""
    found = _USERS_FRAMES.search("".join(traceback.format_exception(error)))
    if found is None:
        return None
    frames, reason = found.groups()
    if "FunctionError: " in reason:  # It is ours already, and has no frames of the user's.
        return _errors.FunctionError(reason.partition("FunctionError: ")[2])
    return _errors.FunctionError(
        f"Your function raised {reason.rstrip('.')}. Mend it, or set the rows that it fails on aside "
        f"with --max-errors.\nTraceback (most recent call last):\n{frames}{reason}"
    )


def runner_error(error: Exception, runner: str) -> _errors.JobError:
    """Returns the error for a failure of the runner itself.

    The runner's message may list a chain of errors. The last of them is the root cause.
    """
    causes = _ANY_ERROR.findall(str(error))
    reason = causes[-1] if causes else f"{type(error).__name__}: {error}"
    reason = " ".join(reason.split())[:_MAX_REASON].rstrip(".: ")
    return _errors.JobError(
        f"The job failed on {runner} ({reason}). Check the pipeline options and the runner's own "
        "logs, or run again with --verbose."
    )
