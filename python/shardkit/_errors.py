"""The library's statuses as exceptions."""

from typing import NoReturn


class Error(RuntimeError):
    """Any failure that Shardkit reports.

    Some are also the ValueError, FileNotFoundError, PermissionError,
    FileExistsError, TimeoutError or MemoryError that Python would raise.

    Attributes:
      code: Abseil's name for the kind, such as "INVALID_ARGUMENT".
    """

    __module__ = "shardkit"
    code = "UNKNOWN"


class InvalidArgumentError(Error, ValueError):
    code = "INVALID_ARGUMENT"


class NotFoundError(Error, FileNotFoundError):
    code = "NOT_FOUND"


class PermissionDeniedError(Error, PermissionError):
    code = "PERMISSION_DENIED"


class AlreadyExistsError(Error, FileExistsError):
    code = "ALREADY_EXISTS"


class DeadlineExceededError(Error, TimeoutError):
    code = "DEADLINE_EXCEEDED"


class ResourceExhaustedError(Error, MemoryError):
    code = "RESOURCE_EXHAUSTED"


_BY_CODE = {kind.code: kind for kind in Error.__subclasses__()}


def raise_status(code: str, message: bytes) -> NoReturn:
    """The extension calls this for a status that is not OK."""
    error = _BY_CODE.get(code, Error)(message.decode(errors="backslashreplace"))
    error.code = code
    raise error
