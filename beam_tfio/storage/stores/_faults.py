"""How each store's library says that a request was denied, throttled or cut off."""

import enum
import errno


class FaultKind(enum.Enum):
    """Each value is the remedy that a message gives."""

    DENIED = "Check the permissions, and the credentials in the storage options."
    FULL = "Free some space, or write somewhere else."
    TRANSIENT = "Check that the storage is reachable, and run again."
    PERMANENT = "Check the URL and the storage options."


_FULL_ERRNOS = {errno.EDQUOT, errno.EFBIG, errno.ENOSPC}
_PERMANENT_ERRNOS = {errno.EINVAL, errno.ELOOP, errno.ENAMETOOLONG, errno.ENOSYS, errno.EROFS}
# Exception classes are matched by name, because the libraries are optional and share no base class.
# The first match in an exception's method resolution order decides.
_CLASS_NAMES = {
    FaultKind.DENIED: {
        "PermissionError",
        "AuthenticationException",  # paramiko
        "ClientAuthenticationError",  # Azure
        "NoCredentialsError",  # botocore
    },
    FaultKind.PERMANENT: {
        "FileExistsError",
        "FileNotFoundError",
        "IsADirectoryError",
        "NotADirectoryError",
        "BadHostKeyException",  # paramiko
    },
    FaultKind.TRANSIENT: {
        "OSError",
        "EOFError",
        "ClientConnectionError",  # aiohttp
        "ClientPayloadError",
        "ConnectionError",  # botocore
        "HTTPClientError",
        "IncompleteRead",  # urllib3
        "IncompleteReadError",
        "ProtocolError",
        "ServiceRequestError",  # Azure
        "ServiceResponseError",
        "SSHException",  # paramiko, also when sshd turns a login away
    },
}
# Two denials can be recognised only by their message: a 403 from gcsfs, and a paramiko login with
# no key and no password.
_DENIED_TEXTS = ("Forbidden", "No authentication methods")


def kind_of_fault(error: BaseException) -> FaultKind:
    if type(error) is RuntimeError and error.__cause__:
        return kind_of_fault(error.__cause__)  # adlfs wraps a failed upload.
    status = _http_status(error)
    if status in (401, 403) or str(error).startswith(_DENIED_TEXTS):
        return FaultKind.DENIED
    if status:
        is_transient = status in (408, 429) or (status >= 500 and status != 501)
        return FaultKind.TRANSIENT if is_transient else FaultKind.PERMANENT
    if isinstance(error, OSError) and error.errno in _FULL_ERRNOS | _PERMANENT_ERRNOS:
        return FaultKind.FULL if error.errno in _FULL_ERRNOS else FaultKind.PERMANENT
    names = [base.__name__ for base in type(error).__mro__]
    kinds = (kind for name in names for kind, known in _CLASS_NAMES.items() if name in known)
    return next(kinds, FaultKind.PERMANENT)


def _http_status(error: BaseException) -> int | None:
    # aiohttp calls it `status` and gcsfs `code`, while Azure and requests call it `status_code`.
    holders = error, getattr(error, "response", None)
    statuses = (
        getattr(h, name, None) for h in holders for name in ("status", "code", "status_code")
    )
    return next((s for s in statuses if isinstance(s, int) and 400 <= s < 600), None)
